"""The equations of each recurrent operator, in the specification's letters.

`output_sequence`, of opsets 1 to 6, only says whether a node may omit Y, so it changes no result.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxscope.ops.recurrent.layer import Layer
from onnxscope.ops.registry import Floats, Ints, op
from onnxscope.values import Array, ArrayModule


@op("RNN", numbers=["lengths"], traits=["absolute_error", "product"])
def rnn(
    xp: ArrayModule,
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: Ints | None = None,
    initial_h: Array = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    layout: int = 0,
    output_sequence: int = 0,
) -> tuple[Array, ...]:
    layer = Layer(xp, 1, x, w, r, bias, lengths, direction, hidden_size, layout, clip)
    if len(activations) == 2:  # The schema's default names two, even for one direction.
        activations = activations[: layer.directions]
    functions = layer.activations(activations, ["Tanh"], activation_alpha, activation_beta)

    def step(d: int, inputs: Array, state: Array) -> tuple[Array]:
        (f,) = functions[d]
        return (f(layer.clipped(inputs + layer.fed_back(d, state))),)

    return layer.run(step, initial_h=initial_h)


@op("GRU", numbers=["lengths"], traits=["absolute_error", "product"])
def gru(
    xp: ArrayModule,
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: Ints | None = None,
    initial_h: Array = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    layout: int = 0,
    output_sequence: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Array, ...]:
    layer = Layer(xp, 3, x, w, r, bias, lengths, direction, hidden_size, layout, clip)
    defaults = ["Sigmoid", "Tanh"]
    functions = layer.activations(activations, defaults, activation_alpha, activation_beta)
    zr, h = slice(2 * layer.hidden), slice(2 * layer.hidden, None)

    def step(d: int, inputs: Array, state: Array) -> tuple[Array]:
        f, g = functions[d]
        gates = f(layer.clipped(inputs[:, zr] + layer.fed_back(d, state, zr)))
        update, reset = gates[:, : layer.hidden], gates[:, layer.hidden :]
        if linear_before_reset:
            recalled = reset * layer.fed_back(d, state, h)
        else:
            recalled = layer.fed_back(d, reset * state, h)
        return ((1 - update) * g(layer.clipped(inputs[:, h] + recalled)) + update * state,)

    return layer.run(step, initial_h=initial_h)


@op("LSTM", numbers=["lengths"], traits=["absolute_error", "product"])
def lstm(
    xp: ArrayModule,
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: Ints | None = None,
    initial_h: Array = None,
    initial_c: Array = None,
    peepholes: Array = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    layout: int = 0,
    output_sequence: int = 0,
    input_forget: int = 0,
) -> tuple[Array, ...]:
    layer = Layer(xp, 4, x, w, r, bias, lengths, direction, hidden_size, layout, clip)
    defaults = ["Sigmoid", "Tanh", "Tanh"]
    functions = layer.activations(activations, defaults, activation_alpha, activation_beta)
    layer.checked("P", peepholes, (layer.directions, 3 * layer.hidden))
    i, o, forget, c = (slice(n * layer.hidden, (n + 1) * layer.hidden) for n in range(4))

    def step(d: int, inputs: Array, state: Array, cell: Array) -> tuple[Array, Array]:
        f, g, h = functions[d]
        sums = inputs + layer.fed_back(d, state)

        def gate(rows: slice, cell: Array) -> Array:
            if peepholes is None:
                return f(layer.clipped(sums[:, rows]))
            return f(layer.clipped(sums[:, rows] + peepholes[d, rows] * cell))

        admitted = gate(i, cell)
        kept = 1 - admitted if input_forget else gate(forget, cell)
        cell = kept * cell + admitted * g(layer.clipped(sums[:, c]))
        return gate(o, cell) * h(cell), cell  # As in ONNX Runtime, the cell itself is not clipped.

    return layer.run(step, initial_h=initial_h, initial_c=initial_c)
