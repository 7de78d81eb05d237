"""Find the elements at which NaN and infinity are born: those that no operand explains."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from onnxscope.health import causes
from onnxscope.model.passing import passes_values
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.ops.terms.query import real
from onnxscope.runtime.rerun import Rerun
from onnxscope.trace.extents import (
    INFINITIES,
    NAN,
    as_array,
    kinds_in,
    locate,
    numbers_in,
    parts_of,
    written_in,
)
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Frames, Step, by_name, innermost, operands_of, results_of
from onnxscope.values import HostArray, Value, from_foreign, holds_floats, is_tensor, to_host

FATES = ("output", "swallowed", "pending", "harmless")
"""From worst to best."""
BIRTHS = ("nan", "overflow")
"""What `Births.at` can find."""
KINDS = {"inf": INFINITIES, NAN: frozenset({NAN})}

How: TypeAlias = Literal["given", "replaced", "read", "computed"]
"""An input, a weight or a constant; the user's value; an operand as it is rounded; a result."""


@dataclass(eq=False)
class Birth:
    """Some elements of a value that are NaN or infinite without having got that from others.

    `count`, `index`, `cause` and `frames` describe the first of the `times` that it happened.
    """

    node: Node | None
    value: str
    kind: str
    count: int
    index: tuple[int, ...]
    cause: str
    frames: Frames
    times: int = 1
    fate: str = "harmless"
    ends_at: Node | None = None
    outputs: tuple[str, ...] = ()

    @property
    def harmful(self) -> bool:
        return self.fate != "harmless" and not (self.fate == "pending" and is_mask(self))


def is_mask(birth: Birth) -> bool:
    """Whether it is an infinity that the model's author wrote."""
    return birth.kind == "inf" and birth.cause.endswith(causes.AS_GIVEN)


def is_overflow(birth: Birth) -> bool:
    """Whether it stands for a number, which a wider type would hold."""
    return birth.cause.startswith(causes.OVERFLOW)


class Born(NamedTuple):
    """One time that elements are born."""

    how: How
    name: str
    kind: str
    value: Value
    where: HostArray | None = None
    """Which they are, unless they are all of their kind in the value."""
    unrounded: Value = None
    """The value before rounding made them infinite."""


@dataclass(eq=False)
class Origin:
    """A birth, with each time that it happened by the run of its graph."""

    birth: Birth
    how: How
    times: dict[Frame | None, Born] = field(default_factory=dict)
    around: set[Node] = field(default_factory=set)
    """The nodes whose bodies it happened in."""


