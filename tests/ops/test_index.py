import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.operands import (
    ANY_TYPE,
    FLAGS,
    INDEX_TYPES,
    assert_gives,
    assert_refused,
    axes_of,
    axis_lists,
    ints,
)
from tests.support.models import floats, normal, parse
from tests.support.oracle import assert_agrees, opsets, shapes, tensors

DATA = tensors(shapes(1, min_size=1), ANY_TYPE)


@given(st.data(), tensors(shapes(1), ANY_TYPE), opsets(11), INDEX_TYPES)
def test_slice(data, x, opset, dtype):
    axes = data.draw(axis_lists(x.ndim, 1))
    limits = st.integers(-7, 7) | st.sampled_from([np.iinfo(dtype).min, np.iinfo(dtype).max - 1])
    steps = st.integers(-3, 3).filter(bool)
    starts, ends, steps = ([data.draw(s) for _ in axes] for s in (limits, limits, steps))
    numbers = [np.array(n, dtype) for n in (starts, ends, axes, steps)]
    assert_agrees("Slice", [x, *numbers[: data.draw(st.integers(2, 4))]], opset=opset)


def test_slicing_backwards_to_the_highest_integer_gives_nothing():
    """ONNX Runtime reads that end as the front."""
    assert_gives("Slice", [normal(3), ints(-1), ints(2**63 - 1), None, ints(-1)], [])


@given(st.data(), DATA, shapes(0, 2), opsets(11), INDEX_TYPES)
def test_gather(data, x, shape, opset, dtype):
    # ONNX Runtime copies only the first string of each slice.
    axis = -1 if x.dtype == object else data.draw(axes_of(x.ndim))
    indices = data.draw(tensors(shape, dtype, -x.shape[axis], x.shape[axis] - 1))
    assert_agrees("Gather", [x, indices], opset=opset, axis=axis)


def test_gather_takes_whole_rows_of_strings():
    assert_gives("Gather", [np.array([["a", "b"], ["c", "d"]], object), np.int64(1)], ["c", "d"])


@given(st.data(), DATA, opsets(11), INDEX_TYPES)
def test_gather_elements(data, x, opset, dtype):
    axis = data.draw(axes_of(x.ndim))
    shape = [data.draw(st.integers(1, size)) for size in x.shape]
    shape[axis] = data.draw(st.integers(0, 7))
    indices = data.draw(tensors(shape, dtype, -x.shape[axis], x.shape[axis] - 1))
    assert_agrees("GatherElements", [x, indices], opset=opset, axis=axis)


@given(st.data(), DATA, shapes(0, 2), opsets(12))
def test_gather_nd(data, x, layout, opset):
    batches = data.draw(st.integers(0, x.ndim - 1))
    sizes = x.shape[batches : data.draw(st.integers(batches + 1, x.ndim))]
    columns = [data.draw(tensors(x.shape[:batches] + layout, np.int64, -n, n - 1)) for n in sizes]
    assert_agrees("GatherND", [x, np.stack(columns, -1)], opset=opset, batch_dims=batches)


@given(st.data(), tensors(shapes(1), ANY_TYPE), opsets(11))
def test_compress(data, x, opset):
    axis = data.draw(st.none() | axes_of(x.ndim))
    length = data.draw(st.integers(0, x.size if axis is None else x.shape[axis]))
    assert_agrees("Compress", [x, data.draw(tensors((length,), bool))], opset=opset, axis=axis)


@given(tensors(shapes(1), st.sampled_from([np.float32, np.int64, np.uint8, bool])), opsets(9))
def test_non_zero(x, opset):
    assert_agrees("NonZero", [x], opset=opset)


def test_non_zero_of_scalars_strings_and_nan(device):
    assert_gives("NonZero", [np.float32(3)], np.zeros((0, 1), np.int64), device)
    assert_gives("NonZero", [np.array("", object)], np.zeros((0, 0), np.int64))
    assert_gives("NonZero", [np.array(["", "0", "a"], object)], ints([1, 2]))
    assert_gives("NonZero", [floats(-0.0, np.nan, 0)], ints([1]), device)


@given(st.data(), tensors(shapes(2, min_size=1), ANY_TYPE), opsets(10), FLAGS)
def test_reverse_sequence(data, x, opset, time):
    lengths = data.draw(tensors((x.shape[1 - time],), np.int64, 0, x.shape[time]))
    assert_agrees("ReverseSequence", [x, lengths], opset=opset, time_axis=time, batch_axis=1 - time)


def test_selecting_nothing(device):
    assert_agrees("Compress", [normal(2, 3), np.zeros(2, bool)], device, axis=1)
    assert_agrees("NonZero", [normal(2, 0)], device)
    assert_gives("Gather", [normal(0, 2), ints()], normal(0, 2), device)
    assert_gives("GatherND", [normal(3, 2), np.zeros((0, 1), np.int64)], normal(0, 2), device)
    assert_gives("ReverseSequence", [normal(0, 2), ints(0, 0)], normal(0, 2), device)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("Slice", [normal(3), ints(0), ints(1), None, ints(0)], {}, "a step is zero"),
        ("Slice", [normal(3), ints(0), ints(1, 2)], {}, "differ in length"),
        ("Slice", [normal(3), ints(0, 0), ints(1, 2), ints(0, -1)], {}, "name an axis twice"),
        ("GatherElements", [normal(2, 2), ints([0, 0, 0])], {}, "exceed data of shape"),
        ("GatherElements", [normal(2, 2), ints(0)], {}, "indices have rank 1"),
        ("GatherND", [normal(2), ints(0, 0)], {}, "do not fit data"),
        ("GatherND", [normal(2), ints([])], {}, "tuples are empty"),
        ("GatherND", [normal(1, 2), ints([0], [0])], {"batch_dims": 1}, "with 1 batch dimensions"),
        ("Compress", [normal(1), np.ones(2, bool)], {}, "index 1 is out of range"),
        ("Compress", [normal(1), np.ones((1, 1), bool)], {}, "condition has rank 2"),
        ("ReverseSequence", [normal(2, 1), ints(3)], {}, "a length is outside 0 to 2"),
        ("ReverseSequence", [normal(2, 2), ints(1)], {}, "do not fit data"),
        ("ReverseSequence", [normal(2, 1), ints(1)], {"time_axis": 1}, "are 1 and 1, not 0 and 1"),
    ],
)
def test_invalid_operands_are_refused(op_type, inputs, options, cause):
    assert_refused(op_type, inputs, cause, **options)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather_from_a_transposed_tensor(axis, device):
    model = parse(f"""g (float[2, 3, 4] x, int64[2, 2] at) => (float[A, B, C, D] y) {{
        t = Transpose(x)  y = Gather<axis = {axis}>(t, at) }}""")
    x, at = normal(2, 3, 4), np.array([[1, -1], [0, -2]])
    y = ox.record(model, [x, at], device=device)["y"]
    np.testing.assert_array_equal(y, x.T.take(at, axis))
    assert y.flags.c_contiguous
