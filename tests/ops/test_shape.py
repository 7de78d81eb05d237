import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.ops.operands import (
    ANY_TYPE,
    FLAGS,
    RARE_TYPES,
    assert_gives,
    assert_refused,
    axes_of,
    axis_lists,
    ints,
)
from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees, opsets, shapes, tensors


@given(st.data(), tensors(shapes(), ANY_TYPE), opsets(14), FLAGS)
def test_reshape(data, x, opset, allowzero):
    shape = list(data.draw(st.permutations([*x.shape, 1])))
    if not allowzero:
        shape = [0 if x.shape[i : i + 1] == (n,) else n for i, n in enumerate(shape)]
        assume(x.size or shape[: x.ndim] == [0] * x.ndim)
    if x.size and data.draw(FLAGS):
        shape[data.draw(axes_of(len(shape)))] = -1
    assert_agrees("Reshape", [x, ints(*shape)], opset=opset, allowzero=allowzero)


@given(st.data(), tensors(shapes(1), ANY_TYPE), opsets(11))
def test_flatten_and_transpose(data, x, opset):
    assert_agrees("Flatten", [x], opset=opset, axis=data.draw(st.integers(-x.ndim, x.ndim)))
    perm = data.draw(st.none() | st.permutations(range(x.ndim)))
    assert_agrees("Transpose", [x], opset=opset, perm=perm)


@given(tensors(shapes(), ANY_TYPE), opsets(15), *[st.none() | st.integers(-6, 6)] * 2)
def test_shape_and_size(x, opset, start, end):
    assert_agrees("Shape", [x], opset=opset, start=start, end=end)
    assert_agrees("Size", [x], opset=opset)


@given(st.data(), tensors(shapes(), ANY_TYPE), opsets(11), st.integers(1, 3))
def test_unsqueeze_and_squeeze(data, x, opset, added):
    axes = data.draw(axis_lists(x.ndim + added, added))[:added]
    numbers, attributes = ([ints(*axes)], {}) if opset >= 13 else ([], {"axes": axes})
    expanded = np.expand_dims(x, axes)
    assert_agrees("Unsqueeze", [x, *numbers], opset=opset, **attributes)
    assert_agrees("Squeeze", [expanded, *numbers], opset=opset, **attributes)
    assert_agrees("Squeeze", [expanded], opset=opset)


@given(st.data(), tensors(shapes(min_size=1), ANY_TYPE), opsets(8), shapes(0, 1, 1))
def test_expand(data, x, opset, leading):
    shape = [data.draw(st.integers(1, 3) if n == 1 else st.sampled_from([1, n])) for n in x.shape]
    shape = [*leading, *shape][data.draw(st.integers(0, 2)) :]
    assert_agrees("Expand", [x, ints(*shape)], opset=opset)


def test_reshape_took_an_attribute_in_opset_1():
    assert_gives("Reshape", [floats([1, 2])], [[[1], [2]]], opset=1, shape=[0, -1, 1])


@pytest.mark.parametrize("dtype", RARE_TYPES)
def test_every_type_keeps_its_values(dtype, device):
    x = np.array([[1, 2, 3]]).astype(dtype)
    assert_gives("Transpose", [x], [[1], [2], [3]], device, opset=25)
    assert_gives("Reshape", [x, ints(-1)], [1, 2, 3], device, opset=25)
    assert_gives("Squeeze", [x], [1, 2, 3], device, opset=25)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("Reshape", [normal(4), ints(3)], {}, r"\[3\] is not a valid shape"),
        ("Reshape", [normal(4), ints(-1, -1)], {}, "not a valid shape"),
        ("Reshape", [normal(4), ints(-1, -1, -1)], {}, "not a valid shape"),
        ("Reshape", [normal(0), ints(0, 0)], {}, "not a valid shape"),
        ("Reshape", [normal(0, 3), ints(0, -1)], {"allowzero": 1}, "not a valid shape"),
        ("Squeeze", [normal(1, 2), ints(-1)], {}, "axis 1 has size 2, not 1"),
        ("Unsqueeze", [normal(2), ints(0, -3)], {}, "name an axis twice"),
        ("Transpose", [normal(1, 2)], {"perm": [-1, 0]}, "not a permutation of 2 axes"),
        ("Flatten", [normal(2)], {"axis": 2}, "axis 2 is out of range"),
    ],
)
def test_invalid_operands_are_refused(op_type, inputs, options, cause):
    assert_refused(op_type, inputs, cause, **options)
