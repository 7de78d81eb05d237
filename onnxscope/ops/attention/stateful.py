"""Layers that carry a state of fixed size from token to token, in place of a growing cache."""

from __future__ import annotations

import math

from onnxscope.ops.activation import swish
from onnxscope.ops.attention.heads import group_size, merge_heads, split_heads
from onnxscope.ops.checks import check_fits, check_shape
from onnxscope.ops.registry import op
from onnxscope.values import Array, ArrayModule, compute_type

_GATES_OF_RULE = {
    "linear": [],
    "gated": ["decay"],
    "delta": ["beta"],
    "gated_delta": ["decay", "beta"],
}


# It widens its own operands: with no past_state, the state takes the type that the query had.
@op("LinearAttention", exact=True, traits=["product"])
def linear_attention(
    xp: ArrayModule,
    query: Array,
    key: Array,
    value: Array,
    past_state: Array = None,
    decay: Array = None,
    beta: Array = None,
    *,
    chunk_size: int,  # A hint for parallel algorithms, which changes no result.
    kv_num_heads: int,
    q_num_heads: int,
    scale: float,
    update_rule: str,
    output_count: int,
    v_num_heads: int = 0,
) -> tuple[Array, Array, Array]:
    _check_gates(update_rule, decay=decay, beta=beta)
    state_type = (query if past_state is None else past_state).dtype
    query, key, value, state, decay, beta = (
        None if x is None else x.astype(compute_type(query.dtype), copy=False)
        for x in (query, key, value, past_state, decay, beta)
    )
    query, key, value = _by_state_head(
        xp, query, key, value, q_num_heads, kv_num_heads, v_num_heads
    )
    batch, heads, readers, tokens, depth = query.shape
    shape = (batch, heads, depth, value.shape[3])
    if state is None:
        state = xp.zeros(shape, query.dtype)
    check_shape(state, "past_state", *shape)
    if decay is not None:
        retained = xp.exp(_gate(decay, "decay", key, (heads, heads * depth)))
    if beta is not None:
        beta = _gate(beta, "beta", key, (1, heads))
    states = None
    if output_count > 2:
        check_fits((tokens, *shape), state_type)
        states = xp.empty((batch, tokens, *shape[1:]), state_type)

    y = xp.empty((batch, heads, readers, tokens, shape[3]), query.dtype)
    for t in range(tokens):
        address, update = key[:, :, t, None], value[:, :, t, None]
        if decay is not None:
            state = state * retained[:, :, t, :, None]
        if beta is not None:
            update = beta[:, :, t, None] * (update - xp.matmul(address, state))
        state = state + address.swapaxes(2, 3) * update
        y[:, :, :, t] = xp.matmul(query[:, :, :, t], state)
        if states is not None:
            states[:, t] = state.astype(state_type, copy=False)
    y *= scale or 1 / math.sqrt(depth)
    y = y.reshape((batch, heads * readers, tokens, shape[3]))
    return merge_heads(y), state.astype(state_type, copy=False), states


@op("CausalConvWithState")
def causal_conv_with_state(
    xp: ArrayModule,
    x: Array,
    weights: Array,
    bias: Array = None,
    past_state: Array = None,
    *,
    activation: str,
    dilation: int = 1,
) -> tuple[Array, Array]:
    if activation not in ("none", "silu", "swish"):
        raise ValueError(f"unknown activation {activation!r}")
    check_shape(x, "the input", None, None, None)
    batch, channels, length = x.shape
    check_shape(weights, "the weights", channels, 1, None)
    taps = weights.shape[2]
    if taps < 1 or dilation < 1:
        raise ValueError(f"kernel size {taps} and dilation {dilation} must both be positive")
    history = (batch, channels, (taps - 1) * dilation)
    if past_state is None:
        check_fits(history, x.dtype)
        past_state = xp.zeros(history, x.dtype)
    check_shape(past_state, "past_state", *history)

    samples = xp.concatenate((past_state, x), axis=2)
    y = xp.zeros(x.shape, x.dtype)
    for tap in range(taps):
        y += samples[:, :, tap * dilation :][:, :, :length] * weights[:, :, tap]
    if bias is not None:
        check_shape(bias, "the bias", channels)
        y += bias[:, None]
    # A view of the last samples would keep all of them alive.
    return y if activation == "none" else swish(xp, y, alpha=1), samples[:, :, length:].copy()


def _check_gates(rule: str, **gates: Array) -> None:
    if rule not in _GATES_OF_RULE:
        raise ValueError(f"unknown update_rule {rule!r}")
    for name, gate in gates.items():
        if (gate is not None) != (name in _GATES_OF_RULE[rule]):
            raise ValueError(f"the rule {rule!r} {'needs' if gate is None else 'takes no'} {name}")


def _by_state_head(
    xp: ArrayModule,
    query: Array,
    key: Array,
    value: Array,
    query_heads: int,
    key_heads: int,
    value_heads: int,
) -> tuple[Array, Array, Array]:
    """Give each head of the state one key, one value, and an axis of the queries that read it."""
    if value_heads and query_heads != key_heads:
        raise ValueError("v_num_heads needs q_num_heads and kv_num_heads to be equal")
    query, key = (
        split_heads(query, query_heads, "the query"),
        split_heads(key, key_heads, "the key"),
    )
    value = split_heads(value, value_heads or key_heads, "the value")
    batch, _, tokens, depth = query.shape
    check_shape(key, "the key", batch, key_heads, tokens, depth)
    check_shape(value, "the value", batch, None, tokens, None)
    if depth == 0:
        raise ValueError("the heads of the key are empty")
    query = query.reshape((batch, key_heads, group_size(query_heads, key_heads), tokens, depth))
    copies = group_size(value.shape[1], key_heads)
    return xp.repeat(query, copies, axis=1), xp.repeat(key, copies, axis=1), value


def _gate(gate: Array, role: str, key: Array, widths: tuple[int, int]) -> Array:
    """Lay a gate out to broadcast against the key."""
    batch, heads, tokens, _ = key.shape
    check_shape(gate, role, batch, tokens, None)
    if (width := gate.shape[2]) not in widths:
        raise ValueError(f"{role} must have width {widths[0]} or {widths[1]}, but has {width}")
    return split_heads(gate, min(heads, width), role)
