import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.operands import (
    FLAGS,
    NUMBER_TYPES,
    assert_gives,
    assert_refused,
    axes_of,
    axis_lists,
    ints,
)
from tests.support.models import floats, normal
from tests.support.oracle import (
    assert_agrees,
    opsets,
    shapes,
    tensors,
)

KINDS = ["Sum", "Mean", "Prod", "SumSquare", "L1", "L2", "Max", "Min", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data(), opset=opsets(11), keepdims=FLAGS)
def test_reduce(kind, data, opset, keepdims):
    # ONNX Runtime truncates each exponential of an integer.
    dtypes = st.sampled_from([np.float32, np.float64]) if kind == "LogSumExp" else NUMBER_TYPES
    x = data.draw(tensors(shapes(0, 4, 0, 3), dtypes, 1 if kind == "LogSum" else -2, 2))
    axes = data.draw(axis_lists(x.ndim))
    if opset >= (13 if kind == "Sum" else 18):
        inputs, attributes = [x, ints(*axes)], {"noop_with_empty_axes": data.draw(FLAGS)}
    else:
        inputs, attributes = [x], {"axes": axes or None}
    assert_agrees(f"Reduce{kind}", inputs, opset=opset, keepdims=keepdims, **attributes)


@pytest.mark.parametrize("kind", KINDS)
def test_scalars_and_empty_sets(kind, device):
    assert_agrees(f"Reduce{kind}", [np.float32(2)], device)
    assert_agrees(f"Reduce{kind}", [np.int32(2)], device)
    assert_agrees(f"Reduce{kind}", [normal(0, 2), ints(0)], device)
    assert_agrees(f"Reduce{kind}", [floats(1, 3)], device, noop_with_empty_axes=1)


@pytest.mark.parametrize(
    ("kind", "dtype", "values", "expected"),
    [
        ("Sum", np.int64, [2**62 + 1, 2], 2**62 + 3),
        ("Sum", np.int64, [2**63 - 1, 5, -6], 2**63 - 2),
        ("Sum", np.uint64, [2**64 - 3, 1], 2**64 - 2),
        ("Sum", np.int32, [2**31 - 1, 5], 2**31 - 1),
        ("Sum", np.int64, [-(2**63), -1], -(2**63)),
        ("Prod", np.int64, [2**31 + 1, 2**31 + 3], (2**31 + 1) * (2**31 + 3)),
        ("Prod", np.int32, [-300_000, 400_000], -(2**31)),
        ("Prod", np.int64, [2**62] * 20 + [0], 0),
        ("L1", np.int32, [-(2**31)], 2**31 - 1),
        ("SumSquare", np.int64, [2**31 + 1], (2**31 + 1) ** 2),
        ("L2", np.int32, [300_000, 400_000], 500_000),
        ("Mean", np.int64, [2**63 - 1, 2**63 - 3], 2**63 - 2),
        ("Mean", np.int64, [-(2**63)] * 3, -(2**63)),
        ("Mean", np.uint64, [2**64 - 1, 2**64 - 2], 2**64 - 2),
        ("Mean", np.int32, [-7, 2], -2),
        ("Max", np.uint64, [2**64 - 2, 2**64 - 1], 2**64 - 1),
        ("Min", np.uint64, [], 2**64 - 1),
        ("Max", np.int64, [], -(2**63)),
        ("LogSumExp", np.int32, [3] * 3 + [2] * 15, 5),
    ],
)
def test_integers_are_exact_or_saturate(kind, dtype, values, expected, device):
    assert_gives(f"Reduce{kind}", [np.array(values, dtype)], [expected], device)


def test_log_sum_exp_of_infinities_and_large_numbers(device):
    inf, nan = np.inf, np.nan
    x = floats([inf, 1], [-inf, -inf], [nan, inf], [inf, -inf], [1000, 1000], [-1000, -inf])
    expected = [inf, -inf, nan, inf, 1000 + math.log(2), -1000]
    assert_gives("ReduceLogSumExp", [x, ints(1)], expected, device, keepdims=0)


@pytest.mark.parametrize("op_type", ["ReduceMax", "ReduceMin"])
def test_an_extreme_passes_nan_on(op_type, device):
    assert_gives(op_type, [floats(1, np.nan, 3)], [np.nan], device)


@given(st.data(), st.sampled_from(["ArgMax", "ArgMin"]), opsets(12), FLAGS, FLAGS)
def test_position_of_the_extreme(data, op_type, opset, keepdims, last):
    x = data.draw(tensors(shapes(1, min_size=1), np.int32, 0, 4))
    if data.draw(FLAGS):
        x = floats(np.nan, -np.inf, np.inf, 0, 1)[x]
    axis = data.draw(axes_of(x.ndim))
    assert_agrees(op_type, [x], opset=opset, axis=axis, keepdims=keepdims, select_last_index=last)


@pytest.mark.parametrize("last", [0, 1])
def test_nan_is_the_extreme_only_in_first_place(last, device):
    x = floats([1, np.nan, 3, 3], [np.nan, 1, np.nan, 2], [-np.inf, np.nan, np.nan, np.nan])
    assert_agrees("ArgMax", [x], device, axis=1, select_last_index=last)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("ArgMax", [normal(0, 2)], {}, "axis 0 is empty"),
        ("ReduceSum", [normal(2), ints(1)], {}, "axis 1 is out of range"),
    ],
)
def test_invalid_operands_are_refused(op_type, inputs, options, cause):
    assert_refused(op_type, inputs, cause, **options)
