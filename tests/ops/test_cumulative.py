import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.operands import (
    FLAGS,
    INDEX_TYPES,
    NUMBER_TYPES,
    assert_gives,
    assert_refused,
    axes_of,
    ints,
)
from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees, opsets, run, shapes, tensors


@pytest.mark.parametrize(("op_type", "since"), [("CumSum", 11), ("CumProd", 26)])
@given(data=st.data(), x=tensors(shapes(1), NUMBER_TYPES), exclusive=FLAGS, reverse=FLAGS)
def test_running_totals(op_type, since, data, x, exclusive, reverse):
    axis = np.array(data.draw(axes_of(x.ndim)), data.draw(INDEX_TYPES))
    opset = data.draw(opsets(since))
    assert_agrees(op_type, [x, axis], opset=opset, exclusive=exclusive, reverse=reverse)


def test_a_long_running_sum_stays_accurate():
    (sums,) = run("CumSum", [np.full(1 << 20, 0.1, np.float32), np.int64(0)])
    np.testing.assert_allclose(sums[-1], 0.1 * (1 << 20), rtol=1e-6)


def test_an_exclusive_total_leaves_out_zeros_and_infinities(device):
    x, options = [floats(2, 0, np.inf), np.int64(0)], {"opset": 26, "exclusive": 1}
    assert_gives("CumSum", x, [0, 2, 2], device, **options)
    assert_gives("CumProd", x, [1, 2, 0], device, **options)


@given(st.data(), tensors(shapes(1, 3, 0, 11), np.float64, -900, 900))
def test_log_cum_sum_exp(data, x):
    axis = data.draw(axes_of(x.ndim))
    assert_gives("LogCumSumExp", [x], np.logaddexp.accumulate(x, axis), opset=29, axis=axis)


def test_log_cum_sum_exp_of_infinities(device):
    x = floats(-np.inf, -np.inf, 0, np.inf, np.inf, -np.inf, np.nan, np.inf)
    expected = [-np.inf, -np.inf, 0, np.inf, np.inf, np.inf, np.nan, np.nan]
    assert_gives("LogCumSumExp", [x], expected, device, opset=29)


@pytest.mark.parametrize("shape", [(0, 2), (2, 0)])
def test_totals_of_nothing(shape, device):
    x = normal(*shape)
    assert_gives("CumSum", [x, np.int64(0)], x, device, exclusive=1)
    assert_gives("CumProd", [x, np.int64(0)], x, device, opset=26, reverse=1)
    assert_gives("LogCumSumExp", [x], x, device, opset=29)


def test_several_axes_are_refused():
    assert_refused("CumSum", [normal(2, 2), ints(0, 1)], "axis must be one number, not 2")
