"""The two ends of a comparison: which weights and outputs differ, and which could not be paired."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from onnxscope.comparison.alignment.content import Catalogue
from onnxscope.comparison.alignment.layouts import Shape, ShapeIndex, readings
from onnxscope.comparison.alignment.pairs import WeightPair
from onnxscope.comparison.criteria import Criteria
from onnxscope.comparison.local import LocalTest
from onnxscope.comparison.track import Track
from onnxscope.difference.arithmetic import Arithmetic, format_of
from onnxscope.difference.bounds import stored_error
from onnxscope.difference.metrics import measure
from onnxscope.model.program import Graph
from onnxscope.values import HostArray, is_float, is_tensor


@dataclass(frozen=True, slots=True)
class WeightDifference:
    """A weight that is beyond the tolerance. A quantized one is dequantized first."""

    name: str
    other_name: str
    error: float
    """The worst element's, relative to its own magnitude plus the weight's RMS."""
    relative_l2: float
    sqnr: float


class Weights:
    """Gives the weights of a track's graph that differ: any that is unfit, then the noisiest."""

    def __init__(self, criteria: Criteria, test: LocalTest) -> None:
        self._criteria, self._test = criteria, test
        self._known: dict[tuple[Graph, Arithmetic], list[WeightDifference]] = {}

    def __call__(self, track: Track) -> list[WeightDifference]:
        if (key := (track.graph, self._test.arithmetic)) not in self._known:
            found = filter(None, map(self._difference, track.other.alignment.weights))
            self._known[key] = sorted(found, key=lambda w: (w.error < math.inf, -w.relative_l2))
        return self._known[key]

    def _difference(self, pair: WeightPair) -> WeightDifference | None:
        if pair.is_stored_alike():
            return None
        ours, theirs = pair.arrays()
        arithmetic, tolerances = self._test.arithmetic, self._criteria.tolerances
        tolerance = tolerances.at(arithmetic.precision, (ours.dtype, theirs.dtype))
        if not tolerances.are_given:
            formats = arithmetic.formats["values"], arithmetic.formats["weights"]
            held = max(format_of(ours), format_of(theirs), *formats)
            tolerance = replace(tolerance, rtol=stored_error(held))
        found = measure(*self._criteria.oriented(ours, theirs), tolerance)
        figures = found.error, found.relative_l2, found.sqnr
        return WeightDifference(pair.name, pair.their_name, *figures) if found.off else None


def unpaired_outputs(top: Track) -> list[str]:
    """Return our outputs that they lack, and those of their model that we lack."""
    graph, other = top.graph, top.other
    paired = {match.name for match in other.alignment.matches.values()}
    lacking = [n for n in other.graph.outputs if n not in paired] if other.graph else []
    unpaired = (*(name for name in graph.outputs if name not in other), *lacking)
    return [name for name in dict.fromkeys(unpaired) if name not in graph.weights]


def lookalikes(top: Track) -> dict[str, str]:
    """Return a saved value, by unpaired output, that fits its shape and is none of our values.

    Content cannot pair an output that a fault has changed much, and that must not pass as `ok`.
    """
    unmatched = top.other.alignment.unmatched
    if top.other.graph or not unmatched or not (outputs := _tensors(top, unpaired_outputs(top))):
        return {}
    ours = cache(lambda: Catalogue(_tensors(top, top.ours)))
    by_shape = defaultdict[Shape, list[tuple[int, HostArray]]](list)
    for position, name in enumerate(unmatched):
        if is_tensor(saved := top.other.values[name]):
            by_shape[saved.shape].append((position, saved))
    index, found = ShapeIndex(by_shape), {}

    @cache
    def lookalike(shape: Shape, floats: bool) -> str | None:
        fitting = (each for theirs in index.theirs_for(shape) for each in by_shape[theirs])
        for position, saved in sorted(fitting, key=lambda each: -each[0]):  # Outputs come last.
            # Labels and indices are often saved as floats.
            is_alike = is_float(saved.dtype) == floats or (
                is_float(saved.dtype) and not (saved % 1).any()
            )
            if is_alike and readings(shape, saved) and not ours().holds(saved):
                return unmatched[position]
        return None

    for name, output in outputs.items():
        if (other := lookalike(output.shape, is_float(output.dtype))) is not None:
            found[name] = other
    return found


def _tensors(top: Track, names: Iterable[str]) -> dict[str, HostArray]:
    values = ((name, top.our(name)) for name in names if name in top.ours)
    return {name: value for name, value in values if is_tensor(value)}
