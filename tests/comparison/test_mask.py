import numpy as np
import pytest

import onnxscope as ox
from tests.support.comparing import culprits
from tests.support.models import normal, parse

MODEL = parse("g (float[] x, int64[2, 5] attention_mask) => (y) { y = Neg(x) }")
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])


@pytest.mark.parametrize(
    ("shape", "padded", "real"),
    [
        ((2, 5), (1, 3), (0, 3)),
        ((2, 5, 5), (1, 4, 0), (1, 0, 4)),
        ((2, 3, 5, 5), (1, 0, 4, 0), (1, 0, 0, 4)),
        ((2, 3, 5, 7), (1, 2, 3, 0), (1, 2, 2, 6)),
        ((10, 7), (9, 0), (7, 0)),
    ],
)
@pytest.mark.parametrize("mask", [MASK, MASK.astype(bool).tolist(), "attention_mask", {"y": MASK}])
def test_padding_is_left_out_and_nothing_else(shape, padded, real, mask):
    x = normal(*shape)
    trace, y = ox.record(MODEL, [x, MASK]), -x
    y[padded] = np.nan
    assert culprits(trace, {"y": y}) == ["y"]
    assert ox.compare(trace, {"y": y}, mask=mask).ok
    y[real] += 1
    (culprit,) = ox.compare(trace, {"y": y}, mask=mask).culprits
    assert culprit.worst_index == culprit.max_abs_index == real


def test_a_value_that_the_mask_does_not_describe_is_compared_whole():
    trace = ox.record(MODEL, [normal(2, 7), MASK])
    comparison = ox.compare(trace, {"y": trace["y"] + 9}, mask=MASK)
    assert comparison.culprits[0].share_off == 1
    assert "The mask fits the shape of no compared value" in str(comparison)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ("attn_mask", "not an input. Did you mean 'attention_mask'"),
        ({"z": MASK}, "'z', which the model lacks"),
        ({"y": MASK}, r"shape \(2, 5\) does not fit 'y'"),
        (MASK * -1e4, "1 or True where elements count"),
        (MASK * 0, "leaves out every element"),
    ],
)
def test_a_bad_mask(mask, cause):
    trace = ox.record(MODEL, [normal(3), MASK])
    with pytest.raises(ox.InputError, match=cause):
        ox.compare(trace, {"y": normal(3)}, mask=mask)


ATTENTION = """g (float[{0}, 6] x, int64[{0}] attention_mask) => (y)
    <int64[4] heads = {{2, 5, 6, 1}}, int64[4] wide = {{2, 5, 5, 5}}, int64[2] rows = {{10, 25}},
     int64[1] tokens = {{1}}, int64 first = {{0}}, int64[1] last = {{-1}}> {{
    narrow = Reshape(x, heads)
    some = Slice(narrow, zero, five, two)
    split = Expand(some, wide)
    q = Transpose<perm = [0, 2, 1, 3]>(split)
    k = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(q, k)
    by_letters = Einsum<equation = "bhqd,bhdk->bhqk">(q, k)
    p = Softmax(scores)
    mixed = MatMul(p, q)
    merged = Reshape(split, rows)
    turned = Transpose<perm = [1, 0, 2, 3]>(split)
    pooled = ReduceMean<keepdims = 0>(split, tokens)
    summed = ReduceSum<keepdims = 0>(k, tokens)
    y = Gather<axis = 1>(split, first)
    zero = Constant<value_ints = [0]>() two = Constant<value_ints = [2]>()
    five = Constant<value_ints = [5]>() }}"""
SEQUENCE_AXES = {
    "split": [1],
    "q": [2],
    "k": [3],
    "scores": [2, 3],
    "by_letters": [2, 3],
    "p": [2, 3],
    "mixed": [2],
    "pooled": [],
    "summed": [2],
    "y": [],
}


@pytest.mark.parametrize("declared", ["2, 5", "batch, length"])
@pytest.mark.parametrize("device", ["cpu", "ort"])
def test_only_the_sequence_is_masked_where_heads_and_features_are_as_long(declared, device):
    trace = ox.record(parse(ATTENTION.format(declared)), [normal(2, 5, 6), MASK], device=device)

    def is_hidden(name, *index):
        wrong = trace[name].copy()
        wrong[index] += 9
        return not culprits(trace, {name: wrong}, mask="attention_mask")

    for name, axes in SEQUENCE_AXES.items():
        rank = trace[name].ndim
        padded = [[1, *(4 * (a == axis) for a in range(1, rank))] for axis in range(rank)]
        assert [axis for axis in range(rank) if is_hidden(name, *padded[axis])] == axes, name
    assert [is_hidden("merged", row, 4) for row in (4, 7, 8)] == [False, False, True]
    assert [is_hidden("turned", 4, row, 0, 0) for row in (0, 1)] == [False, True]


def test_the_sequence_is_followed_through_functions_and_branches():
    model = parse(
        """g (float[2, 5, 5] x, bool c) => (y) { t = local.F(x) y = If(c) <
            then_branch = a () => (p) { p = Neg(t) }, else_branch = b () => (q) { q = Abs(t) }> }
        <domain: "local", opset_import: ["": 20]> F (v) => (w) {
            w = Transpose<perm = [0, 2, 1]>(v) }""",
        domains=', "local": 1',
    )
    trace = ox.record(model, [normal(2, 5, 5), True])
    for index, expected in (((1, 0, 4), []), ((1, 4, 0), ["y"])):
        wrong = trace["y"].copy()
        wrong[index] += 9
        assert culprits(trace, {"y": wrong}, mask=MASK) == expected


@pytest.mark.parametrize("declared", [("2, 3, 4, 5", "2, 5"), ("B, 5, past, 5", "B, total")])
def test_an_input_that_only_happens_to_have_the_length_is_compared_whole(declared):
    model = parse("g (float[{}] cache, int64[{}] m) => (y) {{ y = Neg(cache) }}".format(*declared))
    trace = ox.record(model, [normal(2, int(declared[0][3]), 4, 5), MASK])
    wrong = trace["y"].copy()
    wrong[1, -1, 0, 4] += 9
    assert culprits(trace, {"y": wrong}, mask="m") == ["y"]


def test_a_token_mask_leaves_the_features_alone():
    model = parse("g (float[1, 2, 64, 64] q, int64[1, 64] attention_mask) => (y) { y = Relu(q) }")
    trace = ox.record(model, [normal(1, 2, 64, 64), (np.arange(64) < 10).astype(np.int64)[None]])
    wrong = trace["y"].copy()
    wrong[:, :, 10:] += 5
    assert ox.compare(trace, {"y": wrong}, mask="attention_mask").ok
    wrong[..., 32:] += 5
    assert not ox.compare(trace, {"y": wrong}, mask="attention_mask").ok
