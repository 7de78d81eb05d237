"""A run of many tokens at once, as the reference for a call that has the first ones in a cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from onnxscope.comparison.alignment import Alignment, Match
from onnxscope.comparison.alignment.layouts import Layouts
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.criteria import Call, Criteria
from onnxscope.comparison.mask import Mask
from onnxscope.comparison.recompute import Region
from onnxscope.comparison.reference import SavedValues
from onnxscope.difference.outputs import output_error
from onnxscope.difference.tolerance import Tolerances
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.runtime.decoder import Decoder
from onnxscope.runtime.run import Run
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import in_branches, results_of
from onnxscope.values import HostArray, Value, holds_floats, is_tensor, to_host


class Span(NamedTuple):
    """The tokens of a call, among the `length` of an uncached run."""

    start: int
    stop: int
    length: int


def cuts(ours: Sequence[int], theirs: HostArray, span: Span) -> Iterator[HostArray]:
    """Yield each part of an uncached value that can be one of a call's, by its shape.

    An axis can count the call's new tokens, all tokens so far, or the cached ones.
    """
    start, stop, length = span
    if len(ours) != theirs.ndim:
        return
    ways = []
    for size, whole in zip(ours, theirs.shape, strict=True):
        rows, rest = divmod(whole, length)  # A batch can share an axis with the tokens.
        parts = [] if rest or not rows else [range(start, stop), range(stop), range(start)]
        picks = [
            np.add.outer(np.arange(rows) * length, p).ravel()
            for p in parts
            if rows * len(p) == size
        ]
        ways.append([slice(None)] if size == whole else picks)
    for chosen in itertools.product(*ways):
        part = theirs
        for axis, pick in enumerate(chosen):
            part = part if isinstance(pick, slice) else part.take(pick, axis)
        yield part


@np.errstate(all="ignore")
def nearest_cut(ours: Value, theirs: Value, span: Span) -> tuple[HostArray, float] | None:
    """Return the part of an uncached value that ours stands for, and how far it is from that."""
    if not (is_tensor(ours) and is_tensor(theirs) and ours.size and ours.dtype != object):
        return None
    ours = to_host(ours)
    found = ((part, output_error(ours, part)) for part in cuts(ours.shape, to_host(theirs), span))
    return min(found, key=lambda each: each[1], default=None)


def error_of_call(
    call: Journal, decoder: Decoder, uncached: Journal, span: Span, mask: HostArray
) -> float:
    """Return the error of a call's worst output, in the tokens that are no padding."""
    if call.error or uncached.error:
        return math.inf
    start, stop, length = span
    new, is_real = stop - start, mask != 0

    def error(name: str, axis: int, tokens: int) -> float:
        """Compare the call's last so many tokens."""
        ours, theirs = (
            np.moveaxis(to_host(run.values[name]), axis, -1) for run in (call, uncached)
        )
        end = theirs.shape[-1] - (length - stop)  # A sliding window keeps only the last ones.
        if not 0 < tokens <= min(end, ours.shape[-1]):
            return math.inf
        where = is_real[:, -tokens:].reshape(len(mask), *[1] * (ours.ndim - 2), tokens)
        sides = ours[..., -tokens:], theirs[..., end - tokens : end]
        return output_error(*sides, where if len(where) == len(ours) else None)

    if (logits := call.values[decoder.logits]).ndim > 2:
        errors = [error(decoder.logits, 1, logits.shape[1])]
    else:  # It has only those of the last position.
        whole = to_host(uncached.values[decoder.logits])
        errors = [output_error(to_host(logits), whole) if stop == length else math.inf]
    for name, axis in ((c.present, c.axis) for c in decoder.caches if not c.is_cross):
        if axis is not None:  # The new rows count apart too, or a long cache would hide them.
            errors += (
                error(name, axis, n) for n in (new, min(stop, uncached.values[name].shape[axis]))
            )
    return max(errors)


def unjudged(run: Run, number: int) -> Blame:
    """Return the blame of a call against no values, for its run and its graph."""
    nothing = Uncached({}, Alignment({}, [], [], False, Layouts()), {})
    return Blame(
        run, nothing, Criteria(Tolerances(), Mask(None, run.journal), call=Call(number, {}))
    )


@dataclass(eq=False)
class Uncached(SavedValues):
    """Parts of an uncached run's values, by the names of a cached call's."""

    def explains_failure(self, region: Region) -> bool:
        return True

    def remarks(self) -> Iterator[str]:
        yield "The expected values are those of a run of the same tokens without a cache."


