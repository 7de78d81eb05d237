"""Integer and quantized products.

Without VNNI, ONNX Runtime lets pairs of uint8 * int8 products saturate at 16 bits. So signed
operands stay small where it is the oracle, and NumPy's integer product checks the extremes.
"""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.support.oracle import assert_agrees, assert_same, opsets, run, shapes, tensors

ONE = np.float32(1)
PAIRS = st.sampled_from([(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])


def codes(shape, dtype):
    return tensors(shape, dtype, -64, 63 if dtype == np.int8 else 255)


def scales(shape, low=0.01, high=0.05):
    return tensors(shape, np.float32, low, high)


def random_bytes(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, np.uint8)


@st.composite
def products(draw):
    """Return QLinearMatMul's inputs."""
    a_type, b_type = draw(PAIRS)
    batch, (rows, columns) = draw(shapes(0, 2, 1, 3)), draw(shapes(2, 2, 1))
    inner = draw(st.sampled_from([1, 7, 256, 257, 600]))
    a_shape = draw(st.sampled_from([(inner,), (rows, inner), (*batch, rows, inner)]))
    b_shape = draw(st.sampled_from([(inner,), (inner, columns), (*batch, inner, columns)]))
    by_column = {1: (), 2: (columns,)}.get(len(b_shape), (*batch, 1, columns))
    b_parameters = draw(st.sampled_from([(), (1,), by_column]))
    a = codes(a_shape, a_type), scales(()), codes((), a_type)
    b = codes(b_shape, b_type), scales(b_parameters), codes(b_parameters, b_type)
    return list(draw(st.tuples(*a, *b, scales((), 0.1, 9), codes((), a_type))))


@st.composite
def convolutions(draw):
    """Return QLinearConv's inputs and attributes."""
    x_type, w_type = draw(PAIRS)
    rank, group = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    depth, filters = draw(st.sampled_from([1, 2, 40])), group * draw(st.integers(1, 3))
    attributes = {"group": group, "strides": draw(shapes(rank, rank, 1, 2))}
    if draw(st.booleans()):
        attributes["auto_pad"] = draw(st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID"]))
    else:
        attributes["pads"] = draw(shapes(2 * rank, 2 * rank, 0, 2))
        attributes["dilations"] = draw(shapes(rank, rank, 1, 2))
    x_shape = (draw(st.integers(1, 2)), group * depth, *draw(shapes(rank, rank, 5, 6)))
    w_shape = (filters, depth, *draw(shapes(rank, rank, 1, 3)))
    x = codes(x_shape, x_type), scales(()), codes((), x_type)
    w = codes(w_shape, w_type), scales(st.sampled_from([(), (filters,)])), codes((), w_type)
    bias = st.none() | tensors((filters,), np.int32, -9999, 9999)
    return list(draw(st.tuples(*x, *w, scales((), 0.1, 9), codes((), x_type), bias))), attributes


@given(products(), opsets(10), st.integers(2, 4))
def test_matrix_products(inputs, opset, count):
    assert_agrees("QLinearMatMul", inputs, opset=opset)
    assert_agrees("MatMulInteger", [inputs[i] for i in (0, 3, 2, 5)[:count]], opset=opset)


@given(convolutions(), opsets(10), st.integers(2, 4))
def test_convolutions(case, opset, count):
    inputs, attributes = case
    assert_agrees("QLinearConv", inputs, opset=opset, **attributes)
    integers = [inputs[i] for i in (0, 3, 2, 5)[:count]]
    assert_agrees("ConvInteger", integers, opset=opset, **attributes)


@pytest.mark.parametrize("inner", [0, 256, 259, 40_001])
def test_sums_are_exact_and_wrap_at_32_bits(inner, device):
    a, b = np.full((1, inner), 255, np.uint8), np.full((inner, 1), 127, np.int8)
    expected = np.int64([[inner * 255 * 255]]).astype(np.int32)
    assert_same(run("MatMulInteger", [a, b, None, np.int8(-128)], device)[0], expected)
    if inner:
        inputs = [a[..., None], b[None], None, np.int8(-128)]
        assert_same(run("ConvInteger", inputs, device)[0], expected[None])


@pytest.mark.parametrize("inner", [511, 513, 1500])
@pytest.mark.parametrize("zero_point", [None, np.int8(0)])
def test_sums_with_symmetric_weights_are_exact(inner, zero_point, device):
    a = np.full((2, inner), 255, np.uint8)
    b = np.random.default_rng(0).integers(-128, -126, (inner, 8), np.int8)
    found = run("MatMulInteger", [a, b, np.uint8(0), zero_point], device)[0]
    assert_same(found, a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize(
    ("a_shape", "a_parameters", "b_shape", "b_parameters"),
    [
        ((30, 30), (30,), (30, 30), (30,)),
        ((2, 3, 300), (2, 3, 1), (2, 300, 4), (2, 1, 4)),
        ((2, 3, 30), (2, 3, 1), (30,), ()),
        ((30,), (), (2, 30, 4), (2, 1, 4)),
    ],
)
def test_by_row_and_by_column(a_shape, a_parameters, b_shape, b_parameters, device):
    a, b, a_zero, b_zero = (
        random_bytes(*s) for s in (a_shape, b_shape, a_parameters, b_parameters)
    )
    a_scale, b_scale = (np.float32(2) ** (zero % 3) for zero in (a_zero, b_zero))
    column = (-1, 1) if len(a_parameters) == 1 else a_parameters
    left, right = a.astype(np.int32) - a_zero.reshape(column), b.astype(np.int32) - b_zero
    assert_same(run("MatMulInteger", [a, b, a_zero, b_zero], device)[0], left @ right)
    real = (left * a_scale.reshape(column)) @ (right * b_scale)
    inputs = [a, a_scale, a_zero, b, b_scale, b_zero, np.float32(2**14), np.int8(1)]
    expected = np.clip(np.rint(real / 2**14) + 1, -128, 127).astype(np.int8)
    assert_same(run("QLinearMatMul", inputs, device)[0], expected)


def test_a_zero_point_for_each_filter_and_padding_with_the_inputs(device):
    x, weights = np.uint8([[[5, 7] * 40]]), np.uint8([[[1, 2]], [[3, 4]]])
    (y,) = run("ConvInteger", [x, weights, np.uint8(4), np.uint8([0, 5])], device, pads=[1, 0])
    assert y[0, :, :2].tolist() == [[2, 7], [-1, -5]]


def test_float8_operands():
    def eights(values):
        return np.array(values, ml_dtypes.float8_e4m3fn)

    a, b, zero = eights([[0.5, 1.5], [448, 448]]), eights([[2], [0.25]]), eights(0)
    (y,) = run("QLinearMatMul", [a, ONE, zero, b, 2 * ONE, zero, ONE, zero], opset=21)
    assert_same(y, eights([[2.75], [448]]))


@pytest.mark.parametrize(
    ("op_type", "operand_shapes", "cause"),
    [
        ("MatMulInteger", [(2, 256), (300, 2)], "no matrix product"),
        ("MatMulInteger", [(), (1,)], "no matrix product"),
        ("MatMulInteger", [(1, 3), (3, 2), (3,)], "a_zero_point .* does not broadcast"),
        ("MatMulInteger", [(2, 3), (3, 2), (), (3, 1)], "b_zero_point .* does not broadcast"),
        ("ConvInteger", [(1, 1, 2), (1, 1, 2), (2,)], "x_zero_point must be a scalar"),
        ("ConvInteger", [(1, 1, 2), (1, 1, 2), (), (2,)], r"w_zero_point has shape \(2,\)"),
    ],
)
def test_errors(op_type, operand_shapes, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, [random_bytes(*shape) for shape in operand_shapes])


def test_wider_integers_are_refused():
    with pytest.raises(ox.NodeError, match="must be 8-bit integers, not int32"):
        run("MatMulInteger", [np.int32([1]), np.int32([1])])
