"""Gather what it takes to show one finding apart from its model."""

from __future__ import annotations

from onnxscope.comparison.export import Reproduction
from onnxscope.comparison.judge import Judge
from onnxscope.comparison.recompute import fitted
from onnxscope.comparison.ruling import Ruling
from onnxscope.comparison.track import Track
from onnxscope.difference.magnitude import typical_size
from onnxscope.difference.metrics import flat
from onnxscope.runtime.widths import in_width
from onnxscope.values import Value, is_float, is_tensor


def reproduction(track: Track, name: str, ruling: Ruling, judge: Judge) -> Reproduction:
    """Its inputs are the other side's, from which that side got its result."""
    region = track.region(name)
    made = {output for node in region.nodes for output in node.outputs}
    needed = dict.fromkeys(n for node in region.nodes for n in node.reads if n not in made)
    given = {n: _typed_like(region.given(n), track.our(n)) for n in needed}
    weights = {n: v for n, v in given.items() if n in track.owner(n).graph.weights}

    ours = track.our(name)
    again = judge.recomputer.run(region.nodes, given.__getitem__, [name])
    actual, expected = judge.oriented(again[name] if again else ours, track.other.value(name, ours))
    rtol, atol = ruling.tolerance.rtol, ruling.tolerance.atol
    if atol is None:
        numbers = flat(expected)
        atol = rtol * typical_size(numbers) if is_float(numbers.dtype) else 0
    return Reproduction(
        nodes=region.nodes,
        weights=weights,
        inputs={n: value for n, value in given.items() if n not in weights},
        expected={name: fitted(expected, ours)},
        actual={name: actual},
        rtol=rtol,
        atol=atol,
        explanation=ruling.explanation,
        types=track.graph.types,
    )


def _typed_like(value: Value, ours: Value) -> Value:
    return in_width(value, ours.dtype) if is_tensor(ours) else value
