"""Pack and Unpack, against Python's unbounded integers."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import onnxscope as ox
from tests.support.oracle import assert_same, run, shapes, tensors


def packed_row(row, radix, size, dtype):
    width, stream = (radix**size - 1).bit_length(), 0
    for index, code in enumerate(row.tolist()):
        stream += code * radix ** (index % size) << index // size * width
    itemsize = np.dtype(dtype).itemsize
    words = math.ceil(math.ceil(len(row) / size) * width / (8 * itemsize))
    return np.frombuffer(stream.to_bytes(words * itemsize, "little"), dtype)


def assert_packs(x, axis, radix, size, dtype, attributes, device="cpu"):
    expected = np.apply_along_axis(packed_row, axis, x, radix, size, dtype)
    options = {"opset": 29, "axis": axis, **attributes}
    output_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    assert_same(run("Pack", [x], device, output_type=output_type, **options)[0], expected)
    assert_same(run("Unpack", [expected, np.int64(x.shape[axis])], device, **options)[0], x)


@given(shapes(1, 2, 1, 70), st.sampled_from([np.uint8, np.uint32]), st.data())
def test_packing(shape, dtype, data):
    if bits := data.draw(st.none() | st.integers(1, 8)):
        radix, size, attributes = 2**bits, 1, {"bits": bits}
    else:
        radix = data.draw(st.integers(2, 256))
        size = data.draw(st.sampled_from([n for n in range(1, 63) if radix**n < 2**63]))
        attributes = {"radix": radix, "group_size": size}
    x = data.draw(tensors(shape, np.uint8, 0, radix - 1))
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    assert_packs(x, axis, radix, size, dtype, attributes)


@pytest.mark.parametrize(("radix", "size"), [(256, 1), (16, 4), (3, 39)])
def test_the_largest_groups(radix, size, device):
    x = np.full((2, 41), radix - 1, np.uint8)
    assert_packs(x, 1, radix, size, np.uint32, {"radix": radix, "group_size": size}, device)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "cause"),
    [
        ("Pack", [np.uint8([4])], {"bits": 2}, "code 4 is out of range for radix 4"),
        ("Pack", [np.uint8([0])], {"bits": 9}, "bits must be from 1 to 8"),
        ("Pack", [np.uint8([0])], {"radix": 3}, "either bits, or both radix and group_size"),
        ("Pack", [np.uint8([0])], {"radix": 3, "group_size": 40}, "out of range"),
        ("Pack", [np.uint8([0])], {"bits": 1, "output_type": 4}, "uint8 or uint32, not uint16"),
        ("Unpack", [np.uint8([0]), np.int64(3)], {"bits": 3}, "3 codes take 2 words"),
        ("Unpack", [np.uint8([0]), np.int64(-1)], {"bits": 3}, "count must be a scalar of 0"),
        ("Unpack", [np.uint8([243]), np.int64(5)], {"radix": 3, "group_size": 5}, "243 is no"),
    ],
)
def test_errors(op_type, inputs, attributes, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, opset=29, **attributes)
