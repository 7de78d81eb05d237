"""Find out what a birth does: put its elements right, and see which outputs change.

An overflow is put right by its true value. A true infinity gets a huge number, and a NaN several
numbers in turn. Only the nodes that the change reaches run again, in float64, and they take the
branches and trips of the recorded run. Each runs twice, with the birth and without it, so that
rounding cancels. What other births have left in its operands is mended for both, or one NaN would
hide another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from onnxscope.device.base import CPU
from onnxscope.health import causes
from onnxscope.health.births import KINDS, Born, Origin, is_mask, of_kind
from onnxscope.model.passing import passes_values
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.ops.terms.query import layout_of, real, tensors_in, with_tensors
from onnxscope.runtime.bodies import Control
from onnxscope.runtime.casts import WIDTHS
from onnxscope.runtime.rerun import Rerun
from onnxscope.trace.extents import NAN, locate
from onnxscope.trace.journal import END, Journal
from onnxscope.trace.steps import Frame, Frames, Step, by_name, innermost, owner_of, results_of
from onnxscope.values import HostArray, Value, holds_floats, is_float, is_tensor, limits_of, to_host

_HUGE, _LARGE = 1e100, 1e50  # What stands for the birth's infinity, and for any other.
_FOR_NAN = (_HUGE, -_HUGE, 0.0)


class _Change(NamedTuple):
    """A value that a birth has changed."""

    wrong: Value
    right: Value
    swallower: Node | None = None
    """The first node on the way that made a finite result of it."""


class _Stopped(Exception):  # noqa: N818, since it is no error.
    """The run has no more steps, or the birth decides what a node does."""

    def __init__(self, decides: Node | None = None) -> None:
        self.decides = decides


@np.errstate(all="ignore")
def settle_fates(
    journal: Journal, origins: Sequence[Origin], kinds: Callable[[Value], Set[str]]
) -> None:
    """Give each birth its `fate`, `outputs` and `ends_at`."""
    rerun = Rerun(journal, np.dtype(np.float64))
    computed: dict[tuple[Frame | None, str], list[Born]] = {}
    for origin in origins:
        for frame, born in origin.times.items():
            computed.setdefault((frame, born.name), []).append(born)
    for origin in origins:
        birth, names = origin.birth, dict.fromkeys(journal.graph.outputs)
        reached = [n for n in names if kinds(journal.values.get(n)) & KINDS[birth.kind]]
        if reached and sum(other.birth.kind == birth.kind for other in origins) == 1:
            birth.fate, birth.outputs = "output", tuple(reached)  # It can be from nowhere else.
            continue
        for stand_in in _FOR_NAN if birth.kind == NAN else (_HUGE,):
            _Trial(journal, rerun, kinds, computed, origin, stand_in).judge()
            if birth.fate != "harmless":
                break


class _Trial:
    """One pass over a run, with one birth put right."""

    def __init__(
        self,
        journal: Journal,
        rerun: Rerun,
        kinds: Callable[[Value], Set[str]],
        born: Mapping[tuple[Frame | None, str], Sequence[Born]],
        origin: Origin,
        stand_in: float,
    ) -> None:
        self._journal, self._rerun, self._kinds, self._born = journal, rerun, kinds, born
        self._origin, self._birth, self._stand_in = origin, origin.birth, stand_in
        self._changes: dict[Frame | None, dict[str, _Change]] = {}
        self._waiting: list[_Change] = []  # For nodes that have not run.

    def judge(self) -> None:
        birth, decides = self._birth, None
        try:
            self._follow_graph((), {})
        except _Stopped as stop:
            decides = stop.decides
        outputs = self._read(self._journal.graph.outputs, (), END)
        effects = {
            name: _effect(to_host(self._journal.values[name]), change)
            for name, change in outputs.items()
        }
        swallowers = [outputs[name].swallower for name in outputs if effects[name] == "swallowed"]
        swallowers += filter(None, (*(change.swallower for change in self._waiting), decides))
        birth.outputs = tuple(name for name in outputs if effects[name] == "output")
        if birth.outputs:
            birth.fate, birth.ends_at = "output", None
        elif swallowers:
            birth.fate, birth.ends_at = "swallowed", swallowers[0] or birth.node
        elif self._waiting:
            birth.fate, birth.ends_at = "pending", None

    def _follow_graph(self, frames: Frames, changes: dict[str, _Change]) -> None:
        journal, origin, frame = self._journal, self._origin, innermost(frames)
        graph, self._changes[frame] = journal.graph_of(frames), changes
        born = origin.times.get(frame)
        if born and origin.how == "given" and not self._birth.node:
            changes[born.name] = self._begun(born, None, born.unrounded)
        for place, node in enumerate(graph.nodes):
            is_home = node is self._birth.node or node in origin.around
            is_idle = not (is_home or any(self._changes.values()) or origin.how == "replaced")
            if is_idle and journal.ended and not journal.error:
                continue
            position = journal.position_of(node, frames)
            reads = self._read(node.reads, frames, END if position is None else position)
            step = journal.step_of(node, frames)
            try:
                if step is None or reads or is_home:
                    made = self._follow_node(node, frames, step, reads)
                    for name in filter(None, node.outputs):
                        changes.pop(name, None)
                    changes |= made
            except _Stopped as stop:
                later = [name for each in graph.nodes[place:] for name in each.reads]
                if not stop.decides:
                    later += graph.outputs if frames else ()
                    self._waiting += self._read(later, frames, END).values()
                raise
            for name in graph.expiring[node]:
                changes.pop(name, None)

    def _read(self, names: Iterable[str], frames: Frames, position: int) -> dict[str, _Change]:
        found = {}
        for name in names:
            frame = innermost(owner_of(name, frames))
            if self._journal.edits and self._journal.is_replaced(name, frame, position):
                born = self._origin.times.get(frame)
                if born and (born.how, born.name) == ("replaced", name):
                    found[name] = self._begun(born, None, None)
            elif change := self._changes.get(frame, {}).get(name):
                found[name] = change
        return found

    def _follow_node(
        self, node: Node, frames: Frames, step: Step | None, changes: dict[str, _Change]
    ) -> dict[str, _Change]:
        journal = self._journal
        born = self._origin.times.get(innermost(frames)) if node is self._birth.node else None
        if born and born.how == "read":
            changes[born.name] = self._begun(born, changes.get(born.name), born.unrounded)
        calls = journal.calls_of(node, innermost(frames)) if passes_values(node) else None
        if calls is not None:
            made = self._through_bodies(node, frames, calls, changes)
        if step is None:
            raise _Stopped
        if calls is None:
            made = self._through_kernel(step, changes) if changes else {}
        if born and born.how != "read":
            exact = born.unrounded
            if born.how == "computed" and born.kind != NAN:
                exact = (self._run(step, changes, "right") or {}).get(born.name)
            made[born.name] = self._begun(born, made.get(born.name), exact)
        elif changes and not made and not has_trait(node, "reads_shape"):
            self._birth.ends_at = node
        return made

    def _through_bodies(
        self, node: Node, frames: Frames, calls: Sequence[Frame], changes: Mapping[str, _Change]
    ) -> dict[str, _Change]:
        """Have the node's own driver slice and stack both versions of its values."""
        journal = self._journal
        deciding = node.inputs[: {"If": 1, "Loop": 2}.get(node.operator, 0)]
        if not changes.keys().isdisjoint(deciding):
            raise _Stopped(node)
        seen = journal.values_at(journal.position_of(node, frames) or 0, frames)
        drive = self._rerun.engine.drivers[node]
        both = self._both(node.inputs, seen, changes)
        drivers = [drive(node, operands, seen, CPU) for operands in both]
        sent: Sequence[list[Value] | None] = (None, None)
        swallower = _swallower(changes.values())
        for call in (*calls, None):
            if call is None and not journal.step_of(node, frames):
                raise _Stopped
            wrong, right = map(_resumed, drivers, sent)
            if call is None:
                break
            inside, graph = (*frames, call), call.graph
            self._follow_graph(inside, _changes(graph.inputs, wrong, right, swallower))
            results = self._read(graph.outputs, inside, END)
            if len(deciding) == 2 and deciding[1] and graph.outputs[0] in results:
                raise _Stopped(node)
            swallower = _swallower(results.values()) or swallower
            sent = self._both(graph.outputs, journal.values_at(END, inside), results)
            del self._changes[call]
        return _changes(node.outputs, wrong, right, swallower)

    def _both(
        self, names: Sequence[str], values: Mapping[str, Value], changes: Mapping[str, _Change]
    ) -> tuple[list[Value], list[Value]]:
        """Return some values with the birth, and without it."""
        wrong, right = [], []
        for name in names:
            value = to_host(values[name]) if name else None
            change = changes.get(name) or [_mended(value) if is_tensor(value) else value] * 2
            wrong.append(change[0])
            right.append(change[1])
        return wrong, right

    def _run(
        self, step: Step, changes: Mapping[str, _Change], side: str
    ) -> dict[str, Value] | None:
        reads = {
            name: _each(_mended, value) if self._kinds(value) else value
            for name, value in self._journal.reads_of(step).items()
            if name not in changes
        }
        changed = {name: getattr(change, side) for name, change in changes.items()}
        return self._rerun.results(step.node, reads | changed)

    def _through_kernel(self, step: Step, changes: dict[str, _Change]) -> dict[str, _Change]:
        node, recorded = step.node, by_name(step.node.outputs, results_of(step))
        if has_trait(node, "reads_shape"):
            return {}
        if own := self._rerun.own_kernel(node):
            settings = (*own.kernel.numbers, *own.kernel.sizing)
            if any(name in changes for place, name in enumerate(node.inputs) if place in settings):
                raise _Stopped(node)
        if self._is_flooded(step, changes):
            return {
                name: _Change(
                    np.broadcast_to(np.nan, x.shape), np.broadcast_to(self._stand_in, x.shape)
                )
                for name, x in recorded.items()
            }
        if has_trait(node, "finds_nan") and not self._birth.cause.startswith(causes.OVERFLOW):
            # The model expects it, so the test's answer is right. An overflow is not expected.
            changes = {
                name: change._replace(right=_each(_keeping_nonfinite, *change[:2]))
                for name, change in changes.items()
            }
        if (wrong := self._run(step, changes, "wrong")) is None:
            return self._through_unknown(node, recorded)
        right = self._run(step, changes, "right")
        made, swallower = {}, _swallower(changes.values())
        for name, value in recorded.items():
            value = to_host(value)
            if right is None or not layout_of(value) == layout_of(wrong[name]) == layout_of(
                right[name]
            ):
                raise _Stopped(node)
            if node.operator in ("Cast", "CastLike") and node.inputs[0] in changes:
                right[name] = _as_undefined(changes[node.inputs[0]].wrong, wrong[name], right[name])
            born = self._born.get((innermost(step.frames), name), ())
            if change := self._compared(node, value, wrong[name], right[name], born):
                made[name] = change._replace(swallower=swallower or change.swallower)
        return made

    def _is_flooded(self, step: Step, changes: Mapping[str, _Change]) -> bool:
        """Whether it gets nothing but NaN from the birth, and gives nothing else."""

        def is_all_nan(value: Value) -> bool:
            return holds_floats(value) and locate(value, NAN)[0] == value.size > 0

        others = [v for name, v in self._journal.reads_of(step).items() if name not in changes]
        return (
            all(self._kinds(value) == {NAN} for value in results_of(step))
            and (NAN not in self._kinds(others) or not has_trait(step.node, "never_rounds"))
            and any(is_all_nan(change.wrong) for change in changes.values())
            and all(map(is_all_nan, results_of(step)))
        )

    def _through_unknown(self, node: Node, recorded: Mapping[str, Value]) -> dict[str, _Change]:
        """Guess for a node that cannot run here: any NaN or infinity in it is the birth's."""
        made = {
            name: _Change(_each(_widened, value), _each(self._stood_in, value))
            for name, value in recorded.items()
            if self._kinds(value)
        }
        if not made and not (is_mask(self._birth) and causes.takes_masks(node)):
            raise _Stopped(node)
        return made

    def _compared(
        self, node: Node, recorded: Value, wrong: Value, right: Value, born: Sequence[Born]
    ) -> _Change | None:
        """Return a recorded result with the birth and without it, if that makes a difference."""
        pairs, is_changed, is_swallowed = [], False, False
        for x, a, b in zip(*map(_tensors, (recorded, wrong, right)), strict=True):
            if not is_float(x.dtype):
                changed = np.asarray(a != b)
                pairs.append((np.where(changed, a, x), np.where(changed, b, x)))
                is_swallowed |= bool(changed.any())
            else:
                finite = np.isfinite(real(x))
                changed = (a != b) & ((a == a) | (b == b))
                # What stays NaN or infinite either way is the birth's still, unless it is new here.
                stays = ~finite & ~np.isfinite(real(a))
                for each in born:
                    stays &= ~(of_kind(x, each.kind) if each.where is None else each.where)
                changed = changed | stays
                if is_mask(self._birth) and causes.takes_masks(node):
                    changed &= a == a  # It is not to blame for a row in which all is masked.
                pairs.append(
                    self._floats(x, a, b, changed, finite) if changed.any() else (_mended(x),) * 2
                )
                is_swallowed |= bool((changed & finite).any())
            is_changed |= bool(changed.any())
        if not is_changed:
            return None
        wrong, right = (with_tensors(recorded, iter(side)) for side in zip(*pairs, strict=True))
        return _Change(wrong, right, node if is_swallowed else None)

    def _floats(
        self, x: HostArray, a: HostArray, b: HostArray, changed: HostArray, finite: HostArray
    ) -> tuple[HostArray, HostArray]:
        base = _mended(x)
        a, b = a.astype(base.dtype, copy=False), b.astype(base.dtype, copy=False)
        moved = np.where(finite & np.isfinite(a) & np.isfinite(b), b + (base - a), b)
        return np.where(changed & ~finite, a, base), np.where(changed, self._stood_in(moved), base)

    def _begun(self, born: Born, earlier: _Change | None, exact: Value) -> _Change:
        """Return the value in which the birth happens. `exact` has the true numbers, if any."""
        value = to_host(born.value)
        wrong, right = earlier[:2] if earlier else [_each(_mended, value)] * 2
        exact = to_host(exact) if layout_of(exact) == layout_of(value) else value

        def put(x: HostArray, new: HostArray, old: HostArray) -> HostArray:
            if not is_float(x.dtype):
                return old
            return np.where(
                of_kind(x, born.kind) if born.where is None else born.where,
                new.astype(old.dtype),
                old,
            )

        right = _each(put, value, _each(self._stood_in, exact), right)
        return _Change(_each(put, value, value, wrong), right, earlier and earlier.swallower)

    def _stood_in(self, x: HostArray) -> HostArray:
        return _mended(x, self._stand_in, _HUGE)


