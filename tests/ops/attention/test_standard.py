import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from tests.support.models import floats, normal, single
from tests.support.oracle import assert_same, opsets, run, tensors

Q, K, V = normal(2, 4, 3, 5), normal(2, 2, 4, 5, seed=1), normal(2, 2, 4, 6, seed=2)
SIZES = st.integers(1, 3)


def attention(*inputs, device="cpu", opset=25, **options):
    return run("Attention", inputs, device, opset=opset, **options)


def assert_agrees(inputs, **options):
    """Some of ONNX Runtime's masked scores are the lowest number; the specification has -inf."""
    dump = ort_dump(*single("Attention", inputs, **options)).values()
    expected = [np.where(x == np.finfo(x.dtype).min, -np.inf, x) for x in dump]
    assert_same(attention(*inputs, **options), expected)


@given(st.data(), opsets(23, 25), st.tuples(*[SIZES] * 7), st.booleans())
def test_against_ort(data, opset, shape, merged):
    batch, key_heads, group, queries, fresh, size, value_size = shape
    heads = key_heads * group
    dtype = data.draw(st.sampled_from([np.float32, np.float16]))
    cache = data.draw(st.sampled_from(["none", "past", "external"][: opset - 21]))
    past = data.draw(st.integers(0, 3)) if cache == "past" else 0

    def operand(heads, tokens, size, merged=merged):
        shape = (batch, tokens, heads * size) if merged else (batch, heads, tokens, size)
        return tensors(shape, dtype, -1, 1)

    leading = st.sampled_from([(), (1,), (heads,), (batch, 1), (1, heads), (batch, heads)])
    width = data.draw(st.integers(1, past + fresh)) if opset > 24 else past + fresh
    mask = tensors((*data.draw(leading), queries, width), st.sampled_from([bool, dtype]), -1, 1)
    inputs = [operand(heads, queries, size)]
    inputs += [operand(key_heads, fresh, n) for n in (size, value_size)] + [st.none() | mask]
    if cache == "past":
        inputs += [operand(key_heads, past, n, merged=False) for n in (size, value_size)]
    elif cache == "external":
        inputs += [st.none(), st.none(), tensors((batch,), np.int64, 0, width)]
    window = st.none() | st.integers(-1, 2) if opset > 24 else st.none()
    # ONNX Runtime lets a lone query with a past see every new key.
    may_be_causal = not (cache == "past" and queries == 1 < fresh)
    assert_agrees(
        data.draw(st.tuples(*inputs)),
        opset=opset,
        outputs=1 if cache == "external" else 4,
        q_num_heads=heads if merged else None,
        kv_num_heads=key_heads if merged else None,
        is_causal=data.draw(st.integers(0, int(may_be_causal))),
        scale=data.draw(st.sampled_from([None, 0.8])),
        softcap=data.draw(st.sampled_from([None, 0.5])),
        qk_matmul_output_mode=data.draw(st.integers(0, 3)),
        left_window_size=data.draw(window),
        right_window_size=data.draw(window),
    )


@pytest.mark.parametrize("mode", range(4))
def test_in_blocks_of_queries(mode, monkeypatch):
    monkeypatch.setattr("onnxscope.ops.attention.core._SCORE_BUDGET", 64)
    options = {"is_causal": 1, "softcap": 2.0, "qk_matmul_output_mode": mode}
    assert_agrees([Q, K, V, normal(3, 4)], opset=24, outputs=4, **options)


def test_one_column_is_broadcast_at_23_and_padded_later(device):
    column = np.ones((3, 1), bool)
    assert_same(attention(Q, K, V, column, device=device, opset=23), attention(Q, K, V))
    first_alone = attention(Q, K[:, :, :1], V[:, :, :1])
    assert_same(attention(Q, K, V, column, device=device, opset=24), first_alone)


def test_a_lone_causal_query_sees_the_past_and_one_new_key():
    past, new = ([x[:, :, part] for x in (K, V)] for part in (np.s_[:1], np.s_[1:]))
    expected = attention(Q[:, :, :1], K[:, :, :2], V[:, :, :2])
    assert_same(attention(Q[:, :, :1], *new, None, *past, is_causal=1), expected)


def test_an_integer_mask_is_added(device):
    mask = np.arange(4) - 2
    expected = attention(Q, K, V, mask.astype(np.float32))
    assert_same(attention(Q, K, V, mask, device=device), expected)


def test_a_query_that_sees_no_key_gives_zeros_even_from_nan(device):
    (y,) = attention(Q * np.nan, K, V, floats([0], [-np.inf], [0]), device=device, opset=23)
    assert np.isnan(y[:, :, ::2]).all()
    assert not y[:, :, 1].any()


def test_a_finite_mask_hides_nothing():
    (y,) = attention(Q, K, V, np.full((3, 4), np.finfo(np.float32).min))
    assert_same(y[:, ::2, 0], V.mean(axis=2))


def test_padded_keys_may_hold_nan(device):
    key = np.where(np.arange(4)[:, None] < 2, K, np.nan)
    (y,) = attention(Q, key, V, None, None, None, np.array([2, 2]), device=device)
    assert_same([y], attention(Q, K[:, :, :2], V[:, :, :2]))


@pytest.mark.parametrize("empty", [np.s_[:0], np.s_[:, :, :0]])
def test_empty(empty, device):
    query, key, value = Q[empty], K[empty], V[empty]
    (y,) = attention(query, key, value, device=device, is_causal=1)
    assert y.shape == (*query.shape[:3], 6)


def test_no_keys_give_zeros(device):
    (y,) = attention(Q, K[:, :, :0], V[:, :, :0], device=device, is_causal=1)
    assert_same(y, np.zeros((2, 4, 3, 6), np.float32))


def test_values_may_have_a_type_of_their_own(device):
    y, _, present = attention(Q, K, V.astype(np.float64), device=device, outputs=3)
    assert_same([y, present], [*attention(Q, K, V), V.astype(np.float64)])


def test_softmax_precision_rounds_the_scores_and_the_weights(device):
    key = floats(256, 257, 256).reshape(1, 1, 3, 1)  # These are equal in bfloat16.
    options = {"softmax_precision": TensorProto.BFLOAT16, "qk_matmul_output_mode": 3}
    *_, weights = attention(floats([[[1]]]), key, key, device=device, outputs=4, **options)
    assert weights.ravel().tolist() == [0.333984375] * 3


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ([Q[0], K[0], V[0]], {}, "need q_num_heads and kv_num_heads"),
        ([Q, K, V], {"q_num_heads": 2}, r"Q must have shape \(any, 2, any, any\)"),
        ([Q[:, :3], K, V], {}, "3 heads cannot share 2 heads evenly"),
        ([Q, K[:1], V[:1]], {}, "the key must have shape"),
        ([Q, K, V, normal(3, 2, 4, 3, 4)], {}, "does not broadcast"),
        ([Q, K, V, None, K], {}, "must be given together"),
        ([Q, K, V, None, K, V, np.array([1, 1])], {}, "cannot be combined"),
        ([Q, K, V, None, None, None, np.array([1, 5])], {}, "out of range for 4 keys"),
        ([Q, K, V], {"left_window_size": -2}, "must be -1 or more"),
        ([Q, K, V], {"qk_matmul_output_mode": 4}, "must be 0 to 3"),
        ([Q, K, V], {"softmax_precision": TensorProto.INT8}, "not a type that softmax takes"),
    ],
)
def test_invalid(inputs, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        attention(*inputs, **attributes)
