"""Find out what a birth does: put its elements right, and see which outputs change.

An overflow is put right by its true value, a true infinity by a huge number, and a NaN by any.
Only the nodes that the change reaches run again, in float64, and they take the branches and trips
of the recorded run. Each runs with the birth and without it, so that rounding cancels. What other
births have left in its operands is mended for both, or one NaN would hide another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxscope.device.base import CPU
from onnxscope.health import causes
from onnxscope.health.births import KINDS, Born, Origin, is_mask, is_overflow
from onnxscope.health.changes import (
    HUGE,
    Change,
    begun,
    changes_among,
    compared,
    each,
    mended,
    spoiled,
    stood_in,
    swallower_of,
    tensors,
)
from onnxscope.model.passing import passes_values
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.ops.terms.query import differ, layout_of, real
from onnxscope.runtime.bodies import Control
from onnxscope.runtime.rerun import Rerun
from onnxscope.trace.extents import NAN, locate
from onnxscope.trace.journal import END, Journal
from onnxscope.trace.steps import Frame, Frames, Step, by_name, innermost, owner_of, results_of
from onnxscope.values import HostArray, Value, holds_floats, is_tensor, to_host

_NEARLY_ALL = 0.9  # Where all elements have moved, some have by less than rounding.


class _Fate(NamedTuple):
    name: str = "harmless"
    ends_at: Node | None = None
    outputs: tuple[str, ...] = ()


class _Neck(NamedTuple):
    """A value that carried all of a birth's effect, with the elements that were off."""

    off: HostArray
    """Packed into bits."""
    is_nonfinite: bool

    def covers(self, other: _Neck) -> bool:
        shared, needed = (
            np.bitwise_count(bits).sum() for bits in (self.off & other.off, other.off)
        )
        return self.is_nonfinite == other.is_nonfinite and bool(shared >= _NEARLY_ALL * needed)


class _Stopped(Exception):  # noqa: N818, since it is no error.
    """A trial ends early: with its fate, or since the run has no more steps."""

    def __init__(self, fate: _Fate | None = None) -> None:
        self.fate = fate


class Effects:
    """Settles the fates of a run's births. `kinds` says which of NaN and infinity a value holds."""

    def __init__(
        self, journal: Journal, origins: Sequence[Origin], kinds: Callable[[Value], Set[str]]
    ) -> None:
        self.journal, self._origins, self.kinds = journal, origins, kinds
        self.rerun = Rerun(journal, np.dtype(np.float64))
        self.born: dict[tuple[Frame | None, str], list[Born]] = {}
        """By the run of a graph, and the value."""
        for origin in origins:
            for frame, born in origin.times.items():
                self.born.setdefault((frame, born.name), []).append(born)
        self.necks: dict[str, tuple[_Neck, _Fate]] = {}
        """Those of harmful births. One that spoils as much there is not followed to the end."""

    @np.errstate(all="ignore")
    def settle(self) -> None:
        """Give each birth its `fate`, `ends_at` and `outputs`."""
        for origin in reversed(self._origins):
            _assign(origin, self._fate_by_elimination(origin) or _Trial(self, [origin]).fate())
        # Births can hide each other, as two that each make a factor 0 do.
        for overflows in (True, False):
            group = [o for o in self._origins if is_overflow(o.birth) == overflows]
            self._settle_together(
                [o for o in group if o.birth.fate == "harmless" and not is_mask(o.birth)]
            )

    def _fate_by_elimination(self, origin: Origin) -> _Fate | None:
        """What an output holds is from the only birth of that kind, if there is just one."""
        kind, journal = origin.birth.kind, self.journal
        if any(other is not origin and other.birth.kind == kind for other in self._origins):
            return None
        names = dict.fromkeys(journal.graph.outputs)
        reached = tuple(
            name for name in names if self.kinds(journal.values.get(name)) & KINDS[kind]
        )
        return _Fate("output", None, reached) if reached else None

    def _settle_together(self, group: list[Origin]) -> None:
        if len(group) < 2 or (fate := _Trial(self, group).fate()).name == "harmless":
            return
        needed = group
        for origin in group:
            others = [other for other in needed if other is not origin]
            if (without := _Trial(self, others).fate()).name != "harmless":
                needed, fate = others, without
        for origin in needed:
            _assign(origin, fate)
        self._settle_together([origin for origin in group if origin not in needed])


