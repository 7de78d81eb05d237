"""The oracle is each operator's twin in com.microsoft, which needs no recent opset."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.microsoft.support import ort_run
from tests.support.models import normal
from tests.support.oracle import assert_same, opsets, run, tensors

X, GATE = normal(2, 3, 4), normal(2, 3, 2) / 2
HEADS = {"opset": 29, "q_num_heads": 2, "kv_num_heads": 2, "outputs": 2}


def assert_agrees_with_twin(op_type, inputs, opset, **attributes):
    results = run(op_type, inputs, opset=opset, outputs=2, **attributes)
    assert_same(results, ort_run(op_type, inputs, outputs=2, **attributes))


def small(*shape):
    return tensors(shape, low=-1, high=1)


@given(st.data(), opsets(27, 29), st.tuples(*[st.integers(1, 3)] * 6), st.booleans(), st.booleans())
def test_linear_attention(data, opset, shape, gated, delta):
    batch, tokens, heads, group, depth, size = shape
    inputs = st.tuples(
        *(small(batch, tokens, heads * width) for width in (group * depth, depth, size)),
        st.none() | small(batch, heads, depth, size),
        small(batch, tokens, heads) | small(batch, tokens, heads * depth) if gated else st.none(),
        small(batch, tokens, heads) | small(batch, tokens, 1) if delta else st.none(),
    )
    assert_agrees_with_twin(
        "LinearAttention",
        data.draw(inputs),
        opset,
        q_num_heads=heads * group,
        kv_num_heads=heads,
        update_rule=["linear", "gated", "delta", "gated_delta"][gated + 2 * delta],
        scale=data.draw(st.sampled_from([None, 0.0, 0.3])),
    )


@given(st.data(), opsets(27, 29), st.tuples(*[st.integers(1, 4)] * 5))
def test_causal_conv(data, opset, shape):
    batch, channels, length, taps, dilation = shape
    dilation = dilation if opset == 29 else None
    past = small(batch, channels, (taps - 1) * (dilation or 1))
    operands = small(batch, channels, length), small(channels, 1, taps)
    assert_agrees_with_twin(
        "CausalConvWithState",
        data.draw(st.tuples(*operands, st.none() | small(channels), st.none() | past)),
        opset,
        activation=data.draw(st.sampled_from([None, "none", "silu", "swish"])),
        dilation=dilation,
    )


def test_the_state_is_not_rounded_between_tokens(device):
    ones = np.ones((1, 5, 2), np.float16)
    value = ones * np.float16([[2048], [1], [1], [1], [1]])  # In float16, 2048 + 1 is 2048.
    _, state = run("LinearAttention", [ones, ones, value], device, update_rule="linear", **HEADS)
    assert_same(state, np.full((1, 2, 1, 1), 2052, np.float16), (0, 0))


def test_a_convolution_of_no_samples_keeps_its_state(device):
    inputs = [X[..., :0], normal(3, 1, 5), None, X]
    assert_same(run("CausalConvWithState", inputs, device, opset=29, outputs=2), [X[..., :0], X])


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ([X, X, X], {"update_rule": "other"}, "unknown update_rule"),
        ([X, X, X], {}, "'gated_delta' needs decay"),
        ([X, X, X, None, GATE, GATE], {"update_rule": "gated"}, "'gated' takes no beta"),
        ([X, X, X, None, GATE, X], {}, "beta must have width 1 or 2"),
        ([X, X, X, normal(1, 2, 2, 2), GATE, GATE], {}, "past_state must have shape"),
        ([X, X, X, None, GATE, GATE], {"v_num_heads": 1}, "1 heads cannot share 2"),
    ],
)
def test_invalid_linear_attention(inputs, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        run("LinearAttention", inputs, **HEADS, **attributes)


@pytest.mark.parametrize(
    ("weights", "attributes", "message"),
    [
        (normal(1, 1, 2), {}, r"the weights must have shape \(3, 1, any\)"),
        (normal(3, 1, 2), {"dilation": 0}, "must both be positive"),
        (normal(3, 1, 2), {"activation": "relu"}, "unknown activation"),
    ],
)
def test_invalid_convolution(weights, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        run("CausalConvWithState", [X, weights], opset=29, outputs=2, **attributes)
