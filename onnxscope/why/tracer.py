"""Find the elements of a run, and what each was made from."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, Protocol

import numpy as np

from onnxscope.errors import InputError, UnknownNameError
from onnxscope.model.program import Graph, Node
from onnxscope.ops.registry import RULES, has_trait
from onnxscope.ops.terms.query import Index, Part, Query, differ, layout_of, number_at, read, real
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.rerun import Rerun
from onnxscope.runtime.run import Run
from onnxscope.text import listing
from onnxscope.trace.journal import END, Journal
from onnxscope.trace.names import ByName
from onnxscope.trace.steps import Frames, Step, innermost, operands_of, owner_of, results_of
from onnxscope.values import HostArray, Value, to_host
from onnxscope.why.asking import checked_index
from onnxscope.why.bodies import Place, behind_argument, behind_result, can_cross
from onnxscope.why.element import Derivation, Element, Role
from onnxscope.why.probing import guessed, probed
from onnxscope.why.weighing import Terms, between, by_difference, by_size

_GATE = 2.0  # A factor up to this may only open or close another.


class OtherSide(Protocol):
    """What a run is compared with."""

    ours_is_actual: bool

    def value(self, name: str, frames: Frames, ours: Value) -> Value:
        """Return their value in the shape of ours, or ours if nothing can stand for theirs."""

    def follows(self, frames: Frames) -> bool:
        """Whether a run of a body has been compared."""

    def is_culprit(self, name: str, frames: Frames, index: Index) -> bool:
        """Whether a culprit adds more to an element's difference than it inherits."""

    def remark(self, name: str, frames: Frames) -> str:
        """Say what the comparison has found about a value at which a difference begins."""


class _Around(NamedTuple):
    """Where a node is in its own run, if it has run again in one of its own."""

    tracer: Tracer
    frames: Frames
    position: int