def _assign(origin: Origin, fate: _Fate) -> None:
    origin.birth.fate, origin.birth.ends_at, origin.birth.outputs = fate


class _Trial:
    """One pass over a run, with some births put right. They are all overflows, or none is."""

    def __init__(self, effects: Effects, origins: Sequence[Origin]) -> None:
        self._effects, self._journal, self._kinds = effects, effects.journal, effects.kinds
        self._rerun, self._origins = effects.rerun, origins
        self._homes = {node for origin in origins for node in (origin.birth.node, *origin.around)}
        self._is_mask = all(is_mask(origin.birth) for origin in origins)
        self._is_overflow = any(is_overflow(origin.birth) for origin in origins)
        self._is_replacement = any(origin.how == "replaced" for origin in origins)
        self._changes: dict[Frame | None, dict[str, Change]] = {}
        self._waiting: list[Change] = []  # For nodes that have not run.
        self._necks: dict[str, _Neck] = {}
        self._last_reader: Node | None = None

    def fate(self) -> _Fate:
        early = None
        try:
            self._follow_graph((), {})
        except _Stopped as stop:
            early = stop.fate
        reached, swallowers = [], []
        for name, change in self._read(self._journal.graph.outputs, (), END).items():
            off, is_nonfinite = spoiled(self._journal.values[name], change)
            if is_nonfinite:
                reached.append(name)
            elif off.any():
                swallowers.append(change.swallower or self._origins[0].birth.node)
        swallowers += filter(None, (change.swallower for change in self._waiting))
        fate = early or _Fate("pending" if self._waiting else "harmless")
        if outputs := tuple(dict.fromkeys((*reached, *fate.outputs))):
            fate = _Fate("output", None, outputs)
        elif swallowers:
            fate = _Fate("swallowed", swallowers[0])
        elif fate.name == "harmless":
            return _Fate(ends_at=self._last_reader)
        if fate.name != "pending":
            self._effects.necks |= {name: (neck, fate) for name, neck in self._necks.items()}
        return fate

    def _born(self, how: str, frame: Frame | None, node: Node | None = None) -> list[Born]:
        found = (o.times.get(frame) for o in self._origins if (o.how, o.birth.node) == (how, node))
        return [*filter(None, found)]

    def _follow_graph(self, frames: Frames, changes: dict[str, Change]) -> None:
        journal, frame = self._journal, innermost(frames)
        graph, self._changes[frame] = journal.graph_of(frames), changes
        for born in self._born("given", frame):
            changes[born.name] = begun(born, changes.get(born.name), born.unrounded)
        may_skip = journal.ended and not (journal.error or self._is_replacement)
        for place, node in enumerate(graph.nodes):
            if may_skip and node not in self._homes and not any(self._changes.values()):
                continue
            position, step = journal.position_of(node, frames), journal.step_of(node, frames)
            reads = self._read(node.reads, frames, END if position is None else position)
            if step and not reads and node not in self._homes:
                continue
            try:
                made = self._follow_node(node, frames, step, reads)
            except _Stopped as stop:
                if not stop.fate:
                    later = [name for other in graph.nodes[place:] for name in other.reads]
                    later += graph.outputs if frames else ()
                    self._waiting += self._read(later, frames, END).values()
                raise
            for name in node.outputs:
                changes.pop(name, None)
            changes |= made
            for name in graph.expiring[node]:
                changes.pop(name, None)
            if not frames and len(changes) == 1 and made.keys() >= changes.keys():
                self._pass_neck(*next(iter(changes.items())))

    def _pass_neck(self, name: str, change: Change) -> None:
        """End the trial if an earlier one has shown that so much harm here reaches an output."""
        if len(self._origins) > 1 or self._is_mask or self._journal.edits:
            return
        off, is_nonfinite = spoiled(self._journal.values[name], change)
        neck = _Neck(np.packbits(off), is_nonfinite)
        known, fate = self._effects.necks.get(name, (None, _Fate()))
        if known and neck.covers(known):
            is_own = fate.name == "swallowed" and change.swallower
            raise _Stopped(fate._replace(ends_at=change.swallower) if is_own else fate)
        if off.any():
            self._necks[name] = neck

    def _read(self, names: Iterable[str], frames: Frames, position: int) -> dict[str, Change]:
        found: dict[str, Change] = {}
        for name in names:
            frame = innermost(owner_of(name, frames))
            if self._journal.edits and self._journal.is_replaced(name, frame, position):
                for born in self._born("replaced", frame):
                    if born.name == name:
                        found[name] = begun(born, found.get(name), None)
            elif change := self._changes.get(frame, {}).get(name):
                found[name] = change
        return found

    def _follow_node(
        self, node: Node, frames: Frames, step: Step | None, changes: dict[str, Change]
    ) -> dict[str, Change]:
        frame = innermost(frames)
        for born in self._born("read", frame, node):
            changes[born.name] = begun(born, changes.get(born.name), born.unrounded)
        calls = self._journal.calls_of(node, frame) if passes_values(node) else None
        if calls is not None:
            made = self._through_bodies(node, frames, calls, changes)
        if step is None:
            raise _Stopped
        if calls is None:
            made = self._through_kernel(step, changes) if changes else {}
            if changes and not made and not has_trait(node, "reads_shape"):
                self._last_reader = node
        for born in self._born("given", frame, node):
            made[born.name] = begun(born, made.get(born.name), born.unrounded)
        for born in self._born("computed", frame, node):
            rights = {name: change.right for name, change in changes.items()}
            exact = {} if born.kind == NAN else self._run(step, rights) or {}
            made[born.name] = begun(born, made.get(born.name), exact.get(born.name))
        return made

    def _through_bodies(
        self, node: Node, frames: Frames, calls: Sequence[Frame], changes: Mapping[str, Change]
    ) -> dict[str, Change]:
        """Have the node's own driver slice and stack both versions of its values."""
        journal = self._journal
        deciding = node.inputs[: {"If": 1, "Loop": 2}.get(node.operator, 0)]
        if decisive := [changes[name] for name in deciding if name in changes]:
            raise _decided(node, decisive)
        seen = journal.values_at(journal.position_of(node, frames) or 0, frames)
        drive = self._rerun.engine.drivers[node]
        drivers = [drive(node, side, seen, CPU) for side in _both(node.inputs, seen, changes)]
        sent: Sequence[list[Value] | None] = (None, None)
        swallower = swallower_of(changes.values())
        for call in calls:
            inside, graph = (*frames, call), call.graph
            wrong, right = map(_resumed, drivers, sent)
            self._follow_graph(inside, changes_among(graph.inputs, wrong, right, swallower))
            results = self._read(graph.outputs, inside, END)
            if node.operator == "Loop" and graph.outputs[0] in results:
                raise _decided(node, [results[graph.outputs[0]]])
            swallower = swallower_of(results.values()) or swallower
            sent = _both(graph.outputs, journal.values_at(END, inside), results)
            del self._changes[call]
        if not journal.step_of(node, frames):
            raise _Stopped
        wrong, right = map(_resumed, drivers, sent)
        return changes_among(node.outputs, wrong, right, swallower)

    def _run(self, step: Step, changed: Mapping[str, Value]) -> dict[str, Value] | None:
        reads = {
            name: each(mended, value) if self._kinds(value) else value
            for name, value in self._journal.reads_of(step).items()
            if name not in changed
        }
        return self._rerun.results(step.node, {**reads, **changed})

    def _through_kernel(self, step: Step, changes: Mapping[str, Change]) -> dict[str, Change]:
        node, recorded = step.node, by_name(step.node.outputs, results_of(step))
        if has_trait(node, "reads_shape"):
            return {}
        own = self._rerun.own_kernel(node)
        settings = (*own.kernel.numbers, *own.kernel.sizing) if own else ()
        if any(name in changes for place, name in enumerate(node.inputs) if place in settings):
            raise _decided(node, changes.values())
        if self._is_flooded(step, changes):
            return {
                name: Change(np.broadcast_to(np.nan, x.shape), np.broadcast_to(1.0, x.shape))
                for name, x in recorded.items()
            }
        if (wrong := self._run(step, {name: c.wrong for name, c in changes.items()})) is None:
            return self._through_unknown(node, recorded, changes)
        right = self._put_right(step, changes, wrong)
        made, swallower = {}, swallower_of(changes.values())
        for name, value in recorded.items():
            if right is None or not layout_of(value) == layout_of(wrong[name]) == layout_of(
                right[name]
            ):
                raise _decided(node, changes.values())
            born = self._effects.born.get((innermost(step.frames), name), ())
            if change := compared(node, to_host(value), wrong[name], right[name], born):
                made[name] = change._replace(swallower=swallower or change.swallower)
        return made

    def _put_right(
        self, step: Step, changes: Mapping[str, Change], wrong: Mapping[str, Value]
    ) -> dict[str, Value] | None:
        """Return a node's results without the birth, given those with it."""
        node = step.node

        def run(combine: Callable[[HostArray, HostArray], HostArray]) -> dict[str, Value] | None:
            return self._run(step, {name: each(combine, *c[:2]) for name, c in changes.items()})

        if has_trait(node, "finds_nan") and not self._is_overflow:  # The model expects it.
            return run(lambda a, b: np.where(np.isfinite(real(a)), b, a))
        if (right := run(lambda a, b: b)) is None:
            return None
        name, has_nan_operand = node.outputs[0], _has_nan([c.wrong for c in changes.values()])
        if self._is_mask and causes.takes_masks(node) and is_tensor(wrong.get(name)):
            # A mask is not to blame for a row in which everything is masked.
            right[name] = np.where(wrong[name] == wrong[name], right[name], wrong[name])
        elif node.operator in ("Cast", "CastLike") and wrong[name].dtype.kind in "iu":
            if operand := changes.get(node.inputs[0]):  # No integer stands for NaN or infinity.
                is_undefined = ~np.isfinite(real(operand.wrong)) & (wrong[name] == right[name])
                right[name] = np.where(is_undefined, ~wrong[name], right[name])
        elif not self._is_overflow and has_nan_operand and not all(map(_has_nan, wrong.values())):
            # The NaN may stand for any number, and one of those may give another result.
            for number in (HUGE, -HUGE, 0):
                other = run(partial(_in_place_of_nan, number))
                if other is None or layout_of([*other.values()]) != layout_of([*right.values()]):
                    return None
                right = {n: each(_first_other, wrong[n], right[n], other[n]) for n in right}
        return right

    def _is_flooded(self, step: Step, changes: Mapping[str, Change]) -> bool:
        """Whether it gets nothing but NaN from the birth, and gives nothing else."""

        def is_all_nan(value: Value) -> bool:
            return holds_floats(value) and locate(value, NAN)[0] == value.size > 0

        if any(self._kinds(value) != {NAN} for value in results_of(step)):
            return False
        others = [v for name, v in self._journal.reads_of(step).items() if name not in changes]
        return (
            not (NAN in self._kinds(others) and has_trait(step.node, "selects"))
            and any(is_all_nan(change.wrong) for change in changes.values())
            and all(map(is_all_nan, results_of(step)))
        )

    def _through_unknown(
        self, node: Node, recorded: Mapping[str, Value], changes: Mapping[str, Change]
    ) -> dict[str, Change]:
        """Guess for a node that cannot run here: any NaN or infinity in it is the birth's."""
        made = {
            name: Change(to_host(value), each(stood_in, value))
            for name, value in recorded.items()
            if self._kinds(value)
        }
        if not made and not (self._is_mask and causes.takes_masks(node)):
            raise _decided(node, changes.values())
        return made