def _effect(recorded: Value, change: _Change) -> str:
    """Return the fate that a change to an output amounts to. One within rounding is harmless."""
    fate = "harmless"
    for x, a, b in zip(*map(_tensors, (recorded, *change[:2])), strict=True):
        changed = a != b
        if is_float(x.dtype):
            if (changed & ~np.isfinite(real(x))).any():
                return "output"
            limits, (a, b) = limits_of(x.dtype), map(real, (a, b))
            allowed = float(limits.eps) * np.abs(b) + float(limits.smallest_normal)
            changed = ~(np.abs(a - b) <= allowed)
        if np.any(changed):
            fate = "swallowed"
    return fate


def _changes(
    names: Sequence[str], wrong: Sequence[Value], right: Sequence[Value], swallower: Node | None
) -> dict[str, _Change]:
    """Return those of some values whose two versions differ."""
    return {
        name: _Change(a, b, swallower)
        for name, a, b in zip(names, wrong, right, strict=False)
        if name and a is not b and any(map(_differ, _tensors(a), _tensors(b)))
    }


def _differ(a: HostArray, b: HostArray) -> bool:
    return a is not b and bool(np.any(a != b))


def _resumed(driver: Control, results: list[Value] | None) -> Sequence[Value]:
    """Return the arguments of a driver's next body or, at its end, its node's results."""
    try:
        return driver.send(results).arguments  # type: ignore[arg-type]
    except StopIteration as stop:
        return [*stop.value]


