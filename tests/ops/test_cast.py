"""Cast, CastLike and BitCast."""

import itertools
import math

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import onnxscope as ox
from onnxscope.ops.cast import E8M0, element_type
from onnxscope.values import BFLOAT16, is_float, limits_of
from tests.support.models import floats, parse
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
EXACT = (0, 0)
PLAIN = st.sampled_from((*FLOATS, *INTEGERS, bool, object))
ALL = [element_type(code, "to") for code in TensorProto.DataType.values() if code]
REAL = [dtype for dtype in ALL if dtype.kind != "c"]
NARROW = [dtype for dtype in REAL if is_float(dtype) and dtype.itemsize <= 2 and dtype != E8M0]
FLOAT8 = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
# What Cast's table makes of these ranges with saturate=0. ONNX Runtime gives 448 and NaN.
OVERFLOWS = {"FLOAT8E4M3FN": (480, 496, NAN), "FLOAT8E5M2": (61440, 65536, INF)}


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def cast(x, dtype, device="cpu", opset=28, **attributes):
    return run("Cast", [x], device, opset=opset, to=code(dtype), **attributes)[0]


def assert_round_trip_agrees(x, name, attributes):
    """ONNX Runtime cannot hand the narrow types to Python, so they are cast back."""
    to = TensorProto.DataType.Value(name)
    text = f"""trip (float[N] x) => (float[N] y) {{
        narrow = Cast<to = {to} {attributes}>(x)
        y = Cast<to = 1>(narrow)
    }}"""
    model = parse(text, opset=25)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert_same(ox.Evaluator(model).run(None, {"x": x}), session.run(None, {"x": x}), EXACT)


@given(PLAIN, PLAIN, opsets(9), st.data())
def test_between_plain_types(source, target, opset, data):
    low = 0 if np.dtype(target).kind == "u" else -100  # Out of range, a float is undefined.
    x = data.draw(tensors(shapes(), np.int8 if source is object else source, low, 100))
    x = x.astype(str).astype(object) if source is object else x
    assert_agrees("Cast", [x], opset=opset, to=code(target), tolerance=EXACT)
    assert_agrees("CastLike", [x, np.zeros(0, target)], opset=max(opset, 15), tolerance=EXACT)


@given(
    st.lists(st.integers(-(2**63), 2**63 - 1)), st.sampled_from((*INTEGERS, *FLOATS[1:], object))
)
def test_large_integers_wrap_or_round(values, target):
    assert_agrees("Cast", [np.int64(values)], to=code(target), tolerance=EXACT)


@given(st.lists(st.floats(width=32, allow_subnormal=False)), st.sampled_from(FLOATS[1:]))
def test_floats_and_strings(values, dtype):
    assert_agrees("Cast", [np.array(values, dtype)], to=TensorProto.STRING)
    texts = np.array([repr(value) for value in values], object)
    assert_agrees("Cast", [texts], to=code(dtype), tolerance=EXACT)


@pytest.mark.parametrize(
    ("name", "saturate"), [("BFLOAT16", 1), *itertools.product(FLOAT8, [0, 1])]
)
def test_every_half_to_a_narrow_float(name, saturate):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    if not saturate and name in OVERFLOWS:
        low, high, _ = OVERFLOWS[name]
        x = x[~((low <= abs(x)) & (abs(x) < high))]
    assert_round_trip_agrees(x, name, f", saturate = {saturate}")


@pytest.mark.parametrize("name", OVERFLOWS)
def test_overflow_without_saturation(name):
    low, high, expected = OVERFLOWS[name]
    dtype = element_type(name, "to")
    result = cast(floats(low, high - 1), dtype, saturate=0)
    assert_same(result, np.full(2, expected, dtype))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_every_bfloat16_to_a_power_of_two(mode, saturate):
    x = np.arange(1 << 15, dtype=np.uint16).view(BFLOAT16).astype(np.float32)
    assert_round_trip_agrees(x, "FLOAT8E8M0", f', saturate = {saturate}, round_mode = "{mode}"')


@pytest.mark.parametrize("shape", [(), (0,), (2, 1)])
def test_every_pair_of_types(shape):
    def ones(dtype):
        return np.full(shape, "1" if dtype.kind == "O" else 1, dtype)

    for source, target in itertools.product(REAL, REAL):
        assert_same(cast(ones(source), target), ones(target), name=f"{source} to {target}")


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_float64_is_rounded_once(dtype, device):
    """Just off a tie, by less than a float32 can tell."""
    codes = np.arange(1 << (limits_of(dtype).bits - 1), dtype=f"u{dtype.itemsize}")
    values = codes[codes <= limits_of(dtype).max.view(codes.dtype)].view(dtype).astype(np.float64)
    values = values[values > 1e-37]  # A GPU flushes the subnormals of float32.
    for sign in (1, -1):
        below, above = sign * values[:-1], sign * values[1:]
        tie = (below + above) / 2
        assert cast(np.nextafter(tie, below), dtype, device).tolist() == below.tolist()
        assert cast(np.nextafter(tie, above), dtype, device).tolist() == above.tolist()