class Tracer:
    """Answers `why` for one run or, given the `other` side, for its difference from that."""

    def __init__(
        self,
        journal: Journal,
        other: OtherSide | None = None,
        *,
        sealed: bool = False,
        around: _Around | None = None,
    ) -> None:
        self.journal, self.other, self._around = journal, other, around
        self._rerun = Rerun(journal, sealed=sealed)
        self._opened: dict[Step, Tracer | None] = {}

    def ask(self, name: str, index: Any, frames: Frames = (), position: int = END) -> Element:
        """Return the element that a user asks for, as a graph sees it at a position."""
        journal, frames = self.journal, self.checked_frames(frames)
        if not isinstance(name, str):
            raise InputError(f"why takes the name of a value, not {type(name).__name__}.")
        values = ByName(journal, journal.values_at(position, frames), position)
        if name not in values:
            raise UnknownNameError(values.why_missing(name))
        index = checked_index(name, values[name], index)
        return self.element(name, index, values.frames_of(name, frames), position)

    def checked_frames(self, given: Any) -> Frames:
        frames, calls = (
            tuple(given) if isinstance(given, Sequence) else (given,),
            self.journal.calls,
        )
        for around, frame in zip((None, *frames), frames, strict=False):
            if frame not in calls.get((around, getattr(frame, "node", None)), ()):  # type: ignore[arg-type]
                raise InputError("frames takes those of a step, finding or birth of this run.")
        return frames

    def element(self, name: str, index: Index, frames: Frames, position: int) -> Element:
        journal, frames, around = self.journal, owner_of(name, frames), self._around
        graph = journal.graph_of(frames)
        if around and not frames and name not in graph.producers:
            return around.tracer.element(name, index, around.frames, around.position)
        self._check_kept([name])
        value = journal.values_at(position, frames)[name]
        number, expected = number_at(value, index), None
        if other := self.other:
            expected = number_at(other.value(name, frames, value), index)
            if not other.ours_is_actual:
                number, expected = expected, number
        node = self._maker(name, frames, position)
        frames = (*around.frames, *frames) if around else frames
        return Element(name, index, number, node, frames, expected, self, position)

    @np.errstate(all="ignore")
    def derive(self, element: Element) -> Derivation:
        frames, name = self._own(element.frames), element.name
        if self.journal.is_replaced(name, innermost(frames), element._position):
            found = Derivation(note="It was put there in the place of the run's own value.")
        elif element.node is None:
            found = Derivation()
        elif frames and element.node is frames[-1].node:
            found = self._from_around(element, frames)
        else:
            found = self._from_step(element, frames)
        if not (other := self.other):
            return found
        is_culprit = other.is_culprit(name, frames, element.index)
        if is_culprit or not found.terms:
            found = found._replace(note=other.remark(name, frames) or found.note)
        return found._replace(is_culprit=is_culprit)

    def kind_of(self, element: Element) -> str:
        return "input" if not element.frames and element.name in self.journal.feeds else "weight"

    def _own(self, frames: Frames) -> Frames:
        return frames[len(self._around.frames) :] if self._around else frames

    def _maker(self, name: str, frames: Frames, position: int) -> Node | None:
        journal = self.journal
        if not (node := (graph := journal.graph_of(frames)).producers.get(name)):
            return frames[-1].node if frames and name not in graph.weights else None
        if position == END or journal.step_of(node, frames, position):
            return node
        # Some exporters use a name twice.
        earlier = (each for each in graph.nodes[::-1] if name in each.outputs)
        return next((each for each in earlier if journal.step_of(each, frames, position)), None)

    def _check_kept(self, names: Sequence[str]) -> None:
        if lacking := [name for name in names if name and not self.journal.keeps(name)]:
            raise InputError(
                f"To go on, it needs {listing(lacking)}, which the trace did not keep. Add that "
                "to keep=, or record without it."
            )

    def _from_around(self, element: Element, frames: Frames) -> Derivation:
        """Derive an element of a body's input."""
        journal, around, frame = self.journal, frames[:-1], frames[-1]
        node, place = frame.node, None
        position = journal.position_of(node, around) or 0
        if can_cross(node):
            seen = journal.values_at(position, around)
            operands = [seen.get(name) for name in node.inputs]
            calls = journal.calls[innermost(around), node]
            place = behind_argument(frame, calls, element.name, element.index, operands)
        if not place:
            return Derivation(note="The node gives it to its body.")
        return self._passing([(place, "moved")], around, position)

    def _from_step(self, element: Element, frames: Frames) -> Derivation:
        journal, node = self.journal, element.node
        assert node
        if not node.reads or has_trait(node, "constant"):
            return Derivation()
        if has_trait(node, "reads_shape"):
            return Derivation(note=f"It comes from the shape of {node.inputs[0]!r}.")
        step, position = journal.step_of(node, frames), journal.position_of(node, frames)
        assert step
        assert position is not None
        if (
            node.bodies
            and can_cross(node)
            and (found := self._from_bodies(element, step, position))
        ):
            return found
        self._check_kept([*node.reads, *node.outputs[:1]])
        return self._from_operands(element, step, position)

    def _from_bodies(self, element: Element, step: Step, position: int) -> Derivation | None:
        """Derive an element of the result of a node with bodies, if those can be followed."""
        node, frames = step.node, step.frames
        if (calls := self.journal.calls_of(node, innermost(frames))) is None:
            if not (inner := None if self.other else self._open(step, position)):
                return None
            found = inner.derive(inner.element(element.name, element.index, (), END))
            device = self.journal.options.device
            return found._replace(note=f"{device} ran it as one. Its inside ran again on cpu.")
        place = behind_result(node, calls, element.name, element.index)
        is_followed = not (self.other and place.call) or self.other.follows((*frames, place.call))
        places: list[tuple[Place, Role]] = [(place, "moved")] if is_followed else []
        if node.is_if:
            places.append((Place(node.inputs[0], (0,) * operands_of(step)[0].ndim), "chooser"))
        found = self._passing(places, frames, position)
        return found if found.terms or is_followed else None

    def _open(self, step: Step, position: int) -> Tracer | None:
        """Run a node again whose bodies a runtime did not show."""
        if step not in self._opened and not self._rerun.sealed:
            node, engine = step.node, self._rerun.engine
            self._check_kept(node.reads)
            seen = self.journal.reads_of(step)
            graph = Graph("", (node,), node.reads, (), {}, {}, ())
            alone = Engine(replace(engine.program, graph=graph), engine.options)
            run = Run.start(alone, {name: to_host(seen[name]) for name in node.reads}).finish()
            tracer = Tracer(run.journal, around=_Around(self, step.frames, position))
            has_ended = not run.journal.error
            is_alike = has_ended and layout_of(results_of(step)) == layout_of(
                results_of(run.journal.steps[-1])
            )
            self._opened[step] = tracer if is_alike else None
        return self._opened.get(step)

    def _passing(
        self, places: Sequence[tuple[Place, Role]], frames: Frames, position: int
    ) -> Derivation:
        terms = []
        for (name, index, call), role in places:
            term = self.element(
                name, index, *(((*frames, call), END) if call else (frames, position))
            )
            term.role, term.share = role, float(role == "moved" or bool(self.other))
            if not self.other or differ(np.array(term.number), np.array(term.expected)):
                terms.append(term)
        return Derivation(terms[-1:] if self.other else terms)

    def _from_operands(self, element: Element, step: Step, position: int) -> Derivation:
        node, frames, other = step.node, step.frames, self.other
        names: Sequence[str] = node.inputs
        query = self._query(element, step)
        parts = query and RULES[node.domain, node.op_type](query)
        if approximate := parts is None:
            names, parts = self._probed(element, step)
        parts = [part for part in parts or () if part.numbers.size]
        result = real(
            read(results_of(step)[node.outputs.index(element.name)], element.index)
        ).item()
        if other:
            seen = self.journal.values_at(position, frames)
            theirs = [other.value(n, frames, seen[n]) if n else None for n in names]
            results = [*map(other.value, node.outputs, repeat(frames), results_of(step))]
            gap = (
                result - real(read(results[node.outputs.index(element.name)], element.index)).item()
            )
            if query and not approximate:
                parts = between(parts, query, replace(query, operands=theirs, results=results))
            weights = by_difference(parts, [read(theirs[p.operand], p.box) for p in parts], gap)
        else:
            if len(parts) > 1 and not approximate:
                parts = self._data_first(parts, step, result)
            weights = by_size(parts, result)

        def term(operand: int, index: Index) -> Element:
            return self.element(names[operand], index, frames, position)

        return Derivation(Terms(parts, weights, term), weights.note, approximate)

    def _query(self, element: Element, step: Step) -> Query | None:
        """Return the question for the node's rule, if it has one and runs on our kernel."""
        node = step.node
        if (node.domain, node.op_type) not in RULES or not (own := self._rerun.own_kernel(node)):
            return None
        values = operands_of(step), results_of(step)
        output = node.outputs.index(element.name)
        return Query(node, own.kernel, own.attributes, *values, output, element.index)

    def _data_first(self, parts: list[Part], step: Step, result: float) -> list[Part]:
        """Order parts for when their elements weigh the same, as two factors do.

        What is the same for many elements says least about one. So data lead, then larger tensors,
        and a single constant such as an exponent has no influence at all.
        """
        if parts[0].role not in ("term", "operand"):
            return parts
        wires, operands = self._rerun.engine.dataflow.operands[step.node], operands_of(step)
        varies = any(wire.varies for wire in wires)

        def order(part: Part) -> tuple[bool, bool, int, float, float]:
            size, is_fixed = operands[part.operand].size, not wires[part.operand].varies
            is_setting = part.role == "operand" and is_fixed and varies and size == 1
            if is_setting and math.isfinite(result * real(part.numbers).item()):
                part.sizes = np.zeros(1)
            # Of small factors the later may be a gate on the other, as in GELU's x * (1 + erf).
            magnitude, maker = abs(real(part.numbers[:1]).item()), wires[part.operand].producer
            return (
                part.role == "chooser",
                is_fixed,
                -size,
                -max(magnitude, _GATE),
                maker.id if maker else -magnitude,
            )

        return sorted(parts, key=order)

    def _probed(self, element: Element, step: Step) -> tuple[Sequence[str], list[Part]]:
        """Return the names of the values that the general method has tried, and what it found."""
        node, frames, own = step.node, step.frames, self._rerun.own_kernel(step.node)
        reads = self.journal.reads_of(step)
        settings = {*own.kernel.numbers} if own else set()
        data = {name for place, name in enumerate(node.inputs) if place not in settings}
        names = [name for name in node.reads if name in data or name not in node.inputs]
        other = self.other
        theirs = {n: other.value(n, frames, reads[n]) for n in node.reads} if other else None
        parts = probed(partial(self._computed, element), names, reads, element.index, theirs)
        return names, guessed(names, reads, element.index) if parts is None else parts

    def _computed(self, element: Element, reads: Mapping[str, Value]) -> HostArray | None:
        assert element.node
        if (results := self._rerun.results(element.node, reads)) is None:
            return None
        try:
            return read(results[element.name], element.index)
        except LookupError:  # Other operands can give it another shape.
            return None


def tracer_of(element: Element) -> Tracer:
    """Return the tracer of the run that the user asked about."""
    tracer = element._source
    assert isinstance(tracer, Tracer)
    while tracer._around:
        tracer = tracer._around.tracer
    return tracer
