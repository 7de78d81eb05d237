"""Carry the changes that a birth has made through one node, by running it with and without them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial

import numpy as np

from onnxscope.health import causes
from onnxscope.health.births import Birth, Born, is_mask, is_overflow
from onnxscope.health.changes import (
    HUGE,
    Change,
    both_versions,
    changes_among,
    compared,
    each,
    mended,
    put_right,
    swallower_of,
    tensors,
)
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.ops.terms.query import differ, layout_of, real
from onnxscope.runtime.rerun import Rerun
from onnxscope.trace.extents import NAN, locate
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Step, by_name, innermost, results_of
from onnxscope.values import HostArray, Value, holds_floats, is_float, limits_of, to_host

_SPLICES = ("SequenceInsert", "SequenceErase", "Identity")


class DecisiveError(Exception):
    """A change decides a shape, a branch or a trip count, and so is harmful without more ado."""

    def __init__(self, node: Node, changes: Iterable[Change]) -> None:
        self.swallower = swallower_of(changes) or node


class Spreader:
    """Follows some births, which are all overflows or none. `born` has every birth of the run."""

    def __init__(
        self,
        journal: Journal,
        rerun: Rerun,
        kinds: Callable[[Value], Set[str]],
        born: Mapping[tuple[Frame | None, str], Sequence[Born]],
        births: Sequence[Birth],
    ) -> None:
        self._journal, self._rerun, self._kinds, self._born = journal, rerun, kinds, born
        self._is_mask, self._is_overflow = all(map(is_mask, births)), any(map(is_overflow, births))
        self._is_arbitrary = any(birth.kind == NAN for birth in births)
        """Whether there is no right number for what has changed, so that any would do."""

    def run(self, step: Step, changed: Mapping[str, Value]) -> dict[str, Value] | None:
        """Return a step's results with some operands changed, and the others mended."""
        reads = {
            name: each(mended, value) if self._kinds(value) else value
            for name, value in self._journal.reads_of(step).items()
            if name not in changed
        }
        return self._rerun.results(step.node, {**reads, **changed})

    def through(self, step: Step, changes: Mapping[str, Change]) -> dict[str, Change]:
        """Return the changes to a step's results, given those to what it reads."""
        node, recorded = step.node, by_name(step.node.outputs, results_of(step))
        if has_trait(node, "reads_shape"):
            return {}
        own, swallower = self._rerun.own_kernel(node), swallower_of(changes.values())
        for place in (*own.kernel.numbers, *own.kernel.sizing) if own else ():
            change = changes.get(node.inputs[place]) if place < len(node.inputs) else None
            if change and not holds_floats(change.right):
                raise DecisiveError(node, changes.values())
        if own and node.op_type in _SPLICES and isinstance(results_of(step)[0], list):
            # A Loop that grows a sequence must not have each item looked at in each iteration.
            sides = both_versions(node.inputs, self._journal.reads_of(step), changes)
            first, second = ([own.kernel.function(np, *operands)] for operands in sides)
            return changes_among(node.outputs, first, second, swallower)
        if self._is_flooded(step, changes):
            self._is_arbitrary |= not self._is_overflow
            return {
                name: Change(np.broadcast_to(np.nan, x.shape), np.broadcast_to(1.0, x.shape))
                for name, x in recorded.items()
            }
        if (wrong := self.run(step, {name: c.wrong for name, c in changes.items()})) is None:
            return self._guessed(node, recorded, changes)
        right, made = self._without_it(step, changes, wrong), {}
        for name, value in recorded.items():
            if right is None or not layout_of(value) == layout_of(wrong[name]) == layout_of(
                right[name]
            ):
                raise DecisiveError(node, changes.values())
            born = self._born.get((innermost(step.frames), name), ())
            if change := compared(node, to_host(value), wrong[name], right[name], born):
                made[name] = change._replace(swallower=swallower or change.swallower)
        return made

    def _without_it(
        self, step: Step, changes: Mapping[str, Change], wrong: Mapping[str, Value]
    ) -> dict[str, Value] | None:
        """Return a node's results without the births, given those with them."""
        node, name = step.node, step.node.outputs[0]
        if self._expects_it(step, changes):
            return self.run(step, {n: each(_keeping_nonfinite, *c[:2]) for n, c in changes.items()})
        if (right := self.run(step, {n: change.right for n, change in changes.items()})) is None:
            return None
        if self._is_mask and causes.takes_masks(node) and not swallower_of(changes.values()):
            # There -inf means "leave it out", whatever becomes of a row in which all is left out.
            right[name] = np.where(np.isinf(wrong[name]), right[name], wrong[name])
        elif node.operator in ("Cast", "CastLike") and wrong[name].dtype.kind in "iu":
            # No integer stands for NaN or infinity.
            undefined = node.inputs[0] in changes and ~np.isfinite(
                real(changes[node.inputs[0]].wrong)
            )
            right[name] = np.where(
                undefined & (wrong[name] == right[name]), ~wrong[name], right[name]
            )
            self._is_arbitrary |= bool(np.any(undefined)) and not self._is_overflow
        elif not self._is_overflow and (
            self._is_arbitrary or _has_nan([c.wrong for c in changes.values()])
        ):
            self._is_arbitrary = True
            return self._furthest(step, changes, wrong, right)
        return right

    def _expects_it(self, step: Step, changes: Mapping[str, Change]) -> bool:
        """Whether the node tests for NaN or infinity. No model expects an overflow."""
        others = [v for name, v in self._journal.reads_of(step).items() if name not in changes]
        return (
            has_trait(step.node, "finds_nan")
            and not self._is_overflow
            and all(map(self._kinds, others))
        )

    def _furthest(
        self,
        step: Step,
        changes: Mapping[str, Change],
        wrong: Mapping[str, Value],
        right: dict[str, Value],
    ) -> dict[str, Value] | None:
        """Where a node seems to drop an arbitrary number, try others for one that shows."""
        node, recorded = step.node, by_name(step.node.outputs, results_of(step))
        if layout_of([*right.values()]) != layout_of([*recorded.values()]):
            return None
        if node.operator == "Equal":  # It may have been the very number that is asked for.
            (name,) = wrong
            is_open = np.any(
                np.broadcast_arrays(*(differ(*c[:2]) for c in changes.values())), axis=0
            )
            return {name: wrong[name] ^ is_open}
        # Another runtime can drop a NaN that our kernel keeps.
        seen = {name: each(_as_recorded, wrong[name], value) for name, value in recorded.items()}
        had_nan = _has_nan([change.wrong for change in changes.values()])
        is_lost = any(
            _has_nan(seen[n]) < had_nan or _has_nan(seen[n]) < _has_nan(wrong[n]) for n in seen
        ) or not any(
            differ(a, b).any()
            for a, b in zip(tensors([*seen.values()]), tensors([*right.values()]), strict=True)
        )
        for other in self._with_extremes(step, changes) if is_lost else ():
            if other is None and node.bodies:  # It does not end.
                return None
            if other and layout_of([*other.values()]) != layout_of([*right.values()]):
                return None
            right = (
                {n: each(_further, seen[n], right[n], other[n]) for n in right} if other else right
            )
        return right

    def _with_extremes(
        self, step: Step, changes: Mapping[str, Change]
    ) -> Iterator[dict[str, Value] | None]:
        """Yield results with each operand's changes at each extreme in turn, so none cancel."""
        wrongs = {name: each(put_right, change.wrong) for name, change in changes.items()}
        for name, change in changes.items():
            for number in (HUGE, -HUGE, 0):
                yield self.run(step, wrongs | {name: each(partial(_filled, number), *change[:2])})

    def _is_flooded(self, step: Step, changes: Mapping[str, Change]) -> bool:
        """Whether it gets nothing but NaN from the births, and gives nothing else."""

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

    def _guessed(
        self, node: Node, recorded: Mapping[str, Value], changes: Mapping[str, Change]
    ) -> dict[str, Change]:
        """For a node that cannot run here, take any NaN or infinity in it for the births'."""
        made = {
            name: Change(to_host(value), each(put_right, value))
            for name, value in recorded.items()
            if self._kinds(value)
        }
        if not made and not (self._is_mask and causes.takes_masks(node)):
            raise DecisiveError(node, changes.values())
        return made


def _has_nan(value: Value) -> bool:
    return any(bool(np.any(x != x)) for x in tensors(value))


def _keeping_nonfinite(wrong: HostArray, right: HostArray) -> HostArray:
    return np.where(np.isfinite(real(wrong)), right, wrong)


def _as_recorded(wrong: HostArray, recorded: HostArray) -> HostArray:
    return np.where(wrong != wrong, recorded.astype(wrong.dtype), wrong)


def _filled(number: float, wrong: HostArray, right: HostArray) -> HostArray:
    """Return a tensor with a number, or the nearest that its type has, wherever it has changed."""
    if right.dtype.kind in "bOc":
        return right
    limits, kind = limits_of(right.dtype), float if is_float(right.dtype) else int
    nearest = min(max(kind(number), kind(limits.min)), kind(limits.max))
    return np.where(differ(wrong, right), right.dtype.type(nearest), right)


def _further(seen: HostArray, first: HostArray, second: HostArray) -> HostArray:
    """Return, of two other results, the elements that lie further from those that were seen."""
    a, b = (
        np.where(differ(seen, x), np.fmin(np.abs(real(x) - real(seen)), np.inf), -1)
        for x in (first, second)
    )
    return np.where(b > a, second, first)
