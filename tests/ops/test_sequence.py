import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import onnxscope as ox
from tests.ops.operands import ANY_TYPE, FLAGS, axes_of
from tests.support.models import floats, parse, single
from tests.support.oracle import (
    assert_agrees,
    assert_model_agrees,
    assert_same,
    run,
    shapes,
    tensors,
)


def model_of(body, opset=20):
    return parse(f"g (float[2] a, float[N] b, int64 i) => (y) {{ {body} }}", opset)


def feeds_at(position):
    return {"a": floats(1, 2), "b": floats(3, 4, 5), "i": np.array(position, np.int64)}


@pytest.mark.parametrize("position", range(-3, 3))
def test_editing_leaves_the_original_alone(position, device):
    body = """
        c = Neg(a)
        s = SequenceConstruct(a, b, c)
        item = SequenceAt(s, i)
        fewer = SequenceErase(s, i)
        front = SequenceErase(s)
        more = SequenceInsert(s, c, i)
        n = SequenceLength(s)
        appended = SequenceInsert(s, c, n)
        y = ConcatFromSequence<axis = 0>(more)
    """
    assert_model_agrees(model_of(body), feeds_at(position), device)


def test_an_empty_sequence_grows(device):
    body = "s = SequenceEmpty() n = SequenceLength(s) y = SequenceInsert(s, a)"
    assert_model_agrees(model_of(body), feeds_at(0), device)


@given(st.data(), tensors(shapes(1, min_size=1), st.sampled_from(["f4", "i8", "O"])), FLAGS)
def test_split_to_sequence(data, x, keepdims):
    axis = data.draw(axes_of(x.ndim))
    cuts = data.draw(st.lists(st.integers(0, x.shape[axis]), max_size=3))
    sizes = np.diff([0, *sorted(cuts), x.shape[axis]])
    split = data.draw(st.sampled_from([None, sizes, np.int32(data.draw(st.integers(1, 6)))]))
    # ONNX Runtime heeds `keepdims` beside any scalar split.
    keepdims |= isinstance(split, np.int32) and bool(split > 1)
    assert_agrees("SplitToSequence", [x, split], axis=axis, keepdims=keepdims)


def test_keepdims_is_ignored_beside_a_split():
    (parts,) = run("SplitToSequence", [floats(1, 2), np.array([1, 1])], keepdims=0)
    assert_same(parts, [floats(1), floats(2)])
    (parts,) = run("SplitToSequence", [floats(1, 2, 3), np.int64(2)], keepdims=0)
    assert_same(parts, [floats(1, 2), floats(3)])


def test_unbind_as_pytorch_exports_it_drops_the_axis():
    assert_agrees("SplitToSequence", [floats([1, 2], [3, 4]), np.int64(1)], keepdims=0)


@given(st.data(), tensors(shapes(1, 3), ANY_TYPE), FLAGS)
def test_concat_from_sequence(data, x, new_axis):
    model, feeds = single("SequenceConstruct", [x, data.draw(tensors(x.shape, x.dtype))])
    axis = data.draw(axes_of(x.ndim + new_axis))
    join = helper.make_node("ConcatFromSequence", ["y0"], ["z"], axis=axis, new_axis=new_axis)
    model.graph.node.append(join)
    model.graph.output[0].name = "z"
    assert_model_agrees(model, feeds)


@pytest.mark.parametrize(
    ("source", "expected"),
    [("o = Optional(a)", True), ("o = Optional<type = float[2]>()", False)],
)
@pytest.mark.parametrize("opset", [16, 18, 28])
def test_an_optional_passes_through_identity(source, expected, opset, device):
    model = model_of(f"{source} p = Identity(o) y = OptionalHasElement(p)", opset)
    assert_same(ox.Evaluator(model, device=device).run(None, feeds_at(0)), [np.array(expected)])


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("y = SequenceAt(s, i)", "position -3 is out of range for a sequence of length 2"),
        ("y = SequenceInsert(s, a, i)", "position -3 is out of range"),
        ("y = SequenceInsert(s, i)", "a sequence of f32 cannot take a tensor of i64"),
        ("e = SequenceEmpty() y = SequenceErase(e)", "sequence of length 0"),
        ("e = SequenceEmpty() y = ConcatFromSequence<axis = 0>(e)", "the sequence is empty"),
        ("y = ConcatFromSequence<axis = 0, new_axis = 1>(s)", "do not stack"),
        ("y = SplitToSequence(a, i)", "split must be positive"),
        ("o = Optional<type = float[2]>() y = OptionalGetElement(o)", "the optional is empty"),
    ],
)
def test_invalid_operands_are_refused(last, cause):
    evaluator = ox.Evaluator(model_of(f"s = SequenceConstruct(a, b) {last}"))
    with pytest.raises(ox.NodeError, match=cause):
        evaluator.run(None, feeds_at(-3))