def _decided(node: Node, changes: Iterable[Change]) -> _Stopped:
    """A birth that changes a shape, a branch or a trip count is harmful without more ado."""
    return _Stopped(_Fate("swallowed", swallower_of(changes) or node))


def _both(
    names: Sequence[str], values: Mapping[str, Value], changes: Mapping[str, Change]
) -> tuple[list[Value], list[Value]]:
    """Return some values with the birth, and without it."""
    wrong, right = [], []
    for name in names:
        value = to_host(values[name]) if name else None
        change = changes.get(name) or [mended(value) if is_tensor(value) else value] * 2
        wrong.append(change[0])
        right.append(change[1])
    return wrong, right


def _resumed(driver: Control, results: list[Value] | None) -> Sequence[Value]:
    """Return the arguments of a driver's next body or, at its end, its node's results."""
    try:
        return driver.send(results).arguments  # type: ignore[arg-type]
    except StopIteration as stop:
        return [*stop.value]


def _has_nan(value: Value) -> bool:
    return any(bool(np.any(x != x)) for x in tensors(value))


def _in_place_of_nan(number: float, wrong: HostArray, right: HostArray) -> HostArray:
    return (
        np.where(wrong != wrong, right.dtype.type(number), right) if holds_floats(right) else right
    )


def _first_other(wrong: HostArray, first: HostArray, second: HostArray) -> HostArray:
    return np.where(differ(wrong, first), first, second)
