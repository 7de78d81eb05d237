"""A run of many tokens at once, as the reference for a call that has the first ones in a cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxscope.calls.state import is_same
from onnxscope.comparison.alignment import Alignment, Match
from onnxscope.comparison.alignment.layouts import Layouts
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.criteria import Call, Criteria
from onnxscope.comparison.mask import Mask
from onnxscope.comparison.recompute import Region
from onnxscope.comparison.reference import SavedValues
from onnxscope.difference.outputs import output_error
from onnxscope.difference.tolerance import Tolerances
from onnxscope.model.passing import passed_out
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.runtime.decoder import Cache, Decoder
from onnxscope.runtime.run import Run
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import in_branches, results_of
from onnxscope.values import HostArray, Value, holds_floats, is_tensor, to_host


class Span(NamedTuple):
    """The tokens of a call, among the `length` of an uncached run."""

    start: int
    stop: int
    length: int
    oldest: int = 0
    """The first that is still in the cache, if that is a sliding window."""


def cuts(ours: Sequence[int], theirs: HostArray, span: Span) -> Iterator[HostArray]:
    """Yield each part of an uncached value that can be one of a call's, by its shape.

    An axis can count the call's new tokens, all tokens so far, or the cached ones.
    """
    start, stop, length, oldest = span
    if len(ours) != theirs.ndim:
        return
    ways = []
    for size, whole in zip(ours, theirs.shape, strict=True):
        rows, rest = divmod(whole, length)  # A batch can share an axis with the tokens.
        parts = [range(start, stop), range(stop), range(start)]
        parts += [range(oldest, stop), range(oldest, start)] if oldest else []
        picks = [
            np.add.outer(np.arange(rows) * length, p).ravel()
            for p in parts
            if rows and not rest and rows * len(p) == size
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
    start, stop, length, _ = span
    new, is_real = stop - start, mask != 0

    def error(name: str, axis: int, batch: int | None, tokens: int) -> float:
        """Compare the call's last so many tokens."""
        ours, theirs = (
            np.moveaxis(to_host(run.values[name]), axis, -1) for run in (call, uncached)
        )
        end = theirs.shape[-1] - (length - stop)  # A sliding window keeps only the last ones.
        if not 0 < tokens <= min(end, ours.shape[-1]):
            return math.inf
        sides = ours[..., -tokens:], theirs[..., end - tokens : end]
        sizes = [*[1] * (ours.ndim - 1), tokens]
        if batch is not None:
            at = batch - (batch > axis)
            sizes[at] = ours.shape[at]
        where = is_real[:, -tokens:].repeat(max(math.prod(sizes[:-1]) // len(mask), 1), 0)
        return output_error(
            *sides, where.reshape(sizes) if where.size == math.prod(sizes) else None
        )

    if (logits := call.values[decoder.logits]).ndim > 2:
        errors = [error(decoder.logits, 1, 0, logits.shape[1])]
    else:  # It has only those of the last position.
        whole = to_host(uncached.values[decoder.logits])
        errors = [output_error(to_host(logits), whole) if stop == length else math.inf]
    for _, name, axis, batch, is_cross in decoder.caches:
        if axis is not None and not is_cross:
            held = min(stop, uncached.values[name].shape[axis])
            # The new rows count apart too, or a long cache would hide them.
            errors += (error(name, axis, batch, tokens) for tokens in (min(new, held), held))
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
        self, call: Journal, decoder: Decoder, uncached: Journal, span: Span, tolerance: float
    ) -> None:
        self._call, self._decoder, self._span, self._tolerance = call, decoder, span, tolerance
        self._ours, self._makers = _computed(call)
        self._theirs, self._their_makers = _computed(uncached)
        self._ends = {name: name for name in call.graph.outputs}
        """The output that each value is, or becomes when its branch ends."""
        for (_, node), frames in call.calls.items():
            for frame in frames if node.is_if else ():
                passed = passed_out(node, frame.graph).items()
                self._ends |= {inner: self._ends[n] for n, inner in passed if n in self._ends}
        self._expected: dict[str, Value] = {}
        self._wholes: dict[str, Value] = {}
        """Each cache with all tokens, as it is before a sliding window cuts it."""
        for cache in decoder.caches:
            cut = None if cache.is_cross else cut_in(uncached, cache, span.length)
            self._wholes[cache.name] = cut[1] if cut else self._theirs.get(cache.present)
            self._add(cache.name, self._wholes[cache.name])
        errors = self._add_activations()
        errors |= {name: self._add(name, self._theirs.get(end)) for name, end in self._ends.items()}
        if first := next((n for n in self._makers if errors.get(n, 0) > tolerance), None):
            self._add_positions(self._makers[first])

    def reference(self) -> Uncached:
        graph, expected = self._call.graph, self._expected
        top = {name: value for name, value in expected.items() if name in graph.value_names}
        alignment = Alignment({name: Match(name, "name") for name in top}, [], [], False, Layouts())
        return Uncached(top, alignment, expected)

    def add_changed_cache(self, region: Sequence[Node]) -> bool:
        """Expect what is made of a cache, in its shape, to be that cache. Return if any is not."""
        *before, last = region
        caches = [cache for cache in self._decoder.caches if cache.name in self._expected]
        made = [self._theirs.get(self._ends.get(name, name)) for name in last.outputs]
        grown = (c for c in caches if any(is_same(x, self._wholes[c.name]) for x in made))
        wanted = [cache.name for cache in grown if cache.name not in last.reads]
        origins = {cache.name: cache.name for cache in caches}
        for node in (node for node in before if not has_trait(node, "reads_shape")):
            for origin in [origins[read] for read in node.reads if read in origins][:1]:
                origins |= dict.fromkeys(node.outputs, origin)
                cache = self._expected[origin if origin in wanted or not wanted else wanted[0]]
                for name in node.outputs:
                    found = nearest_cut(self._ours.get(name), cache, self._span)
                    if found and found[0].shape == cache.shape and found[1] > self._tolerance:
                        self._expected[name] = cache
                        return True
        return False

    def _add(self, name: str, theirs: Value) -> float:
        """Expect a part of their value, if one fits, and return how far ours is from it."""
        if found := nearest_cut(self._ours.get(name), theirs, self._span):
            self._expected[name] = found[0]
        return found[1] if found else 0.0

    def _add_activations(self) -> dict[str, float]:
        """Expect the floats that come of the tokens, and return their errors."""
        decoder, codes, errors = self._decoder, set[str](), {}
        self._activations = {decoder.ids, *(cache.name for cache in decoder.caches)}
        for name, node in self._makers.items():
            # A dynamic quantizer's codes differ with the other tokens, until its scale is back.
            reads = len(codes.intersection(node.reads))
            if node.op_type == "DynamicQuantizeLinear" or (
                reads and (node.op_type, reads) != ("Mul", 2)
            ):
                codes.add(name)
            if not (has_trait(node, "reads_shape") or self._activations.isdisjoint(node.reads)):
                self._activations.add(name)
                if holds_floats(self._ours[name]) and name not in codes:
                    errors[name] = self._add(name, self._theirs.get(name))
        # Two branches can give one name to different steps. Then what follows it agrees again.
        sound = set[str]()
        for name, node in reversed(self._makers.items()):
            is_paired = name in errors and name in self._expected
            if name in sound or (is_paired and errors[name] <= self._tolerance):
                sound.update(() if has_trait(node, "reads_shape") else node.reads)
            twin = self._their_makers.get(name, node)
            is_other = twin is not node and (name in sound or twin.op_type != node.op_type)
            if is_paired and is_other and errors[name] > self._tolerance:
                del self._expected[name], errors[name]
        return errors

    def _add_positions(self, first: Node) -> None:
        """Expect the masks and positions that differ, on their way into the first wrong node."""
        waiting, seen = [(name, True) for name in first.reads], set[str]()
        while waiting:
            name, is_read = waiting.pop()
            if name in self._makers and name not in self._expected and name not in seen:
                seen.add(name)
                is_activation = name in self._activations
                if not is_activation and self._differs(name, is_read=is_read):
                    self._add(name, self._theirs[name])
                waiting += ((read, is_activation) for read in self._makers[name].reads)

    def _differs(self, name: str, *, is_read: bool) -> bool:
        """Whether a position or a mask is wrong. One that no activation reads can count from 0."""
        ours, theirs, (start, stop, length, _) = (
            self._ours[name],
            self._theirs.get(name),
            self._span,
        )
        found = nearest_cut(ours, theirs, self._span)
        if not found or ours.shape == self._theirs[name].shape:
            return False
        local = nearest_cut(ours, theirs, Span(0, stop - start, length))
        is_local = not is_read and local is not None and local[1] <= self._tolerance
        return found[1] > self._tolerance and not is_local


def cut_in(call: Journal, cache: Cache, length: int) -> tuple[Node, Value] | None:
    """Return the node that made a cache shorter than its `length`, and what it was before."""
    short = call.values[name := cache.present].shape
    whole = tuple(length if axis == cache.axis else size for axis, size in enumerate(short))
    if short == whole:
        return None
    values, makers = _computed(call)
    while node := makers.get(name):
        reads = {getattr(values.get(read), "shape", None): read for read in node.reads}
        if whole in reads:
            return node, values[reads[whole]]
        name = reads.get(short, "")
    return None


def _computed(journal: Journal) -> tuple[dict[str, Value], dict[str, Node]]:
    """Return a run's values and their makers, with those of the branches that it took."""
    values, makers = dict(journal.values), dict[str, Node]()
    for step in (step for step in journal.steps if in_branches(step.frames)):
        for name, value in zip(step.node.outputs, results_of(step), strict=False):
            if name and name not in makers:
                values[name], makers[name] = value, step.node
    return values, makers
