import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.microsoft.support import FLAGS, assert_agrees, maybe, run, sizes, unfused
from tests.support.models import normal
from tests.support.oracle import assert_same, shapes, tensors

FACTORS = maybe(st.sampled_from([0.5, -2.0]))
GEMM_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Celu", "Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ParametricSoftplus", "ScaledTanh"], ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}
CONV_ACTIVATIONS = {
    **dict.fromkeys([None, "Relu", "Sigmoid", "Tanh", "HardSwish"]),
    "LeakyRelu": [0.3],
    "Clip": [-1.0, 2.0],
    "HardSigmoid": [0.3, 0.4],
}


@given(st.data(), shapes(0, 2, 1, 3), sizes(3), FLAGS, FLAGS, FACTORS)
def test_matmul(data, batch, matrix, swap_a, swap_b, alpha):
    def operand(shape, swapped):
        rows, columns = shape[::-1] if swapped else shape
        rows_first = data.draw(FLAGS) if batch else None
        shape = (rows, *batch, columns) if rows_first else (*batch, rows, columns)
        return data.draw(tensors(shape)), rows_first

    (a, first_a), (b, first_b) = operand(matrix[:2], swap_a), operand(matrix[1:], swap_b)
    flags = {"transA": swap_a, "transB": swap_b, "transBatchA": first_a, "transBatchB": first_b}
    assert_agrees("FusedMatMul", [a, b], alpha=alpha, **flags)


def test_matmul_does_not_transpose_a_vector(device):
    assert_agrees("FusedMatMul", [normal(3), normal(2, 4, 3)], device, transA=1, transB=1)
    assert_agrees("FusedMatMul", [normal(3, 2, 4), normal(2, 4, 1)], device, transBatchA=1)


@pytest.mark.parametrize("activation", GEMM_ACTIVATIONS)
def test_gemm_activation(activation, device):
    pairs = zip(GEMM_ACTIVATIONS[activation], (0.7, 0.3), strict=False)
    values = {f"activation_{name}": value for name, value in pairs}
    inputs = [normal(4, 3), normal(3, 5, seed=1)]
    assert_agrees("FusedGemm", inputs, device, activation=activation, **values)


@given(st.data(), sizes(3), FLAGS, FLAGS, FACTORS, FACTORS)
def test_gemm(data, matrix, swap_a, swap_b, alpha, beta):
    m, k, n = matrix
    a, b = tensors((k, m) if swap_a else (m, k)), tensors((n, k) if swap_b else (k, n))
    c = maybe(tensors(st.sampled_from([(), (n,), (m, 1), (m, n)])))
    options = {"transA": swap_a, "transB": swap_b, "alpha": alpha, "beta": beta}
    assert_agrees("FusedGemm", data.draw(st.tuples(a, b, c)), activation="Relu", **options)


@given(st.data(), st.sampled_from(list(CONV_ACTIVATIONS)), st.integers(1, 3), sizes(2, 2))
def test_conv(data, activation, rank, geometry):
    group, stride = geometry
    x, weights = tensors((2, 2, *[4] * rank), low=-1, high=1), tensors((4, 2 // group, *[3] * rank))
    residual = maybe(tensors((2, 4, *[4 // stride] * rank)))
    assert_agrees(
        "FusedConv",
        data.draw(st.tuples(x, weights, maybe(tensors((4,))), residual)),
        activation=activation,
        activation_params=CONV_ACTIVATIONS[activation],
        group=group,
        strides=[stride] * rank,
        pads=[1] * 2 * rank,
    )


def test_conv_adds_the_residual_before_silu(device):
    one = np.ones((1, 1, 1), np.float32)
    (y,) = run("FusedConv", [one, one, None, one], device, activation="Silu")
    np.testing.assert_allclose(y, 2 / (1 + np.exp(-2)), rtol=1e-6)


def test_bias_add(device):
    x, bias, skip = normal(2, 3, 4), normal(4, seed=1), normal(2, 3, 4, seed=2)
    expected = unfused("s = Add(x, b) y = Add(s, skip)", x=x, b=bias, skip=skip)
    assert_same(run("BiasAdd", [x, bias, skip], device), expected)
    with pytest.raises(ox.NodeError, match=r"skip must have shape \(2, 3, 4\)"):
        run("BiasAdd", [x, bias, bias], device)


@pytest.mark.parametrize(
    ("op_type", "shape", "attributes", "message"),
    [
        ("FusedGemm", (2, 2), {"activation": "Add"}, "unknown activation 'Add'"),
        ("FusedGemm", (2, 2), {"activation": "Selu"}, "takes alpha and gamma"),
        ("FusedConv", (1, 1, 1), {"activation": "Clip"}, "takes low and high"),
        ("FusedMatMul", (2, 2), {"transBatchA": 1}, "rank of 3 or more"),
    ],
)
def test_invalid(op_type, shape, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        run(op_type, [normal(*shape)] * 2, **attributes)