@pytest.mark.parametrize(
    ("x", "dtype", "expected"),
    [
        (np.int64(2**60 + 2**52 + 1), BFLOAT16, 2**60 + 2**53),
        (np.int64(-(2**60) - 2**52 - 1), BFLOAT16, -(2**60) - 2**53),
        (np.int64(-(2**60) - 3 * 2**52 + 1), BFLOAT16, -(2**60) - 2**53),
        (np.uint64(2**63 + 2**55 + 1), BFLOAT16, 2**63 + 2**56),
        (np.int32(2**30 + 2**22 + 1), BFLOAT16, 2**30 + 2**23),
        (np.int64(2**60 + 2**36 + 1), np.float32, 2**60 + 2**37),
        (np.int64(2**60 + 1), E8M0, 2**61),
        (np.float64(1e300), BFLOAT16, INF),
        (np.float64(1e300), ml_dtypes.float8_e4m3fn, 448),
        (np.int32(70000), np.float16, INF),
        (floats(NAN, INF, -INF), ml_dtypes.float4_e2m1fn, [6, 6, -6]),
        (floats(25, -1e9), ml_dtypes.float6_e3m2fn, [24, -28]),
        (floats(0.5, 1.5, 2.5, -2.7), ml_dtypes.int4, [0, 2, 2, -3]),
        (np.int64([9, -9, 2**40 + 1]), ml_dtypes.int4, [-7, 7, 1]),
        (np.array([-1, 7], ml_dtypes.int4), ml_dtypes.uint2, [3, 3]),
        (np.array([-1, 7], ml_dtypes.int4), np.uint16, [65535, 7]),
        (floats(-1, 255.9, 256, NAN), np.uint8, [0, 255, 255, 0]),
        (np.float64([2**31 - 1, 2**31, -INF]), np.int32, [2**31 - 1, 2**31 - 1, -(2**31)]),
        (np.array([0, -0.0, NAN, 0.1], BFLOAT16), bool, [False, False, True, True]),
        (np.array(["100.5", "-1.9", "1E3", " 7 "], object), np.int32, [100, -1, 1000, 7]),
        (np.array([str(2**64 - 1)], object), np.uint64, [2**64 - 1]),
        (np.array(["+INF", "-inf", ".5"], object), BFLOAT16, [INF, -INF, 0.5]),
        (np.array(["0", "0.0", "0.5"], object), bool, [False, False, True]),
    ],
)
def test_values(x, dtype, expected, device):
    # Many copies, since small integer tensors never leave the host.
    result = cast(np.broadcast_to(x, (65, *x.shape)), dtype, device)
    assert result.dtype == dtype
    assert result[:1].tolist() == [expected]


@pytest.mark.parametrize(("opset", "expected"), [(23, NAN), (24, 240)])
def test_infinity_saturates_in_a_fnuz_type_from_opset_24(opset, expected):
    like = np.zeros(1, ml_dtypes.float8_e4m3fnuz)
    expected = np.array([expected, 240], like.dtype)
    assert_same(cast(floats(INF, 1e9), like.dtype, opset=opset), expected)
    assert_same(run("CastLike", [floats(INF, 1e9), like], opset=opset)[0], expected)


def test_opset_1_names_the_type(device):
    assert_same(run("Cast", [floats(2.5)], device, opset=1, to="INT32")[0], np.int32([2]))


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.array(1, BFLOAT16), np.array(0x3F80, np.uint16)),
        (np.complex64([1j]), np.uint64([0x3F800000 << 32])),
        (floats(1, 0, -2, 0)[::2], np.uint32([0x3F800000, 0xC0000000])),
        (np.uint8([0x38]), np.array([1], ml_dtypes.float8_e4m3fn)),
        (np.array([-1, 7], ml_dtypes.int4), np.array([-6, 6], ml_dtypes.float4_e2m1fn)),
        (np.array(-2, ml_dtypes.int2), np.array(2, ml_dtypes.uint2)),
    ],
)
def test_bit_cast(x, expected, device):
    assert_same(run("BitCast", [x], device, opset=26, to=code(expected.dtype))[0], expected)


@pytest.mark.parametrize(
    ("op_type", "x", "attributes", "cause"),
    [
        ("Cast", np.array(["3abc"], object), {"to": 1}, "'3abc' is not a number"),
        ("Cast", np.array(["1_0"], object), {"to": 7}, "'1_0' is not a number"),
        ("Cast", np.array(["NaN"], object), {"to": 7}, "'NaN' does not fit in an integer"),
        ("Cast", np.array(["1e20"], object), {"to": 7}, "'1e20' does not fit in an integer"),
        ("Cast", floats(1), {"to": 99}, "99 is not an element type"),
        ("Cast", floats(1), {"to": 14}, "complex"),
        ("Cast", floats(1), {"to": 24, "round_mode": "even"}, "round_mode must be"),
        ("BitCast", floats(1), {"to": 7}, "f32 has 32 bits, but i64 has 64"),
        ("BitCast", np.uint8([1]), {"to": 21}, "u8 has 8 bits, but u4 has 4"),
        ("BitCast", np.int64([1]), {"to": 8}, "cannot be read as strings"),
    ],
)
def test_errors(op_type, x, attributes, cause):
    with pytest.raises((ox.NodeError, ox.ModelError), match=cause):
        run(op_type, [x], opset=26, **attributes)
