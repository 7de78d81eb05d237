import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.microsoft.support import FLAGS, assert_agrees, maybe, ort_run, run, sizes
from tests.support.models import normal
from tests.support.oracle import assert_same, tensors

HEADS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
QUERY, KEY, VALUE = normal(2, 3, 64), normal(2, 3, 32, seed=1), normal(2, 3, 32, seed=2)
PAST = [normal(2, 2, 8, 16, seed=seed) for seed in (3, 4)]
CACHES = [normal(12, 8, seed=seed) / 2 for seed in (5, 6)]


def lengths(*ends, total=None):
    return [np.array(ends, np.int32) - 1, np.array(total or max(ends), np.int32)]


@given(st.data(), sizes(4), st.sampled_from(["prompt", "token", "more"]), st.booleans())
def test_against_ort(data, shape, phase, packed):
    batch, key_heads, group, tokens = shape
    batch, tokens = {"prompt": (batch, tokens), "token": (batch, 1), "more": (1, tokens)}[phase]
    heads, size = key_heads * group, data.draw(st.sampled_from([16, 32]))
    dtype = data.draw(st.sampled_from([np.float32, np.float16]))
    total = tokens + (0 if phase == "prompt" else data.draw(st.integers(1, 4)))
    ends = [total, *data.draw(sizes(batch - 1, total))]

    def small(*shape):
        return tensors(shape, dtype, -1, 1)

    operands = [small(batch, tokens, n * size) for n in (heads, key_heads, key_heads)]
    if packed:
        operands = [small(batch, tokens, (heads + 2 * key_heads) * size), st.none(), st.none()]
    held = data.draw(st.sampled_from([total - tokens, total + 2]))
    past = small(batch, key_heads, held, size) if held or data.draw(st.booleans()) else st.none()
    rotary = data.draw(FLAGS)
    cache = small(12, data.draw(st.sampled_from([8, size // 2]))) if rotary else st.none()
    bias_shape = data.draw(st.sampled_from([(1, 1), (batch, 1), (1, heads), (batch, heads)]))
    inputs = st.tuples(
        *operands,
        past,
        past,
        *map(st.just, lengths(*ends)),
        cache,
        cache,
        maybe(tensors((batch, tokens), np.int64, 0, 8)),
        maybe(small(*bias_shape, tokens, total)),
        maybe(small(heads)),
    )
    causal = data.draw(FLAGS)
    qk_output = data.draw(st.sampled_from([None, 1, 2]))
    assert_agrees(
        "GroupQueryAttention",
        data.draw(inputs),
        outputs=4 if qk_output else 3,
        num_heads=heads,
        kv_num_heads=key_heads,
        do_rotary=rotary,
        rotary_interleaved=data.draw(FLAGS),
        causal=causal,
        local_window_size=None if causal == 0 else data.draw(st.sampled_from([None, -1, 1, 2, 3])),
        scale=data.draw(st.sampled_from([None, 0.0, 0.5])),
        softcap=data.draw(st.sampled_from([None, 0.0, 0.7])),
        smooth_softmax=data.draw(FLAGS),
        qk_output=qk_output,
    )


def test_decoding_entries_of_different_lengths(device):
    step = [x[:, :1] for x in (QUERY, KEY, VALUE)]
    inputs = [*step, *PAST, *lengths(6, 3), *CACHES]
    options = {"do_rotary": 1, "local_window_size": 4, "smooth_softmax": 1}
    assert_agrees("GroupQueryAttention", inputs, device, **HEADS, **options)


@pytest.mark.parametrize("causal", [0, 1])
def test_a_layer_with_no_keys_reads_the_cache(causal, device):
    inputs = [QUERY[:1], KEY[:1, :0], VALUE[:1, :0], *(x[:1] for x in PAST), *lengths(6), *CACHES]
    assert_agrees("GroupQueryAttention", inputs, device, do_rotary=1, causal=causal, **HEADS)


@pytest.mark.parametrize("fresh", [(3, 1), (0, 2)])
def test_a_padded_chunk(fresh, device):
    inputs = [QUERY, KEY, VALUE, *PAST, *lengths(5, 2, total=8), *CACHES]
    inputs += [*[None] * 7, np.array(fresh, np.int32)]
    y, *present = ort_run("GroupQueryAttention", inputs, do_rotary=1, **HEADS)
    y[np.arange(3) >= np.c_[list(fresh)]] = 0  # ONNX Runtime leaves the padding uninitialised.
    assert_same(run("GroupQueryAttention", inputs, device, do_rotary=1, **HEADS), [y, *present])


def test_heads_are_normalised_before_they_are_rotated(device):
    def normalised(x, weight, epsilon):
        heads = x.reshape(2, 3, -1, 16)
        root = np.sqrt((heads**2).mean(axis=3, keepdims=True) + epsilon)
        return (heads / root * weight).reshape(x.shape)

    weights, rest = normal(2, 16), [VALUE, None, None, *lengths(3, 3), *CACHES]
    inputs = [normalised(QUERY, weights[0], 0.5), normalised(KEY, weights[1], 0.25), *rest]
    expected = run("GroupQueryAttention", inputs, do_rotary=1, **HEADS)
    inputs = [QUERY, KEY, *rest, *[None] * 5, *weights]
    options = {"do_rotary": 1, "qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.25}
    assert_same(run("GroupQueryAttention", inputs, device, **options, **HEADS), expected)


@pytest.mark.parametrize(
    ("rest", "attributes", "message"),
    [
        ([*PAST], {}, "lacks the input 'seqlens_k'"),
        ([*PAST, *lengths(6, 7, total=6)], {}, "out of range for a total length of 6"),
        ([*PAST, *lengths(6, 2)], {}, "new tokens do not fit"),
        ([*PAST, *lengths(12, 12)], {}, "implies 9 past tokens, but the past holds 8"),
        ([*PAST, *lengths(6, 6)], {"do_rotary": 1}, "lacks the input 'cos_cache'"),
        ([*PAST, *lengths(6, 6)], {"k_quant_type": "PER_TENSOR"}, "no quantised"),
        ([*PAST, *lengths(6, 6)], {"causal": 2}, "must be 0 or 1"),
        ([*PAST, *lengths(6, 6)], {"causal": 0, "local_window_size": 2}, "needs causal"),
    ],
)
def test_invalid(rest, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        run("GroupQueryAttention", [QUERY, KEY, VALUE, *rest], **HEADS, **attributes)
