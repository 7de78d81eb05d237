"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear, bit for bit."""

import math

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import onnxscope as ox
from onnxscope.ops.cast import E8M0
from onnxscope.values import BFLOAT16, is_float, limits_of
from tests.support.models import floats, normal, single
from tests.support.oracle import assert_agrees, assert_same, opsets, run, shapes, tensors

INF, NAN = math.inf, math.nan
EXACT = (0, 0)
ONE = np.float32(1)
FIRST_OPSETS = {np.int8: 10, np.uint8: 10, np.int16: 21, np.uint16: 21}
FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
NARROW = ["int4", "uint4", "int2", "uint2", *FLOAT8]


@st.composite
def granularities(draw, shape, opset):
    """Return the shape of the scale, and the attributes that go with it."""
    kind = draw(st.integers(0, (opset >= 13) + (opset >= 21))) if shape else 0
    if kind == 0:
        return draw(st.sampled_from([(), (1,)])), {}
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    if kind == 1:
        return (shape[axis],), {"axis": axis}
    size, blocks = draw(st.integers(1, 4)), list(shape)
    blocks[axis] = math.ceil(shape[axis] / size)
    if blocks == [1]:  # ONNX Runtime takes this for a scalar, and then refuses a block size.
        return (1,), {}
    return tuple(blocks), {"axis": axis, "block_size": size}


@st.composite
def quantizations(draw):
    """Return a shape, the scale and zero point for it, and the options."""
    dtype = draw(st.sampled_from(list(FIRST_OPSETS)))
    opset, shape = draw(opsets(FIRST_OPSETS[dtype])), draw(shapes(min_size=1))
    scale_shape, attributes = draw(granularities(shape, opset))
    half = opset >= 19 and draw(st.booleans())
    scale = draw(tensors(scale_shape, np.float16 if half else np.float32, 0.002, 0.1))
    zero_point = draw(tensors(scale_shape, dtype, -100, 100))
    return shape, scale, zero_point, {"opset": opset, **attributes}


@given(quantizations(), st.booleans(), st.data())
def test_quantize(case, omit, data):
    shape, scale, zero_point, options = case
    x = data.draw(tensors(shape, scale.dtype))
    assert_agrees("QuantizeLinear", [x, scale, None if omit else zero_point], **options)


@given(quantizations(), st.booleans(), st.data())
def test_dequantize(case, omit, data):
    shape, scale, zero_point, options = case
    limits = np.iinfo(zero_point.dtype)
    x = data.draw(tensors(shape, zero_point.dtype, limits.min, limits.max))
    inputs = [x, scale, None if omit else zero_point]
    assert_agrees("DequantizeLinear", inputs, tolerance=EXACT, **options)


