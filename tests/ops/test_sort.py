import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.operands import FLAGS, NUMBER_TYPES, assert_gives, assert_refused, axes_of, ints
from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees, assert_same, opsets, run, shapes, tensors

ODD = floats(0, np.nan, -np.inf, -0.0, -np.nan, 1, np.inf, -1, 1e-40, 1)


@given(st.data(), shapes(1, 3, 1, 12), NUMBER_TYPES, opsets(11), FLAGS)
def test_top_k(data, shape, dtype, opset, largest):
    x = data.draw(tensors(shape, np.int8)).astype(dtype)  # With many ties.
    axis = data.draw(axes_of(x.ndim))
    k = ints(data.draw(st.integers(0, shape[axis])))
    assert_agrees("TopK", [x, k], opset=opset, outputs=2, axis=axis, largest=largest)


def test_top_k_in_old_opsets():
    assert_agrees("TopK", [normal(3, 9)], opset=9, outputs=2, k=2)
    assert_agrees("TopK", [normal(3, 9), ints(2)], opset=10, outputs=2, axis=0)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [0, 1, 4, 10])
def test_top_k_ranks_nan_highest_and_both_zeros_alike(k, largest, device):
    assert_agrees("TopK", [ODD, ints(k)], device, outputs=2, largest=largest)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint8, np.uint64])
def test_top_k_at_the_limits_of_integers(dtype, device):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([high - 1, low, 1, high, 1, low + 1], dtype)
    assert_gives("TopK", [x, ints(2)], [high, high - 1], device, outputs=2)
    assert_gives("TopK", [x, ints(2)], [low, low + 1], device, outputs=2, largest=0)


def test_top_k_of_a_vocabulary_and_of_no_rows(device):
    assert_agrees("TopK", [normal(2, 50_000), ints(40)], device, outputs=2)
    assert_agrees("TopK", [normal(0, 9), ints(2)], device, outputs=2)


@given(st.data(), shapes(1, 3, 1), st.sampled_from(["f4", "f8", "i1", "i8", "O"]), FLAGS)
def test_unique(data, shape, dtype, ordered):
    x = data.draw(tensors(shape, object if dtype == "O" else np.int8, -1, 1)).astype(dtype)
    axis = data.draw(st.none() | axes_of(x.ndim))
    outputs = data.draw(st.integers(1, 4))
    assert_agrees("Unique", [x], outputs=outputs, axis=axis, sorted=ordered)


@pytest.mark.parametrize(
    ("x", "axis", "firsts", "inverse", "counts"),
    [
        (floats(np.nan, 0, -1, -np.nan, -0.0), None, [2, 1, 0], [2, 1, 0, 2, 1], [1, 2, 2]),
        (np.complex64([1 + 2j, 3j, 1 - 1j, 3j]), None, [1, 2, 0], [2, 0, 1, 0], [2, 1, 1]),
        (np.uint64([2**64 - 1, 2**64 - 2]), None, [1, 0], [1, 0], [1, 1]),
        (np.array([[True, False], [False, True]]), 0, [1, 0], [1, 0], [1, 1]),
        (np.float32(2), None, [0], [0], [1]),
        (normal(0, 2), 0, [], [], []),
        (normal(2, 0), 0, [0], [0, 0], [2]),
    ],
)
def test_unique_where_onnx_runtime_is_no_guide(x, axis, firsts, inverse, counts, device):
    expected = [np.take(x, ints(*firsts), axis), ints(*firsts), ints(*inverse), ints(*counts)]
    assert_same(run("Unique", [x], device, outputs=4, axis=axis), expected)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("TopK", [normal(2), ints(3)], {"outputs": 2}, "k is 3, but axis 0 has size 2"),
        ("TopK", [normal(2), ints(-1)], {"outputs": 2}, "k is -1"),
        ("TopK", [normal(2), ints(1, 1)], {"outputs": 2}, "k must be one number"),
        ("Unique", [normal(2)], {"axis": 1}, "axis 1 is out of range"),
    ],
)
def test_invalid_operands_are_refused(op_type, inputs, options, cause):
    assert_refused(op_type, inputs, cause, **options)
