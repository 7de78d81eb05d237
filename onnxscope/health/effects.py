"""Find out what a birth does: put its elements right, and see which outputs change.

An overflow is put right by its true value, a true infinity by a huge number, and a NaN by any.
Only the nodes that the change reaches run again, in float64, and they take the branches and trips
of the recorded run. Each runs with the birth and without it, so that rounding cancels. What other
births have left in its operands is mended for both, or one NaN would hide another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from onnxscope.device.base import CPU
from onnxscope.health.births import KINDS, Born, Origin, is_mask, is_overflow
from onnxscope.health.changes import (
    Change,
    at_birth,
    both_versions,
    changes_among,
    spoiled,
    swallower_of,
)
from onnxscope.health.spreading import DecisiveError, Spreader
from onnxscope.model.passing import passes_values
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.runtime.bodies import Control
from onnxscope.runtime.rerun import Rerun
from onnxscope.trace.extents import NAN
from onnxscope.trace.journal import END, Journal
from onnxscope.trace.steps import Frame, Frames, Step, innermost, owner_of
from onnxscope.values import HostArray, Value

_NEARLY_ALL = 0.9  # Where all elements have moved, some have by less than rounding.


class _Fate(NamedTuple):
    name: str = "harmless"
    ends_at: Node | None = None
    outputs: tuple[str, ...] = ()


class _Bottleneck(NamedTuple):
    """The elements of a value that carried all of a birth's effect, as packed bits."""

    changed: HostArray
    off: HostArray
    """Those that have changed by more than rounding."""
    is_nonfinite: bool

    def covers(self, other: _Bottleneck) -> bool:
        if self.is_nonfinite != other.is_nonfinite or (other.off & ~self.changed).any():
            return False
        shared, needed = (np.bitwise_count(x).sum() for x in (self.off & other.off, other.off))
        return bool(shared >= (1 if self.is_nonfinite else _NEARLY_ALL) * needed)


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
        self.bottlenecks: dict[str, tuple[_Bottleneck, _Fate]] = {}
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
        needed, size = group, len(group)
        while size := size // 2:  # Leave out ever smaller parts that the harm does without.
            for part in [needed[start : start + size] for start in range(0, len(needed), size)]:
                others = [other for other in needed if other not in part]
                if others and (without := _Trial(self, others).fate()).name != "harmless":
                    needed, fate = others, without
        for origin in needed:
            _assign(origin, fate)
        self._settle_together([origin for origin in group if origin not in needed])


def _assign(origin: Origin, fate: _Fate) -> None:
    origin.birth.fate, origin.birth.ends_at, origin.birth.outputs = fate


