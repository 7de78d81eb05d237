import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import onnxscope as ox
from tests.ops.operands import (
    ANY_TYPE,
    FLAGS,
    NUMBER_TYPES,
    RARE_TYPES,
    assert_gives,
    assert_refused,
    axes_of,
    ints,
)
from tests.support.models import floats, normal, parse
from tests.support.oracle import assert_agrees, assert_same, opsets, run, shapes, tensors


@given(shapes(), st.none() | tensors((1,), ANY_TYPE.filter(lambda t: t is not object)), opsets(9))
def test_constant_of_shape(shape, value, opset):
    value = None if value is None else numpy_helper.from_array(value)
    assert_agrees("ConstantOfShape", [ints(*shape)], opset=opset, value=value)


@pytest.mark.parametrize("dtype", RARE_TYPES)
def test_constant_of_a_computed_shape_in_every_type(dtype, device):
    model = parse("g (float[1] x) => (y) { s = Cast<to = 7>(x) y = ConstantOfShape(s) }", 25)
    value = numpy_helper.from_array(np.array([3]).astype(dtype))
    model.graph.node[1].attribute.append(helper.make_attribute("value", value))
    results = ox.Evaluator(model, device=device).run(None, {"x": floats(2)})
    assert_same(results, [np.array([3, 3]).astype(dtype)])


@pytest.mark.parametrize(
    "spelling",
    [
        {"value_float": 0.1},
        {"value_floats": [0.1]},
        {"value_int": 2**62 + 1},
        {"value_ints": [1, 2]},
        {"value_string": "é"},
        {"value_strings": ["a", ""]},
    ],
)
def test_constant(spelling):
    assert_agrees("Constant", [], **spelling)


@given(st.data(), NUMBER_TYPES, opsets(11))
def test_range(data, dtype, opset):
    scale = 10 if np.dtype(dtype).kind == "f" else 1  # Tenths put the limit on a rounding edge.
    numbers = st.integers(-30, 30)
    inputs = [dtype(data.draw(s) / scale) for s in (numbers, numbers, numbers.filter(bool))]
    assert_agrees("Range", inputs, opset=opset)


def test_range_is_exact_at_the_limits_of_its_type(device):
    assert_gives("Range", list(np.int16([-30_000, 30_001, 30_000])), [-30_000, 0, 30_000], device)
    assert_gives("Range", list(ints(2**62, 2**62 + 2, 1)), [2**62, 2**62 + 1], device)
    assert_gives("Range", list(floats(1, 0, 1)), [], device)


def test_range_counts_in_its_stash_type(device):
    inputs = list(np.float16([-2048, 4, 1]))
    (wide,) = run("Range", inputs, device, opset=27)
    (narrow,) = run("Range", inputs, device, opset=27, stash_type=TensorProto.FLOAT16)
    assert (wide[-3:].tolist(), narrow[-3:].tolist()) == ([1, 2, 3], [0, 2, 4])


@given(tensors(shapes(2, 2), NUMBER_TYPES), opsets(9), st.integers(-7, 7), st.none() | NUMBER_TYPES)
def test_eye_like(x, opset, k, dtype):
    code = dtype and helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    assert_agrees("EyeLike", [x], opset=opset, k=k, dtype=code)


@given(tensors(shapes(2), NUMBER_TYPES), opsets(14), st.none() | st.integers(-7, 7), FLAGS)
def test_trilu(x, opset, k, upper):
    assert_agrees("Trilu", [x, None if k is None else np.int64(k)], opset=opset, upper=upper)


def test_far_diagonals_and_empty_matrices(device):
    x = normal(2, 3)
    assert_gives("Trilu", [x, np.int64(-(2**63))], x, device)
    assert_gives("Trilu", [x, np.int64(2**63 - 1)], 0 * x, device)
    assert_gives("EyeLike", [x], 0 * x, device, k=2**63 - 1)
    assert_gives("EyeLike", [x], np.eye(2, 3, dtype=ml_dtypes.bfloat16), device, dtype=16, opset=22)
    for op_type in "Trilu", "EyeLike":
        assert_gives(op_type, [normal(0, 2)], normal(0, 2), device)


def test_the_zero_of_strings_is_empty():
    assert_gives("Trilu", [np.array([["a", "b"], ["c", "d"]], object)], [["a", "b"], ["", "d"]])


@given(
    st.data(),
    st.sampled_from(
        [("i8", "i8", "i8"), ("f4", "f4", "f4"), ("i8", "i8", "O"), ("i4", "f4", "i4")]
    ),
    opsets(11),
)
def test_one_hot(data, dtypes, opset):
    indices = data.draw(tensors(shapes(1, 3), dtypes[0], -6, 6))
    depth = data.draw(tensors(st.sampled_from([(), (1,)]), dtypes[1], 1, 5))
    inputs = [indices, depth, data.draw(tensors((2,), dtypes[2]))]
    if dtypes[0] == "f4":  # ONNX Runtime omits the cast of float indices that are not negative.
        inputs[0] = np.trunc(indices)
    assert_agrees("OneHot", inputs, opset=opset, axis=data.draw(axes_of(indices.ndim + 1)))


def test_one_hot_casts_its_indices_and_ignores_those_out_of_range(device):
    rest = [np.int64(2), floats(0, 1)]
    expected = floats([0, 1], [1, 0], [0, 1], [0, 0])
    assert_gives("OneHot", [floats(1.7, -0.5, -1.5, np.nan), *rest], expected, device)
    assert_gives("OneHot", [np.uint64(2**64 - 1), *rest], floats(0, 0), device)
    assert_gives("OneHot", [np.int64(-1), *rest], floats(0, 0), device, opset=9)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("Constant", [], {"value_int": 1, "value_float": 1.0}, "one value, not 2"),
        ("ConstantOfShape", [ints(2, -1)], {}, "negative size"),
        ("Range", list(ints(0, 1, 0)), {}, "delta is zero"),
        ("Range", list(floats(0, np.inf, 1)), {}, "no finite length"),
        ("Range", list(ints(0, 2**60, 1)), {}, "cannot be allocated"),
        ("EyeLike", [normal(2)], {}, "rank 1, not 2"),
        ("EyeLike", [normal(2, 2)], {"dtype": TensorProto.STRING}, "not a type of real numbers"),
        ("Trilu", [normal(2)], {}, "rank 1, not 2 or more"),
        ("OneHot", [ints(0), np.int64(0), ints(0, 1)], {}, "depth must be positive"),
        ("OneHot", [ints(0), np.int64(2), ints(0, 1, 2)], {}, r"values must have shape \(2,\)"),
    ],
)
def test_invalid_operands_are_refused(op_type, inputs, options, cause):
    assert_refused(op_type, inputs, cause, **options)
