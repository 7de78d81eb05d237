import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

import onnxscope as ox
from tests.ops.microsoft.support import FLAGS, assert_agrees, maybe, run, sizes
from tests.support.models import normal, single
from tests.support.oracle import assert_model_agrees, assert_same, tensors

SCALES = maybe(st.sampled_from([0.0, 0.3]))
# -10000 would round a fully masked query's scores to 0.001, so the default has its own test.
PENALTIES = st.sampled_from([-3.0, float(np.finfo(np.float32).min)])
X, WEIGHTS, BIAS = normal(2, 3, 4), normal(4, 24, seed=1) / 2, normal(24, seed=2)


def small(*shape):
    return tensors(shape, low=-1, high=1)


def masks(batch, queries, keys, lengths):
    raw = tensors(st.sampled_from([(batch, keys), (batch, queries, keys)]), np.int32, 0, 2)
    return maybe(raw | tensors(st.sampled_from([(n,) for n in lengths]), np.int32, 0, keys))


def biases(batch, heads, queries, keys):
    shapes = [(b, h, queries, keys) for b in (1, batch) for h in (1, heads)]
    return maybe(tensors(st.sampled_from(shapes)))


@given(st.data(), sizes(5), maybe(st.integers(0, 3)), FLAGS, SCALES, PENALTIES)
def test_attention(data, shape, past, unidirectional, scale, penalty):
    batch, heads, tokens, size, value_size = shape
    widths = [heads * size] * 2 + [heads * (value_size if past is None else size)]
    keys = tokens + (past or 0)
    inputs = st.tuples(
        small(batch, tokens, 5),
        small(5, sum(widths)),
        small(sum(widths)),
        masks(batch, tokens, keys, [batch, 2 * batch, 3 * batch + 2]),
        st.none() if past is None else small(2, batch, heads, past, size),
        biases(batch, heads, tokens, keys) if past is None else st.none(),  # It refuses both.
    )
    assert_agrees(
        "Attention",
        data.draw(inputs),
        outputs=1 if past is None else 2,
        num_heads=heads,
        qkv_hidden_sizes=widths if past is None else None,
        unidirectional=unidirectional,
        scale=scale,
        mask_filter_value=penalty,
    )


@given(st.data(), sizes(6), st.sampled_from(["plain", "past", "cached"]), FLAGS, SCALES, PENALTIES)
def test_multi_head_attention(data, shape, kind, unidirectional, scale, penalty):
    batch, heads, queries, fresh, size, value_size = shape
    if kind != "plain":
        value_size = size
    past = data.draw(st.integers(0, 3)) if kind == "past" else 0
    keys = past + fresh
    pair = [small(batch, fresh, heads * size), small(batch, fresh, heads * value_size)]
    inputs = st.tuples(
        small(batch, queries, heads * size),
        *([small(batch, heads, fresh, size)] * 2 if kind == "cached" else pair),
        maybe(small(heads * (2 * size + value_size))),
        masks(batch, queries, keys, [batch, 3 * batch + 2]),
        biases(batch, heads, queries, keys),
        *[small(batch, heads, past, size)] * (2 if kind == "past" else 0),
    )
    model, feeds = single(
        "MultiHeadAttention",
        data.draw(inputs),
        domain="com.microsoft",
        opset=1,
        outputs=1 if kind == "cached" else 4,
        num_heads=heads,
        unidirectional=unidirectional,
        scale=scale,
        mask_filter_value=penalty,
    )
    model.graph.output[
        -1
    ].type.tensor_type.elem_type = TensorProto.FLOAT  # None is inferred for qk.
    assert_model_agrees(model, feeds)


@pytest.mark.parametrize("mask", [[3, 2], [3, 2, 0, 1], [[1, 0, 1], [1, 1, 0]], [[0]]])
def test_default_penalty(mask, device):
    inputs = [X, WEIGHTS, BIAS, np.array(mask, np.int32)]
    assert_agrees("Attention", inputs, device, num_heads=2, outputs=2)


# ONNX Runtime has the forms below only for CUDA, so each is compared with one that it has.


def test_packed_operands(device):
    packed = normal(2, 3, 2, 3, 4)
    plain = [packed[:, :, :, i].reshape(2, 3, 8) for i in range(3)]
    options = {"num_heads": 2, "unidirectional": 1}
    assert_agrees("MultiHeadAttention", [*plain, BIAS], device, **options)
    expected = run("MultiHeadAttention", [*plain, BIAS], **options)
    for operands in ([packed, None], [plain[0], packed[:, :, :, 1:]]):
        assert_same(run("MultiHeadAttention", [*operands, None, BIAS], device, **options), expected)


def test_a_square_mask_is_cut_to_the_tokens_at_hand(device):
    mask = np.tril(np.ones((2, 1, 6, 6), np.int32))
    past = normal(2, 2, 2, 2, 4)
    expected = run("Attention", [X, WEIGHTS, BIAS, None, past], num_heads=2, unidirectional=1)
    assert_same(run("Attention", [X, WEIGHTS, BIAS, mask, past], device, num_heads=2), expected)


def test_a_shared_buffer_keeps_its_size(device):
    buffer, options = normal(2, 2, 2, 7, 4), {"num_heads": 2, "outputs": 2}
    y, present = run("Attention", [X, WEIGHTS, BIAS, None, buffer[:, :, :, :2]], **options)
    inputs = [X, WEIGHTS, BIAS, None, buffer, None, np.array([2], np.int32)]
    results = run("Attention", inputs, device, past_present_share_buffer=1, **options)
    assert_same(results, [y, np.concatenate([present, buffer[:, :, :, 5:]], axis=3)])


def test_rotary_follows_gpt_neox(device):
    past = normal(2, 2, 2, 2, 4)
    angles = np.outer(np.arange(5), [1, 0.01]).astype(np.float32)
    query, key, value = np.split(X @ WEIGHTS, 3, axis=2)
    rotary = [np.array([2]), np.cos(angles), np.sin(angles)]
    query, key = (run("RotaryEmbedding", [x, *rotary])[0] for x in (query, key))
    expected = run("MultiHeadAttention", [query, key, value, None, None, None, *past], num_heads=2)
    inputs = [X, WEIGHTS, None, None, past]
    assert_same(run("Attention", inputs, device, num_heads=2, do_rotary=1), expected)


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("Attention", [X, WEIGHTS[:, :23]], "packed QKV must have shape"),
        ("Attention", [X, WEIGHTS[:, :9]], "width 3 cannot be split into 2 heads"),
        ("Attention", [X, WEIGHTS, None, np.ones(3, np.int32)], r"mask of shape \(3,\)"),
        ("MultiHeadAttention", [X, None, X], "lacks the input 'key'"),
        ("MultiHeadAttention", [X, X, X[:, :2]], "the value must have shape"),
    ],
)
def test_invalid(op_type, inputs, message):
    with pytest.raises(ox.NodeError, match=message):
        run(op_type, inputs, num_heads=2)