@given(st.sampled_from(NARROW), shapes(1, min_size=1), st.integers(0, 1), st.data())
def test_round_trip_through_a_narrow_type(name, shape, saturate, data):
    """ONNX Runtime cannot exchange these with Python, so they stay inside the model."""
    dtype = np.dtype(getattr(ml_dtypes, name))
    scale_shape, attributes = data.draw(granularities(shape, 25))
    x, scale = data.draw(tensors(shape)), data.draw(tensors(scale_shape, np.float32, 0.005, 1))
    low, high = (0, 0) if is_float(dtype) else (limits_of(dtype).min, limits_of(dtype).max)
    zero_point = data.draw(tensors(scale_shape, np.int8, low, high)).astype(dtype)
    model, feeds = single("DequantizeLinear", [x, scale], opset=25, **attributes)
    model.graph.initializer.append(numpy_helper.from_array(zero_point, "zero"))
    model.graph.node[0].input[:] = ["q", "x1", "zero"]
    # ONNX Runtime overflows wrongly in the other float types; see OVERFLOWS in test_cast.py.
    attributes["saturate"] = saturate if name.endswith("fnuz") else 1
    model.graph.node.insert(
        0, helper.make_node("QuantizeLinear", [*feeds, "zero"], "q", **attributes)
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    assert_same(ox.Evaluator(model).run(None, feeds), expected, EXACT)


@pytest.mark.parametrize("precision", [None, TensorProto.FLOAT, TensorProto.FLOAT16])
@pytest.mark.parametrize("scale_type", [np.float16, np.float32])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_precision_of_the_division(dtype, scale_type, precision, device):
    inputs = [(100 * normal(999)).astype(dtype), scale_type(0.037), np.int16(1)]
    assert_agrees("QuantizeLinear", inputs, device, opset=23, precision=precision)


@pytest.mark.parametrize("dtype", FIRST_OPSETS)
def test_ties_and_extremes(dtype, device):
    x = floats(NAN, INF, -INF, 1e20, -1e20, 0.5, 1.5, -2.5)
    assert_agrees("QuantizeLinear", [x, ONE, dtype(3)], device, opset=21)


@given(shapes(), st.sampled_from([(-4, 4), (1, 300), (-1e-3, 0), (0, 0)]), opsets(11), st.data())
def test_dynamic(shape, bounds, opset, data):
    x = data.draw(tensors(shape, np.float32, *bounds))
    assert_agrees("DynamicQuantizeLinear", [x], opset=opset, outputs=3, tolerance=EXACT)


@pytest.mark.parametrize("x", [np.float32(-2), normal(0, 3)], ids=["0-d", "empty"])
def test_scalars_and_empty_tensors(x, device):
    assert_agrees("DynamicQuantizeLinear", [x], device, outputs=3)
    assert_agrees("QuantizeLinear", [x, ONE, np.int8(1)], device)
    assert_agrees("DequantizeLinear", [x.astype(np.int8), ONE, np.int8(1)], device)


def test_microsoft_spelling(device):
    options = {"domain": "com.microsoft", "opset": 1, "axis": 0}
    parameters = [floats(0.01, 0.02), np.int16([5, -7])]
    assert_agrees("QuantizeLinear", [normal(2, 3), *parameters], device, **options)
    assert_agrees("DequantizeLinear", [np.int16([[1], [2]]), *parameters], device, **options)


@pytest.mark.parametrize(
    ("inputs", "options", "expected"),
    [
        ([np.int32([5, 7, 999]), np.float32(2)], {"opset": 10}, np.uint8([2, 4, 255])),
        ([np.int32([2**25 + 1]), np.int32(2**26)], {"opset": 19}, np.uint8([1])),
        ([floats(3, 9), np.array(0.5, E8M0)], {}, np.uint8([6, 18])),
        ([floats(257), np.array(1, BFLOAT16), np.int16(0)], {}, np.int16([256])),
        ([floats(2.4, -99), ONE], {"output_dtype": 22}, np.array([2, -8], ml_dtypes.int4)),
        ([floats(2, 4), floats(2)], {"axis": 0, "block_size": 2}, np.uint8([1, 2])),
        (
            [floats(1, 999), ONE, np.array(2, ml_dtypes.float8_e4m3fn)],
            {},
            np.array([3, 448], ml_dtypes.float8_e4m3fn),
        ),
    ],
)
def test_quantize_by_the_specification(inputs, options, expected, device):
    assert_same(run("QuantizeLinear", inputs, device, **{"opset": 28, **options})[0], expected)


@pytest.mark.parametrize(
    ("inputs", "options", "expected"),
    [
        ([np.int32([2**24 + 3]), ONE, np.int32(2**24)], {}, floats(3)),
        ([np.int8([3]), np.array(0.25, E8M0)], {"output_dtype": 16}, np.array([0.75], BFLOAT16)),
        ([np.int8([3]), np.array(2, BFLOAT16)], {}, np.array([6], BFLOAT16)),
        ([np.uint16([65535]), np.float16(0.5)], {}, np.float16([32768])),
    ],
)
def test_dequantize_by_the_specification(inputs, options, expected, device):
    assert_same(run("DequantizeLinear", inputs, device, opset=28, **options)[0], expected, EXACT)


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        ([floats(1, 2)], {}, r"scale must have shape \(3,\), but has \(2,\)"),
        ([floats(1, 2)], {"axis": 2}, "axis 2 is out of range"),
        ([normal(2, 1)], {"block_size": 2}, r"scale must have shape \(2, 2\)"),
        ([ONE], {"block_size": -1}, "block_size must not be negative"),
        ([floats(1, 2, 3), np.int8(0)], {}, r"scale has shape \(3,\), the zero point \(\)"),
        ([ONE, np.int8(0)], {"output_dtype": 2}, "output_dtype is u8, but the zero point is i8"),
        ([ONE], {"output_dtype": 1}, "f32 is not a quantized type"),
        ([ONE], {"precision": 6}, "precision must be a float"),
    ],
)
def test_errors(inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run("QuantizeLinear", [normal(2, 3), *inputs], opset=23, **options)


def test_a_power_of_two_scale_cannot_type_the_result():
    with pytest.raises(ox.NodeError, match="needs an output_dtype"):
        run("DequantizeLinear", [np.int8([1]), np.array(1, E8M0)], opset=24)