class Pairs:
    """Sets the values of a cached call beside those of an uncached run, by name.

    Not all need to agree: lengths and pieces of masks are worked out anew for each call.
    """

    def __init__(
        self, call: Journal, decoder: Decoder, uncached: Journal, span: Span, limit: float
    ) -> None:
        self._call, self._decoder, self._span, self._limit = call, decoder, span, limit
        self._ours: Any = _values_of(call)
        self._theirs: Any = _values_of(uncached)
        self._nodes = [step.node for step in call.steps if in_branches(step.frames)]
        self.expected: dict[str, Value] = {}
        for cache in decoder.caches:
            self._add(
                cache.name, self._theirs.get(cache.present) if cache.axis is not None else None
            )
        for name in call.graph.outputs:
            self._add(name, self._theirs.get(name))
        self._add_inner_values()

    def _add_inner_values(self) -> None:
        """Add the activations, and whatever else differs on its way into one."""
        decoder, theirs = self._decoder, self._theirs
        activations = {decoder.ids, *(cache.name for cache in decoder.caches)}
        for node in self._nodes:
            if not (has_trait(node, "reads_shape") or activations.isdisjoint(node.reads)):
                activations.update(node.outputs)
        made = {name: node for node in self._nodes for name in node.outputs}
        errors = {name: self._add(name, theirs.get(name)) for name in made if name in activations}
        for name in [name for name in errors if name in self.expected]:
            if not holds_floats(self._ours.get(name)) and name not in self._call.graph.outputs:
                del self.expected[name]
        readers = (made[name] for name, error in errors.items() if error > self._limit)
        waiting = [(read, True) for node in islice(readers, 1) for read in self._behind(node, made)]
        seen = set(activations)
        while waiting:
            name, is_read = waiting.pop()
            if name in made and name not in seen:
                seen.add(name)
                if self._differs(name, is_read=is_read):
                    self._add(name, theirs[name])
                waiting += ((read, False) for read in made[name].reads)

    def add_changed_cache(self, region: Sequence[Node]) -> bool:
        """Expect what is made of a cache, in its shape, to be that cache. Return if any is not."""
        origins = {
            cache.name: cache.name for cache in self._decoder.caches if cache.name in self.expected
        }
        for node in region[:-1]:
            origin = next((origins[read] for read in node.reads if read in origins), None)
            for name in node.outputs if origin and not has_trait(node, "reads_shape") else ():
                assert origin
                origins[name], cache, ours = origin, self.expected[origin], self._ours.get(name)
                if (
                    is_tensor(ours)
                    and ours.shape == cache.shape
                    and output_error(to_host(ours), cache) > self._limit
                ):
                    self.expected[name] = cache
                    return True
        return False

    def reference(self) -> Uncached:
        names = self._call.graph.value_names
        top = {name: value for name, value in self.expected.items() if name in names}
        inner = {name: value for name, value in self.expected.items() if name not in names}
        alignment = Alignment({name: Match(name, "name") for name in top}, [], [], False, Layouts())
        return Uncached(top, alignment, inner)

    def _add(self, name: str, theirs: Value) -> float:
        """Expect a part of their value, if one fits, and return how far ours is from it."""
        if found := nearest_cut(self._ours.get(name), theirs, self._span):
            self.expected[name] = found[0]
        return found[1] if found else 0.0

    def _behind(self, node: Node, made: Mapping[str, Node]) -> Iterator[str]:
        """Yield what a node reads, directly or through activations that cannot be compared."""
        waiting, seen = [node], {node}
        while waiting:
            for read in waiting.pop().reads:
                maker = made.get(read)
                if maker and read not in self.expected:
                    yield read
                    if maker not in seen and read not in self._theirs:
                        seen.add(maker)
                        waiting.append(maker)

    def _differs(self, name: str, *, is_read: bool) -> bool:
        """Whether a position or a mask is wrong. One that no activation reads can count from 0."""
        ours, theirs = self._ours.get(name), self._theirs.get(name)
        start, stop, length = self._span
        if not (found := nearest_cut(ours, theirs, self._span)) or ours.shape == theirs.shape:
            return False
        local = nearest_cut(ours, theirs, Span(0, stop - start, length))
        return found[1] > self._limit and (is_read or not local or local[1] > self._limit)


def _values_of(journal: Journal) -> dict[str, Value]:
    """Return a run's values, with those of the branches that it took."""
    inner = (step for step in journal.steps if step.frames and in_branches(step.frames))
    made = {
        n: x for step in inner for n, x in zip(step.node.outputs, results_of(step), strict=False)
    }
    return made | journal.values