def _swallower(changes: Iterable[_Change]) -> Node | None:
    return next(filter(None, (change.swallower for change in changes)), None)


def _as_undefined(operand: HostArray, wrong: HostArray, right: HostArray) -> HostArray:
    """No integer stands for NaN or infinity, though a huge number may be cast to the same one."""
    if wrong.dtype.kind not in "iu":
        return right
    return np.where(~np.isfinite(real(operand)) & (wrong == right), ~wrong, right)


def _keeping_nonfinite(wrong: HostArray, right: HostArray) -> HostArray:
    return np.where(np.isfinite(real(wrong)), right, wrong)


def _widened(x: HostArray) -> HostArray:
    return x.astype(np.float64) if x.dtype in WIDTHS else x


def _mended(x: HostArray, nan: float = 1.0, infinity: float = _LARGE) -> HostArray:
    """Return a tensor in which every number is finite, as float64 unless it is quantized."""
    if not is_float(x.dtype):
        return x
    dtype = np.dtype(np.float64) if x.dtype in WIDTHS else x.dtype
    most = float(limits_of(dtype).max)
    nan, infinity = min(max(nan, -most), most), min(infinity, most)
    return np.asarray(np.nan_to_num(real(x), False, nan, infinity, -infinity), dtype)


def _each(function: Callable[..., HostArray], *values: Value) -> Value:
    """Apply a function to the tensors that some values have in each place."""
    return with_tensors(values[0], map(function, *map(_tensors, values)))


def _tensors(value: Value) -> list[HostArray]:
    return [to_host(tensor) for _, tensor in tensors_in(value)]
