"""Arithmetic, comparison and logic, with the broadcasting of every opset."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import onnxscope as ox
from onnxscope.values import BFLOAT16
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
NUMBERS = (*FLOATS, *INTEGERS)
SIGNED = (*FLOATS, *INTEGERS[:4])

# The first opset that admits all the dtypes, and those.
UNARY = {
    **dict.fromkeys(("Ceil", "Exp", "Floor", "Log", "Reciprocal", "Sqrt", "Tanh"), (7, FLOATS)),
    **dict.fromkeys(("Acos", "Asin", "Atan", "Cos", "Sin", "Tan"), (7, FLOATS)),
    **dict.fromkeys(("Acosh", "Asinh", "Atanh", "Cosh", "IsNaN", "Sinh"), (9, FLOATS)),
    "Abs": (7, NUMBERS),
    "BitwiseNot": (18, INTEGERS),
    "Neg": (7, SIGNED),
    "Not": (7, (bool,)),
    "Round": (11, FLOATS),
    "Sign": (9, NUMBERS),
}
BINARY = {
    **dict.fromkeys(("Add", "Div", "Mul", "Sub"), (14, NUMBERS)),
    **dict.fromkeys(("And", "Or", "Xor"), (7, (bool,))),
    **dict.fromkeys(("BitwiseAnd", "BitwiseOr", "BitwiseXor"), (18, INTEGERS)),
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), (12, NUMBERS)),
    "Equal": (19, (*NUMBERS, bool, object)),
}
VARIADIC = {"Max": (12, NUMBERS), "Mean": (8, FLOATS), "Min": (12, NUMBERS), "Sum": (8, FLOATS)}


@st.composite
def operands(draw, *dtypes, low=-100, high=100):
    drawn = draw(mutually_broadcastable_shapes(num_shapes=len(dtypes), min_side=0, max_side=3))
    pairs = zip(drawn.input_shapes, dtypes, strict=True)
    return [draw(tensors(shape, dtype, low, high)) for shape, dtype in pairs]


@st.composite
def nodes(draw, table):
    op_type = draw(st.sampled_from(sorted(table)))
    first, dtypes = table[op_type]
    return op_type, draw(opsets(first)), draw(st.sampled_from(dtypes))


def nonzero(x):
    return np.where(x == 0, 3, x).astype(x.dtype)


@given(nodes(UNARY), st.data())
def test_unary(node, data):
    op_type, opset, dtype = node
    assert_agrees(op_type, [data.draw(tensors(shapes(), dtype))], opset=opset)


@given(nodes(BINARY), st.data())
def test_binary(node, data):
    op_type, opset, dtype = node
    a, b = data.draw(operands(dtype, dtype))
    assert_agrees(op_type, [a, nonzero(b) if op_type == "Div" else b], opset=opset)


@given(nodes(VARIADIC), st.integers(1, 4), st.data())
def test_variadic(node, count, data):
    op_type, opset, dtype = node
    assert_agrees(op_type, data.draw(operands(*[dtype] * count, low=0)), opset=opset)


@given(st.sampled_from(NUMBERS), st.booleans(), opsets(10), st.data())
def test_mod(dtype, fmod, opset, data):
    a, b = data.draw(operands(dtype, dtype))
    assert_agrees("Mod", [a, nonzero(b)], opset=opset, fmod=int(fmod or dtype in FLOATS))


@given(st.sampled_from(INTEGERS[4:]), st.sampled_from(["LEFT", "RIGHT"]), opsets(11), st.data())
def test_bit_shift(dtype, direction, opset, data):
    x, amount = data.draw(operands(dtype, dtype))
    assert_agrees("BitShift", [x, amount % (8 * x.itemsize)], opset=opset, direction=direction)


@given(
    st.lists(st.sampled_from([*FLOATS[1:], np.int32, np.int64]), min_size=2, max_size=2), st.data()
)
def test_pow(dtypes, data):
    base, exponent = data.draw(operands(*dtypes, low=-4, high=4))
    if base.dtype.kind == "i":  # NaN and infinity have no integer to become.
        base = nonzero(abs(base) if exponent.dtype.kind == "f" else base)
    assert_agrees("Pow", [base, exponent], opset=data.draw(opsets(12)))


@given(st.sampled_from((*NUMBERS, object)), opsets(9), st.data())
def test_where(dtype, opset, data):
    assert_agrees("Where", data.draw(operands(bool, dtype, dtype)), opset=opset)


@given(st.sampled_from(NUMBERS), opsets(12), st.data())
def test_clip(dtype, opset, data):
    bounds = [data.draw(st.none() | tensors((), dtype)) for _ in range(2)]
    assert_agrees("Clip", [data.draw(tensors(shapes(), dtype)), *bounds], opset=opset)


@pytest.mark.parametrize(("opset", "dtype"), [(9, np.float32), *((13, d) for d in FLOATS)])
def test_clip_without_a_bound_still_clips_infinity(opset, dtype, device):
    assert_agrees("Clip", [np.array([-INF, NAN, 1, INF], dtype)], device, opset=opset)


@pytest.mark.parametrize("dtype", [BFLOAT16, np.complex64, np.complex128, bool, np.uint64])
def test_where_moves_any_type(dtype, device):
    x, y = np.array([1, 0], dtype), np.array(1, dtype)
    (result,) = run("Where", [np.array([[True], [False]]), x, y], device)
    assert_same(result, np.array([[1, 0], [1, 1]], dtype))


@pytest.mark.parametrize(
    ("shape", "axis", "aligned"),
    [
        ((), None, ()),
        ((1, 1), 3, ()),
        ((3,), None, (3,)),
        ((3,), 1, (3, 1, 1)),
        ((3, 3), -3, (3, 3, 1)),
        ((2,), 0, (2, 1, 1, 1)),
        ((2, 1), 0, (2, 1, 1, 1)),
    ],
)
def test_broadcasting_by_attributes(shape, axis, aligned, device):
    a, b = normal(2, 3, 3, 3), normal(math.prod(shape), seed=1)
    (result,) = run("Sub", [a, b.reshape(shape)], device, opset=6, broadcast=1, axis=axis)
    assert_same(result, a - b.reshape(aligned))


@pytest.mark.parametrize(
    ("op_type", "dtype", "expected"),
    [
        ("Add", float, [[1, 2], [2, 3]]),
        ("Mul", float, [[0, 1], [0, 2]]),
        ("Div", float, [[0, 1], [0, 0.5]]),
        ("Pow", float, [[0, 1], [0, 1]]),
        ("Equal", int, [[0, 1], [0, 0]]),
        ("Greater", float, [[0, 0], [0, 0]]),
        ("Less", float, [[1, 0], [1, 1]]),
        ("And", bool, [[0, 1], [0, 1]]),
        ("Or", bool, [[1, 1], [1, 1]]),
        ("Xor", bool, [[1, 0], [1, 0]]),
    ],
)
def test_binary_operators_of_opset_1(op_type, dtype, expected):
    inputs = [np.array([[0, 1], [0, 1]], dtype), np.array([1, 2], dtype)]
    assert run(op_type, inputs, opset=1, broadcast=1, axis=0)[0].tolist() == expected


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "expected"),
    [
        ("Div", np.int64([[-(2**62) - 3], [2]]), {}, [-(2**61) - 1]),
        ("Div", np.uint64([[2**64 - 1], [7]]), {}, [(2**64 - 1) // 7]),
        ("Mod", np.int64([[2**62 + 1, -(2**62) - 1], [2, 2]]), {"fmod": 1}, [1, -1]),
        ("Mod", np.int8([[-128, 127], [127, -128]]), {"fmod": 1}, [-1, 127]),
        ("Mod", np.float32([[1e10, -5, 5], [3, INF, -2]]), {"opset": 28}, [1, INF, -1]),
        ("Pow", np.int64([[3, -1, -1, 2], [39, -3, -2, -1]]), {}, [3**39, -1, 1, 0]),
        ("Pow", [np.int32(-2), np.uint64(3)], {}, -8),
        ("BitShift", np.uint64([[2**63, 1], [64, 0]]), {"direction": "RIGHT"}, [0, 1]),
        ("BitShift", np.int8([-1, 7]), {"direction": "LEFT", "opset": 28}, -128),
        ("Clip", [np.uint64([2**64 - 1, 0]), np.uint64(2**53 + 1)], {}, [2**64 - 1, 2**53 + 1]),
        ("Clip", [np.array(3, BFLOAT16), None, np.array([2], BFLOAT16)], {}, 2),
        ("Clip", [np.float64([1e300, -1])], {"opset": 1, "min": 0.5}, [1e300, 0.5]),
        ("Clip", [np.float64([1e300])], {"opset": 6}, [float(np.finfo(np.float32).max)]),
        ("Mean", [np.float16([6e4])] * 2, {"opset": 6}, [6e4]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_exact_results(op_type, inputs, options, expected, device):
    assert run(op_type, list(inputs), device, **options)[0].tolist() == expected


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("Add", [normal(2, 3), normal(3)], {"opset": 6}, r"not broadcast.*\(2, 3\) and \(3,\)"),
        ("Sum", [normal(2, 3), normal(3)], {"opset": 7}, "not broadcast"),
        ("Add", [normal(3), normal(2, 3)], {"opset": 6, "broadcast": 1}, "does not broadcast"),
        ("Add", [normal(3), normal(3)], {"opset": 6, "broadcast": 1, "axis": 1}, "from axis 1"),
        ("Mod", [np.int32(1), np.int32(0)], {}, "division by zero"),
        ("Mod", [floats(1), floats(2)], {}, "floats need fmod=1 before opset 28"),
        ("Mod", [floats(1), floats(2)], {"fmod": 2}, "fmod must be 0 or 1"),
        ("Pow", [np.int32(0), np.int32(-1)], {}, "zero to a negative power"),
        ("BitShift", [np.uint8(1), np.uint8(1)], {"direction": "left"}, "LEFT or RIGHT"),
        ("Clip", [normal(2), normal(2)], {}, "min must be a scalar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors(op_type, inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, **options)
