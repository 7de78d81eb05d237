import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import onnxscope as ox
from tests.ops.microsoft.support import codes, node, run
from tests.support.models import normal
from tests.support.oracle import assert_model_agrees

INDICES = np.array([[2, -1, 0], [17, -18, 2]])


def assert_agrees(inputs, device, **attributes):
    case = node("GatherBlockQuantized", inputs, weights_from=0, **attributes)
    assert_model_agrees(*case, device, tolerance=(0, 0))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 2), (1, 1), (-1, 0), (2, -1)])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_4_bit_types(dtype, gather_axis, quantize_axis, has_zero_points, device):
    data, grid = codes(dtype, 18, 19, 21), [18, 19, 21]
    grid[quantize_axis] = 2
    inputs = [data, INDICES, normal(*grid), codes(dtype, *grid) if has_zero_points else None]
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    assert_agrees(inputs, device, block_size=16, **axes)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_packed_bytes_with_an_odd_number_of_blocks(bits, has_zero_points, dtype, device):
    data, scales = codes(np.uint8, 18, 48 * bits // 8), normal(18, 3).astype(dtype)
    zero_points = codes(np.uint8, 18, -(-3 * bits // 8), seed=1) if has_zero_points else None
    inputs = [data, INDICES.astype(np.int32), scales, zero_points]
    assert_agrees(inputs, device, bits=bits, block_size=16)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
@pytest.mark.parametrize(("block_size", "grid"), [(16, (18, 2)), (0, (18, 1)), (0, (1, 1))])
def test_small_floats(dtype, block_size, grid, device):
    inputs = [normal(18, 32).astype(dtype), INDICES, normal(*grid, seed=1)]
    assert_agrees(inputs, device, block_size=block_size)


@pytest.mark.parametrize("indices", [np.array(3), np.zeros((2, 0), int), np.array([4, 1, -5])])
def test_a_scalar_index_none_and_some_out_of_range(indices, device):
    assert_agrees([codes(np.uint8, 4, 64), indices, normal(4, 1)], device)


def test_only_the_gathered_rows_are_unpacked():
    table, scales = codes(np.uint8, 2**13, 256), np.ones((2**13, 32), np.float16)
    inputs = [table, np.array([5]), scales]
    evaluator = ox.Evaluator(node("GatherBlockQuantized", inputs, weights_from=0, block_size=16)[0])
    tracemalloc.start()
    evaluator.run(None, {})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < scales.nbytes / 2


@pytest.mark.parametrize(
    ("changes", "attributes", "message"),
    [
        ({}, {"bits": 3}, "bits is 3, not one of 2, 4, 8"),
        ({}, {"block_size": 0}, "block_size must be a power of 2"),
        ({}, {"gather_axis": 1}, "gather_axis of packed data"),
        ({0: normal(4, 64)}, {}, "data must be uint8"),
        ({1: normal(1)}, {}, "the indices must be"),
        ({2: normal(1, 1)}, {}, r"scales must have shape \(4, 1\)"),
        ({3: codes(np.uint8, 4, 2)}, {}, r"zero_points must have shape \(4, 1\)"),
        ({3: normal(4, 1)}, {}, "takes no zero_points of float32"),
    ],
)
def test_invalid(changes, attributes, message):
    inputs = dict(enumerate([codes(np.uint8, 4, 64), np.array([1]), normal(4, 1)])) | changes
    with pytest.raises(ox.NodeError, match=message):
        run("GatherBlockQuantized", list(inputs.values()), **attributes)
