"""How the time of a comparison grows, on the shapes of model that could make it quadratic.

    python -m benchmarks.compare_scale

Each case runs at two sizes, ten times apart. The smaller one's time is the best of three.
"""

from __future__ import annotations

from collections.abc import Callable
from time import process_time
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import onnxscope as ox

SIZES = (200, 2000)
Sides = tuple[ox.Trace, Any]


def _normal(seed: int, rows: int = 16) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal((rows, 16), np.float32) / 4


def _run(steps: str, outputs: list[str], weights: dict[str, Any], **options: Any) -> ox.Trace:
    head = '<ir_version: 10, opset_import: ["": 20]> g (float[4, 16] x)'
    model = onnx.parser.parse_model(f"{head} => ({', '.join(outputs)}) {{ {steps} }}")
    tensors = (onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    model.graph.initializer.extend(tensors)
    return ox.record(model, [_normal(0, 4)], **options)


def _branches(size: int, seed: int, prefix: str = "", extra: str = "") -> ox.Trace:
    names = [f"{prefix}{i}" for i in range(size)]
    steps = " ".join(f"m{n} = MatMul(x, w{n}) t{n} = Tanh(m{n})" for n in names)
    weights = {f"w{name}": _normal(seed + i) for i, name in enumerate(names)}
    return _run(f"{steps} {extra}", [f"t{name}" for name in names], weights)


def other_weights(size: int) -> Sides:
    """Parallel branches with other weights"""
    return _branches(size, 1), _branches(size, 1 + size)


def other_names(size: int) -> Sides:
    """… and other names, and a node more"""
    return _branches(size, 1), _branches(size, 1 + size, "r", "spare = Neg(x)")


def unpaired_outputs(size: int) -> Sides:
    """Unpaired outputs"""
    ours = _branches(size, 1)
    return ours, {"m0": ours["m0"]} | {f"out{i}": _normal(i + 1, 4) for i in range(size)}


def shared_region(size: int) -> Sides:
    """Faulty outputs behind one shared region"""
    steps = " ".join(f"h{i + 1} = Sin(h{i}) y{i} = MatMul(h{i + 1}, w)" for i in range(size))
    ours = _run(f"h0 = Neg(x) {steps}", [f"y{i}" for i in range(size)], {"w": _normal(1)})
    return ours, {name: value * np.float32(1.01) for name, value in ours.outputs.items()}


def growing_sequence(size: int) -> Sides:
    """A Loop that grows a sequence, in two precisions"""
    steps = """none = SequenceEmpty()
        all = Loop(n, , none) <body = b (int64 i, bool go, s) => (bool go, t) {
            f = Cast<to = 1>(i) v = Mul(x, f) t = SequenceInsert(s, v) }>
        y = ConcatFromSequence<axis = 0>(all)"""
    return _run(steps, ["y"], {"n": size}, precision="float64"), _run(steps, ["y"], {"n": size})


def seconds(case: Callable[[int], Sides], size: int) -> float:
    sides = case(size)
    start = process_time()
    ox.compare(*sides)
    return process_time() - start


if __name__ == "__main__":
    print(f"| Case | {SIZES[0]:,} | {SIZES[1]:,} | Ratio |\n|---|---|---|---|")
    for each in (other_weights, other_names, unpaired_outputs, shared_region, growing_sequence):
        small, large = min(seconds(each, SIZES[0]) for _ in range(3)), seconds(each, SIZES[1])
        print(
            f"| {each.__doc__} | {small:.2f} s | {large:.1f} s | {large / small:.1f} |", flush=True
        )