class _Trial:
    """One pass over a run, with some births put right. They are all overflows, or none is."""

    def __init__(self, effects: Effects, origins: Sequence[Origin]) -> None:
        self._effects, self._journal = effects, effects.journal
        self._rerun, self._origins = effects.rerun, origins
        # The nodes where they are born, and those around these.
        self._birthplaces = {
            node for origin in origins for node in (origin.birth.node, *origin.around)
        }
        self._is_mask = all(is_mask(origin.birth) for origin in origins)
        births = [origin.birth for origin in origins]
        self._spreader = Spreader(
            effects.journal, effects.rerun, effects.kinds, effects.born, births
        )
        self._is_replacement = any(origin.how == "replaced" for origin in origins)
        self._changes: dict[Frame | None, dict[str, Change]] = {}
        self._waiting: list[Change] = []  # For nodes that have not run.
        self._bottlenecks: dict[str, _Bottleneck] = {}
        self._last_reader: Node | None = None

    def fate(self) -> _Fate:
        early = None
        try:
            self._follow_graph((), {})
        except _Stopped as stop:
            early = stop.fate
        except DecisiveError as error:
            early = _Fate("swallowed", error.swallower)
        reached, swallowers = [], []
        for name, change in self._read(self._journal.graph.outputs, (), END).items():
            _, off, is_nonfinite = spoiled(self._journal.values[name], change)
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
            self._effects.bottlenecks |= {
                name: (neck, fate) for name, neck in self._bottlenecks.items()
            }
        return fate

    def _born(self, how: str, frame: Frame | None, node: Node | None = None) -> list[Born]:
        found = (o.times.get(frame) for o in self._origins if (o.how, o.birth.node) == (how, node))
        return [*filter(None, found)]

    def _follow_graph(self, frames: Frames, changes: dict[str, Change]) -> None:
        journal, frame = self._journal, innermost(frames)
        graph, self._changes[frame] = journal.graph_of(frames), changes
        for born in self._born("given", frame):
            changes[born.name] = at_birth(born, changes.get(born.name), born.unrounded)
        may_skip = journal.ended and not (journal.error or self._is_replacement)
        for place, node in enumerate(graph.nodes):
            if may_skip and node not in self._birthplaces and not any(self._changes.values()):
                continue
            position, step = journal.position_of(node, frames), journal.step_of(node, frames)
            reads = self._read(node.reads, frames, END if position is None else position)
            if step and not reads and node not in self._birthplaces:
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
                self._pass_bottleneck(*next(iter(changes.items())))

    def _pass_bottleneck(self, name: str, change: Change) -> None:
        """End the trial if an earlier one has shown that so much harm here reaches an output."""
        if len(self._origins) > 1 or self._is_mask or self._journal.edits:
            return
        changed, off, is_nonfinite = spoiled(self._journal.values[name], change)
        neck = _Bottleneck(np.packbits(changed), np.packbits(off), is_nonfinite)
        known, fate = self._effects.bottlenecks.get(name, (None, _Fate()))
        if known and neck.covers(known):
            is_own = fate.name == "swallowed" and change.swallower
            raise _Stopped(fate._replace(ends_at=change.swallower) if is_own else fate)
        if off.any():
            self._bottlenecks[name] = neck

    def _read(self, names: Iterable[str], frames: Frames, position: int) -> dict[str, Change]:
        found: dict[str, Change] = {}
        for name in names:
            frame = innermost(owner_of(name, frames))
            if self._journal.edits and self._journal.is_replaced(name, frame, position):
                for born in self._born("replaced", frame):
                    if born.name == name:
                        found[name] = at_birth(born, found.get(name), born.unrounded)
            elif change := self._changes.get(frame, {}).get(name):
                found[name] = change
        return found

    def _follow_node(
        self, node: Node, frames: Frames, step: Step | None, changes: dict[str, Change]
    ) -> dict[str, Change]:
        frame = innermost(frames)
        for born in self._born("read", frame, node):
            changes[born.name] = at_birth(born, changes.get(born.name), born.unrounded)
        calls = self._journal.calls_of(node, frame) if passes_values(node) else None
        if calls is not None:
            made = self._through_bodies(node, frames, calls, changes)
        if step is None:
            raise _Stopped
        if calls is None:
            made = self._spreader.through(step, changes) if changes else {}
            if changes and not made and not has_trait(node, "reads_shape"):
                self._last_reader = node
        for born in self._born("given", frame, node):
            made[born.name] = at_birth(born, made.get(born.name), born.unrounded)
        for born in self._born("computed", frame, node):
            rights = {name: change.right for name, change in changes.items()}
            exact = {} if born.kind == NAN else self._spreader.run(step, rights) or {}
            made[born.name] = at_birth(born, made.get(born.name), exact.get(born.name))
        return made

    def _through_bodies(
        self, node: Node, frames: Frames, calls: Sequence[Frame], changes: Mapping[str, Change]
    ) -> dict[str, Change]:
        """Have the node's own driver slice and stack both versions of its values."""
        journal = self._journal
        deciding = node.inputs[: {"If": 1, "Loop": 2}.get(node.operator, 0)]
        if decisive := [changes[name] for name in deciding if name in changes]:
            raise DecisiveError(node, decisive)
        seen = journal.values_at(journal.position_of(node, frames) or 0, frames)
        drive = self._rerun.engine.drivers[node]
        drivers = [
            drive(node, side, seen, CPU) for side in both_versions(node.inputs, seen, changes)
        ]
        sent: Sequence[list[Value] | None] = (None, None)
        swallower = swallower_of(changes.values())
        for call in calls:
            inside, graph = (*frames, call), call.graph
            wrong, right = map(_resumed, drivers, sent)
            self._follow_graph(inside, changes_among(graph.inputs, wrong, right, swallower))
            results = self._read(graph.outputs, inside, END)
            if node.operator == "Loop" and graph.outputs[0] in results:
                raise DecisiveError(node, [results[graph.outputs[0]]])
            swallower = swallower_of(results.values()) or swallower
            sent = both_versions(graph.outputs, journal.values_at(END, inside), results)
            del self._changes[call]
        if not journal.step_of(node, frames):
            raise _Stopped
        wrong, right = map(_resumed, drivers, sent)
        return changes_among(node.outputs, wrong, right, swallower)


def _resumed(driver: Control, results: list[Value] | None) -> Sequence[Value]:
    """Return the arguments of a driver's next body or, at its end, its node's results."""
    try:
        return driver.send(results).arguments  # type: ignore[arg-type]
    except StopIteration as stop:
        return [*stop.value]
