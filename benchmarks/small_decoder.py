"""A decoder of two layers with a KV cache, named as Optimum's are, and faults to plant in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

VOCABULARY, WIDTH, HEADS, LAYERS, LONGEST = 50, 16, 2, 2, 64
CACHES = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
Feeds = dict[str, Any]

_LAYER = """
    [norm_{n}] n{n} = LayerNormalization(h{n}, gain)
    [q_{n}] q{n} = MatMul(n{n}, wq{n})  qs{n} = Reshape(q{n}, split)
    [k_{n}] k{n} = MatMul(n{n}, wk{n})  ks{n} = Reshape(k{n}, split)
    [v_{n}] v{n} = MatMul(n{n}, wv{n})  vs{n} = Reshape(v{n}, split)
    qt{n} = Transpose<perm = [0, 2, 1, 3]>(qs{n})
    kt{n} = Transpose<perm = [0, 2, 1, 3]>(ks{n})
    vt{n} = Transpose<perm = [0, 2, 1, 3]>(vs{n})
    [keys_{n}] "present.{n}.key" = Concat<axis = 2>("past_key_values.{n}.key", kt{n})
    [values_{n}] "present.{n}.value" = Concat<axis = 2>("past_key_values.{n}.value", vt{n})
    kk{n} = Transpose<perm = [0, 1, 3, 2]>("present.{n}.key")
    [scores_{n}] s{n} = MatMul(qt{n}, kk{n})  [masked_{n}] m{n} = Add(s{n}, bias)
    [softmax_{n}] p{n} = Softmax(m{n})  [mix_{n}] a{n} = MatMul(p{n}, "present.{n}.value")
    at{n} = Transpose<perm = [0, 2, 1, 3]>(a{n})  aj{n} = Reshape(at{n}, join)
    [out_{n}] o{n} = MatMul(aj{n}, wo{n})  [act_{n}] t{n} = Tanh(o{n})
    [residual_{n}] h{next} = Add(h{n}, t{n})
"""
_START = """
    sizes = Shape(input_ids)  new = Gather(sizes, one)
    cached = Shape("past_key_values.0.key")  past = Gather(cached, two)  total = Add(past, new)
    local = Range(zero, new, one)  [rows] rows = Add(local, past)  columns = Range(zero, total, one)
    column = Unsqueeze(rows, last)  [causal] causal = LessOrEqual(columns, column)
    real = Cast<to = 9>(attention_mask)  wide = Unsqueeze(real, middle)  seen = And(causal, wide)
    [bias] bias = Where(seen, nothing, lowest)
    [embed] e = Gather(tokens, input_ids)  [place] pe = Gather(places, POSITIONS)
    [placed] h0 = Add(e, pe)
"""
# Each replaces some text of the model. Its own node is called "fault".
FAULTS = {
    "stale cache": (
        '[keys_1] "present.1.key" = Concat<axis = 2>("past_key_values.1.key",',
        """long = Greater(past, six)  gate = Where(long, half, whole)
        [fault] old = Mul("past_key_values.1.key", gate)
        [keys_1] "present.1.key" = Concat<axis = 2>(old,""",
    ),
    "position": (
        "[place] pe = Gather(places, POSITIONS)",
        """step = Min(past, one)  [fault] off = Add(POSITIONS, step)
        [place] pe = Gather(places, off)""",
    ),
    "mask": (
        "[causal] causal = LessOrEqual(columns, column)",
        """long = Greater(past, six)  most = Where(long, six, total)
        [fault] capped = Min(column, most)  [causal] causal = LessOrEqual(columns, capped)""",
    ),
    "swapped caches": (
        '[keys_1] "present.1.key" = Concat<axis = 2>("past_key_values.1.key",',
        '[fault] "present.1.key" = Concat<axis = 2>("past_key_values.0.key",',
    ),
    "overflow": (
        "[placed] h0 = Add(e, pe)",
        """at = Cast<to = 1>(column)  [fault] grown = Exp(at)  kept = Div(grown, grown)
        scaled = Mul(pe, kept)  [placed] h0 = Add(e, scaled)""",
    ),
}


def decoder(fault: str = "", *, has_positions: bool = True, seed: int = 0) -> onnx.ModelProto:
    """Return the model. Without `position_ids`, it counts on from the length of its cache."""
    body = _START + "".join(_LAYER.format(n=n, next=n + 1) for n in range(LAYERS))
    body = body.replace(*FAULTS[fault]) if fault else body
    body = body.replace("POSITIONS", "position_ids" if has_positions else "rows")
    cache = f"float[batch, {HEADS}, LENGTH, {WIDTH // HEADS}]"
    inputs = ["int64[batch, new] input_ids", "int64[batch, total] attention_mask"]
    inputs += ["int64[batch, new] position_ids"] * has_positions
    inputs += [f'{cache.replace("LENGTH", "past")} "past_key_values.{name}"' for name in CACHES]
    outputs = [f"float[batch, new, {VOCABULARY}] logits"]
    outputs += [f'{cache.replace("LENGTH", "total")} "present.{name}"' for name in CACHES]
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 20]>
        decoder ({", ".join(inputs)}) => ({", ".join(outputs)}) {{
            {body} [head] logits = MatMul(h{LAYERS}, head) }}"""
    )
    read = {name for node in model.graph.node for name in node.input}
    weights = (item for item in _weights(seed).items() if item[0] in read)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), n) for n, x in weights)
    return model


def _weights(seed: int) -> dict[str, Any]:
    random = np.random.default_rng(seed)

    def normal(rows: int, columns: int, scale: float = 1) -> Any:
        return (random.standard_normal((rows, columns)) * scale).astype(np.float32)

    weights = {f"w{part}{n}": normal(WIDTH, WIDTH, 0.25) for n in range(LAYERS) for part in "qkvo"}
    weights |= {"tokens": normal(VOCABULARY, WIDTH), "places": normal(LONGEST, WIDTH)}
    weights |= {"head": normal(WIDTH, VOCABULARY), "gain": np.ones(WIDTH, np.float32)}
    weights |= {"zero": 0, "one": 1, "two": 2, "six": 6, "last": [-1], "middle": [1, 2]}
    weights |= {"split": [0, 0, HEADS, -1], "join": [0, 0, -1]}
    floats = {"nothing": 0, "half": 0.5, "whole": 1, "lowest": np.finfo(np.float32).min}
    return weights | {name: np.float32(number) for name, number in floats.items()}


def generate(
    session: Any,
    prompt: Sequence[int],
    steps: int,
    spoil: Callable[[int, Feeds], Feeds] = lambda step, feeds: {},
    head_size: int = 0,
) -> list[int]:
    """A user's greedy loop around any such decoder. `spoil` changes some inputs of a step."""
    shapes = {each.name: each.shape for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    caches = {
        name: np.zeros((1, shape[1], 0, head_size or shape[3]), np.float32)
        for name, shape in shapes.items()
        if name.startswith("past")
    }
    tokens, new = [*prompt], len(prompt)
    for step in range(steps):
        feeds = {
            "input_ids": np.array([tokens[-new:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(len(tokens))[None, -new:],
            **caches,
        }
        feeds |= spoil(step, feeds)
        outputs = dict(zip(names, session.run(None, {n: feeds[n] for n in shapes}), strict=True))
        caches = {name: outputs[name.replace("past_key_values", "present")] for name in caches}
        tokens, new = [*tokens, int(outputs["logits"][0, -1].argmax())], 1
    return tokens[len(prompt) :]
