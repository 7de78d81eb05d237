import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import onnxscope as ox
from tests.support.models import normal
from tests.support.oracle import FLOATS, assert_agrees, opsets, run, shapes, tensors

INTEGERS = (np.int32, np.int64, np.uint32, np.uint64)
FACTORS = st.sampled_from([None, 0.0, 0.5, -2.0])
OPERAND_SHAPES = mutually_broadcastable_shapes(signature=np.matmul.signature, max_side=4)


@given(st.data(), opsets(9), OPERAND_SHAPES, st.sampled_from([*FLOATS[1:], *INTEGERS]))
def test_matmul(data, opset, operand_shapes, dtype):
    inputs = [data.draw(tensors(shape, dtype)) for shape in operand_shapes.input_shapes]
    assert_agrees("MatMul", inputs, opset=opset)


@given(st.data(), OPERAND_SHAPES, st.sampled_from(INTEGERS), st.integers(0, 62))
def test_an_integer_product_is_exact_and_wraps(data, operand_shapes, dtype, bits):
    wide = (tensors(shape, np.int64, -(2**bits), 2**bits) for shape in operand_shapes.input_shapes)
    a, b = (data.draw(operand).astype(dtype) for operand in wide)
    np.testing.assert_array_equal(run("MatMul", [a, b])[0], a @ b, strict=True)


@pytest.mark.parametrize("value", [3, 2**12 + 1, 2**27 + 1])
def test_an_integer_product_is_exact_beyond_each_significand(value, device):
    a = np.full((2, 1, 101), value, np.int64)
    assert run("MatMul", [a, -a[0, 0]], device)[0].tolist() == [[-101 * value**2]] * 2


@given(st.data(), opsets(), shapes(3, 3, 1), st.sampled_from(FLOATS[1:]), FACTORS, FACTORS)
def test_gemm(data, opset, sizes, dtype, alpha, beta):
    m, k, n = sizes
    flip_a, flip_b = data.draw(st.tuples(st.integers(0, 1), st.integers(0, 1)))
    c = data.draw(st.sampled_from([(), (1,), (n,), (m, 1), (1, n), (m, n)]))
    operands = ((k, m) if flip_a else (m, k), (n, k) if flip_b else (k, n), c)
    inputs = [data.draw(tensors(shape, dtype)) for shape in operands]
    if opset >= 11 and data.draw(st.booleans()):
        inputs.pop()
    assert_agrees("Gemm", inputs, opset=opset, alpha=alpha, beta=beta, transA=flip_a, transB=flip_b)


@pytest.mark.parametrize(
    ("dtype", "a", "c", "options", "expected"),
    [
        (np.int64, 2**60 + 1, 1, {"alpha": 2.0, "beta": -3.0}, 2**61 - 1),
        (np.uint64, 2**63 + 2, 1, {"beta": -1.0}, 2**63 + 1),
        (np.int32, -3, -3, {"alpha": 0.5, "beta": 0.75}, -3),
        (np.float32, 2, np.nan, {"beta": 0.0}, 2),
        (np.float32, 2, 3, {"opset": 6, "broadcast": 1}, 5),
    ],
)
def test_gemm_by_arithmetic(dtype, a, c, options, expected, device):
    inputs = [np.array([[a]], dtype), np.ones((1, 1), dtype), np.array([c], dtype)]
    (y,) = run("Gemm", inputs, device, **options)
    assert (y.dtype, y.tolist()) == (dtype, [[expected]])


def test_gemm_over_nothing_gives_c(device):
    (y,) = run("Gemm", [normal(2, 0), normal(0, 3), normal(3)], device)
    np.testing.assert_array_equal(y, [normal(3)] * 2)


@given(st.data(), opsets(11), shapes(0, 2), st.integers(1, 4))
def test_det(data, opset, batch, size):
    assert_agrees("Det", [data.draw(tensors((*batch, size, size), low=-1, high=1))], opset=opset)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("Gemm", [normal(2, 2, 3), normal(3, 2)], {}, "A must have rank 2, not 3"),
        ("Gemm", [normal(2, 3), normal(3)], {}, "B must have rank 2, not 1"),
        ("Gemm", [normal(2, 3), normal(3, 2), normal(2)], {"opset": 6}, "without `broadcast`"),
        ("Det", [normal(2, 3)], {}, "square matrices"),
        (
            "GroupedMatMul",
            [normal(1, 2), normal(3, 2, 2), np.array([[-1]])],
            {"opset": 29},
            "group -1 is out of range",
        ),
        (
            "GroupedMatMul",
            [normal(2, 2), normal(3, 2, 2), np.array([[0]])],
            {"opset": 29},
            "has 2 rows, but",
        ),
        (
            "GroupedMatMul",
            [normal(1, 2), normal(3, 2, 2), np.array([[0]]), normal(3, 1)],
            {"opset": 29},
            "the bias must have shape",
        ),
    ],
)
def test_refusal(op_type, inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, **options)


@pytest.mark.parametrize("shape", [(512,), (169, 512), (2, 3, 512)])
def test_equal_columns_give_equal_results_to_the_last_bit(shape):
    a, b = normal(*shape), np.full((512, 1003), 0.02, np.float32)
    (y,) = run("MatMul", [a, b])
    assert (y == y[..., :1]).all()
    np.testing.assert_allclose(y, a.astype(np.float64) @ b, atol=1e-5)
    b[7, 500] = 1
    np.testing.assert_allclose(run("MatMul", [a, b])[0], a.astype(np.float64) @ b, atol=1e-5)
