"""Activation functions."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.support.models import floats, normal
from tests.support.oracle import (
    FLOATS,
    INTEGERS,
    assert_agrees,
    assert_same,
    opsets,
    run,
    shapes,
    tensors,
)

INF, NAN = math.inf, math.nan
EIGHTHS = st.integers(-24, 24).map(lambda n: n / 8)
# The first opset, and the attributes.
ACTIVATIONS = {
    "Celu": (12, {"alpha": EIGHTHS.filter(bool)}),
    "Elu": (7, {"alpha": EIGHTHS}),
    "Erf": (9, {}),
    "Gelu": (20, {"approximate": st.sampled_from(["none", "tanh"])}),
    "HardSigmoid": (7, {"alpha": EIGHTHS, "beta": EIGHTHS}),
    "HardSwish": (14, {}),
    "LeakyRelu": (7, {"alpha": EIGHTHS}),
    "Mish": (18, {}),
    "Relu": (7, {}),
    "Selu": (7, {"alpha": EIGHTHS, "gamma": EIGHTHS}),
    "Shrink": (9, {"bias": EIGHTHS, "lambd": EIGHTHS}),
    "Sigmoid": (7, {}),
    "Softplus": (7, {}),
    "Softsign": (7, {}),
    "Swish": (24, {"alpha": EIGHTHS}),
    "ThresholdedRelu": (10, {"alpha": EIGHTHS}),
}


@given(st.sampled_from(sorted(ACTIVATIONS)), st.sampled_from(FLOATS[:2]), st.data())
def test_activation(op_type, dtype, data):
    first, strategies = ACTIVATIONS[op_type]
    attributes = data.draw(st.fixed_dictionaries({}, optional=strategies))
    x = data.draw(tensors(shapes(), np.float32 if op_type == "Celu" else dtype, -9, 9))
    assert_agrees(op_type, [x], opset=data.draw(opsets(first)), **attributes)


@given(
    tensors(shapes(), st.sampled_from(INTEGERS), 0, 100), EIGHTHS, st.integers(3, 9), st.booleans()
)
def test_shrink_of_integers(x, bias, lambd, negate):
    x = -x if negate and x.dtype.kind == "i" else x
    assert_agrees("Shrink", [x], bias=bias, lambd=lambd + 0.5)


@given(st.sampled_from(["Softmax", "LogSoftmax", "Hardmax"]), opsets(), st.data())
def test_along_an_axis(op_type, opset, data):
    x = data.draw(tensors(shapes(1), st.sampled_from(FLOATS)))
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    assert_agrees(op_type, [x.round()], opset=opset, axis=axis)  # Rounding makes ties.


@given(tensors(shapes(), st.sampled_from(FLOATS)), opsets(), st.data())
def test_prelu(x, opset, data):
    shape = [data.draw(st.sampled_from([1, n])) for n in x.shape[data.draw(st.integers(0, 4)) :]]
    assert_agrees("PRelu", [x, data.draw(tensors(shape, x.dtype))], opset=opset)


def test_prelu_has_a_slope_for_each_channel_before_opset_7(device):
    inputs = [-np.ones((1, 2, 2), np.float32), floats(1, 2)]
    assert run("PRelu", inputs, device, opset=6)[0].tolist() == [[[-1, -1], [-2, -2]]]
    assert run("PRelu", inputs, device, opset=7)[0].tolist() == [[[-1, -2], [-1, -2]]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("op_type", "attributes", "low", "high"),
    [
        ("Celu", {}, -1, INF),
        ("Gelu", {}, 0, INF),
        ("Gelu", {"approximate": "tanh"}, 0, INF),
        ("HardSwish", {}, 0, INF),
        ("Mish", {}, 0, INF),
        ("Sigmoid", {}, 0, 1),
        ("Softplus", {}, 0, INF),
        ("Softsign", {}, -1, 1),
        ("Swish", {}, 0, INF),
    ],
)
def test_limits(op_type, attributes, low, high, dtype, device):
    x = np.array([-INF, -3e38, 3e38, INF, NAN], dtype)
    (result,) = run(op_type, [x], device, opset=28, **attributes)
    assert_same(result, np.array([low, low, min(high, 3e38), high, NAN], dtype))


@pytest.mark.parametrize(
    ("op_type", "formula"),
    [
        ("Gelu", lambda x: x * math.erfc(-x / math.sqrt(2)) / 2),
        ("Mish", lambda x: x * math.tanh(math.log(1 + math.exp(x)))),
        ("Swish", lambda x: x / (1 + math.exp(-x))),
        ("Celu", lambda x: max(0, x) + min(0, math.exp(x) - 1)),
    ],
)
def test_float64_keeps_its_precision(op_type, formula):
    x = np.linspace(-9, 9, 101)
    assert_same(run(op_type, [x], opset=28)[0], np.array([formula(v) for v in x]), (1e-13, 1e-14))


def test_shrink_keeps_large_integers_exact(device):
    (result,) = run("Shrink", [np.int64([2**60 + 3, -(2**60) - 3] * 40)], device, bias=1.5)
    assert result[:2].tolist() == [2**60 + 1, -(2**60) - 1]


def test_a_long_softmax_down_a_column_stays_accurate():
    x = np.ones((1 << 20, 2), np.float32)
    x[0] = 2
    np.testing.assert_allclose(run("Softmax", [x], axis=0)[0].sum(0, np.float64), 1, rtol=1e-6)


@pytest.mark.parametrize("shape", [(2, 0, 3), (2, 2, 3)])
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
def test_rows_on_every_device(op_type, shape, device):
    assert_agrees(op_type, [normal(*shape)], device, opset=11)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("Gelu", [normal(2)], {"approximate": "fast"}, "approximate must be none or tanh"),
        ("GeGLU", [normal(2), normal(1)], {"opset": 29}, "not broadcast"),
        ("SwiGLU", [normal(2), normal(1)], {"opset": 28}, "not broadcast"),
        ("PRelu", [normal(1), normal(2)], {}, "the slope .* does not broadcast"),
        ("Hardmax", [normal(0)], {"axis": 1}, "axis 1 is out of range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors(op_type, inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, **options)


def test_softmax_in_float16_stays_accurate_and_its_sum_does_not_overflow(device):
    x = np.random.default_rng(0).normal(0, 3, (500, 16)).astype(np.float16)
    exact = np.exp(x.astype(float)) / np.exp(x.astype(float)).sum(1, keepdims=True)
    np.testing.assert_allclose(run("Softmax", [x], device)[0], exact, rtol=3 * 2**-11, atol=2**-23)
    assert set(run("Softmax", [np.zeros(2**17, np.float16)], device)[0].tolist()) == {2**-17}


@pytest.mark.parametrize("shape", [(3, 50, 700), (70_000,), (2, 70_000)])
@pytest.mark.parametrize("operator", ["Erf", "Softmax"])
def test_more_than_one_block(operator, shape, device):
    assert_agrees(operator, [normal(*shape[::-1]).T * 3], device)


@pytest.mark.parametrize("operator", ["Gelu", "HardSwish", "Mish", "Sigmoid", "Softplus"])
def test_a_million_elements_and_more(operator):
    assert_agrees(operator, [normal(1030, 3, 347).T], opset=20)


def test_a_large_softmax_keeps_each_row_to_itself(device):
    x = normal(700, 100)
    x[0, 5], x[1], x[2, 1:], x[3, 7] = np.nan, -np.inf, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        exponentials = np.exp(x.astype(np.float64))
        exact = exponentials / exponentials.sum(axis=1, keepdims=True)
    exact[3] = np.nan  # The specification's function body subtracts the maximum.
    np.testing.assert_allclose(run("Softmax", [x], device)[0], exact, rtol=2e-6)


@pytest.mark.parametrize("alpha", [-0.5, 0.0, 0.1, 1.0, 3.0])
def test_leaky_relu_at_every_kind_of_slope(alpha, device):
    x = floats(-2, 0, 3, np.inf, np.nan)
    expected = floats(-2 * np.float32(alpha), 0, 3, np.inf, np.nan)
    np.testing.assert_array_equal(run("LeakyRelu", [x], device, alpha=alpha)[0], expected)


def test_a_large_relu_keeps_nan(device):
    x, expected = floats(-np.inf, -1, 2, np.inf, np.nan), floats(0, 0, 2, np.inf, np.nan)
    result = run("Relu", [np.tile(x, (2000, 1))], device)[0]
    np.testing.assert_array_equal(result, np.tile(expected, (2000, 1)))