class Births:
    """Finds the births of a run. `kinds` says which of NaN and the infinities a value holds."""

    def __init__(
        self,
        journal: Journal,
        kinds: Callable[[Value], Set[str]] = lambda value: kinds_in([value]),
        *,
        sealed: bool = False,
    ) -> None:
        self.journal, self._kinds = journal, kinds
        self._rerun = Rerun(journal, sealed=sealed)
        self._at: dict[Step, list[str]] = {}

    def at(self, step: Step) -> list[str]:
        """Return which of "nan" and "overflow" begin at a step. It reads only that step's values.

        No step makes an input or a weight, so a NaN in one begins at each node that passes it on,
        and so does an overflow from rounding one. An infinity that the model's author wrote, such
        as a mask, is no overflow.
        """
        if step not in self._at:
            found = {born.kind for born in self.of_step(step) if not _is_written(born)}
            made = self._kinds(results_of(step))
            for born in self._of_givens_read(step) if made else ():
                if made & KINDS[born.kind] and not _is_written(born):
                    found.add(born.kind)
            self._at[step] = [NAN] * (NAN in found) + ["overflow"] * ("inf" in found)
        return self._at[step]

    def origins(self) -> list[Origin]:
        """Return every birth, in the order of the run. Their fates are not yet known."""
        journal, found = self.journal, dict[object, Origin]()

        def add(born: Born, frames: Frames, step: Step | None = None) -> None:
            node = step.node if step else None
            key = journal.graph_of(frames), node, *born[:3], born.unrounded is None
            if key not in found:
                found[key] = Origin(self._described(born, frames, step), born.how)
            elif born.how != "given":
                found[key].birth.times += 1
            found[key].times[innermost(frames)] = born
            found[key].around.update(frame.node for frame in frames)

        entered: set[Frame | None] = set()

        def enter(frames: Frames) -> None:
            if innermost(frames) not in entered:
                entered.add(innermost(frames))
                for born in self._of_givens(frames):
                    add(born, frames)

        enter(())
        for step in journal.steps:
            frames = step.frames
            if journal.counts(frames) and all(passes_values(frame.node) for frame in frames):
                for depth in range(len(frames)):
                    enter(frames[: depth + 1])
                for born in self.of_step(step):
                    add(born, frames, step)
                for call in journal.calls_of(step.node, innermost(frames)) or ():
                    enter((*frames, call))
        return [*found.values()]

    def of_step(self, step: Step) -> Iterator[Born]:
        node, kinds = step.node, self._kinds
        if self.journal.options.precision is not None and kinds(operands_of(step)) & INFINITIES:
            seen = self.journal.seen_by(step)
            for name, operand in by_name(node.inputs, operands_of(step)).items():
                if name in seen and operand is not seen[name]:
                    found = self._in_given("read", name, operand, seen[name])
                    yield from (born for born in found if born.unrounded is not None)
        if not kinds(results_of(step)):
            return
        results = by_name(node.outputs, results_of(step))
        if has_trait(node, "constant"):
            for name, value in results.items():
                yield from self._in_given("given", name, value, written_in(node))
            return
        reads, calls = (
            self.journal.reads_of(step),
            self.journal.calls_of(node, innermost(step.frames)),
        )
        held = {*kinds([*reads.values()])}
        for call in calls if calls and passes_values(node) else ():
            held |= kinds([*map(self.journal.values_in(call).get, call.graph.outputs)])
        written = kinds_in(map(numbers_in, node.attributes.values()))
        for name, value in results.items():
            for kind, signs in KINDS.items():
                if kinds(value) & signs and not held & signs:
                    yield Born("given" if written & signs else "computed", name, kind, value)
                elif kinds(value) & signs and not calls:
                    where = self._beside_others(node, reads, name, value, kind)
                    if where is not None and where.any():
                        yield Born("computed", name, kind, value, where)

    @np.errstate(all="ignore")
    def _beside_others(
        self, node: Node, reads: Mapping[str, Value], name: str, result: Value, kind: str
    ) -> HostArray | None:
        """Return the elements that are of a kind even if the operands' are put right."""
        is_cast = node.op_type in ("Cast", "CastLike") or "reduction" in node.attributes
        if (has_trait(node, "never_rounds") and not is_cast) or not is_tensor(result):
            return None
        cured = dict(reads)
        for read, value in reads.items():
            if self._kinds(value) & KINDS[kind]:
                if not is_tensor(value) or locate(value, kind)[0] == value.size > 1:
                    return None
                x = to_host(value)
                cured[read] = np.where(of_kind(x, kind), x.dtype.type(1), x)
        again = (self._rerun.results(node, cured) or {}).get(name)
        if not is_tensor(again) or again.shape != result.shape:
            return None
        return np.asarray(
            of_kind(again.astype(result.dtype), kind) & of_kind(to_host(result), kind)
        )

    def _of_givens(self, frames: Frames) -> Iterator[Born]:
        """Yield what is born in the inputs, weights and replaced values of one run of a graph."""
        graph = self.journal.graph_of(frames)
        for name in dict.fromkeys((*(() if frames else graph.inputs), *graph.weights)):
            yield from self._of_given(name, frames)
        for name in dict.fromkeys(edit.name for edit in self.journal.edits):
            for value in self.journal.replacement(name, innermost(frames)):
                yield from self._in_given("replaced", name, value, self._as_typed(name))

    def _of_given(self, name: str, seen_from: Frames) -> Iterator[Born]:
        frames, versions = self.journal.versions(name, seen_from)
        weights, feeds = self.journal.graph_of(frames).weights, {} if frames else self.journal.feeds
        if versions and (original := feeds.get(name, weights.get(name))) is not None:
            stored = versions[name in feeds and name in weights]
            yield from self._in_given("given", name, stored, original)

    def _of_givens_read(self, step: Step) -> Iterator[Born]:
        position = self.journal.position_of(step.node, step.frames) or 0
        for name in step.node.reads:
            frames, versions = self.journal.versions(name, step.frames)
            if not self.journal.is_replaced(name, innermost(frames), position):
                yield from self._of_given(name, frames)
            elif name not in self.journal.graph_of(frames).producers:
                yield from self._in_given("replaced", name, versions[-1], self._as_typed(name))

    def _as_typed(self, name: str) -> Value:
        """Return the user's latest replacement for a value, before it was rounded."""
        given = next(edit.value for edit in reversed(self.journal.edits) if edit.name == name)
        with suppress(TypeError, ValueError):  # A sequence or a map.
            return np.asarray(from_foreign(given), float)
        return None

    def _in_given(self, how: How, name: str, stored: Value, original: Value) -> Iterator[Born]:
        """Tell the elements that were given so from those that rounding made infinite."""
        kinds = self._kinds(stored)
        if NAN in kinds:
            yield Born(how, name, NAN, stored)
        if not kinds & INFINITIES:
            return
        if not (holds_floats(stored) and holds_floats(original)) or stored.dtype == original.dtype:
            yield Born(how, name, "inf", stored)
            return
        if original.shape != stored.shape:  # ConstantOfShape has one number for all.
            original = np.resize(original, stored.shape)
        infinite, given = of_kind(to_host(stored), "inf"), of_kind(to_host(original), "inf")
        for where, unrounded in ((infinite & ~given, original), (infinite & given, None)):
            if where.any():
                yield Born(how, name, "inf", stored, np.asarray(where), unrounded)

    def _described(self, born: Born, frames: Frames, step: Step | None) -> Birth:
        array = next(as_array(p) for p in parts_of(born.value) if self._kinds(p) & KINDS[born.kind])
        if born.where is None:
            count, index = locate(array, born.kind)
        else:
            count = int(np.count_nonzero(born.where))
            index = tuple(map(int, np.unravel_index(born.where.argmax(), array.shape)))
        if born.how == "read":
            cause = f"{causes.overflow(array)}, on reading it"
        elif step and born.how == "computed":
            held = self._kinds(operands_of(step))
            cause = causes.cause_of(step.node, operands_of(step), held, array, index, born.kind)
        else:
            is_fed = not frames and born.name in self.journal.feeds
            role = "a constant" if step else "the input" if is_fed else "the weight"
            role = "the replacement" if born.how == "replaced" else role
            cause = causes.cause_in_given(born.unrounded, array, index, role)
        node = step.node if step else None
        return Birth(node, born.name, born.kind, count, index, cause, frames)


def of_kind(x: HostArray, kind: str) -> HostArray:
    """Return which elements are "nan", or which are "inf"."""
    return np.asarray(
        (np.isnan if kind == NAN else np.isinf)(x if x.dtype.kind == "f" else real(x))
    )


def _is_written(born: Born) -> bool:
    return born.kind == "inf" and born.how in ("given", "replaced") and born.unrounded is None
