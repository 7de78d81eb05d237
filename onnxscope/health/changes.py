"""A value in two versions: as a birth of NaN or infinity left it, and as it would be without."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxscope.health.births import Born, of_kind
from onnxscope.model.program import Node
from onnxscope.ops.terms.query import differ, layout_of, real, tensors_in, with_tensors
from onnxscope.runtime.casts import WIDTHS
from onnxscope.values import HostArray, Value, is_float, limits_of, to_host

HUGE = 1e100
"""What stands for an infinity that is being put right."""
_LARGE = 1e50  # What stands for any other.


class Change(NamedTuple):
    """A value that a birth has changed. Both versions are mended wherever it has not."""

    wrong: Value
    right: Value
    swallower: Node | None = None
    """The first node on the way that made a finite result of it."""


def at_birth(born: Born, earlier: Change | None, exact: Value) -> Change:
    """Return the value in which a birth happens. `exact` has the true numbers, if any."""
    value = to_host(born.value)
    wrong, right = earlier[:2] if earlier else [each(mended, value)] * 2
    exact = to_host(exact) if layout_of(exact) == layout_of(value) else value

    def put(x: HostArray, new: HostArray, old: HostArray) -> HostArray:
        if not is_float(x.dtype):
            return old
        where = of_kind(x, born.kind) if born.where is None else born.where
        return np.where(where, new.astype(old.dtype), old)

    right = each(put, value, each(put_right, exact), right)
    return Change(each(put, value, value, wrong), right, earlier.swallower if earlier else None)


def compared(
    node: Node, recorded: Value, wrong: Value, right: Value, born: Sequence[Born]
) -> Change | None:
    """Return a node's recorded result, moved by the difference between two runs of the node.

    `born` has what is born in that result.
    """
    pairs, is_changed, is_swallowed = [], False, False
    for x, a, b in zip(*map(tensors, (recorded, wrong, right)), strict=True):
        changed = differ(a, b)
        if is_float(x.dtype):
            finite, base = np.isfinite(real(x)), mended(x)
            a, b = a.astype(base.dtype, copy=False), b.astype(base.dtype, copy=False)
            # What is NaN or infinite either way is the birth's still, unless it is new here.
            stays = ~finite & ~np.isfinite(a)
            for new in born:
                stays &= ~(of_kind(x, new.kind) if new.where is None else new.where)
            changed = changed | stays
            moved = put_right(np.where(finite & np.isfinite(a), b + (base - a), b))
            pairs.append((np.where(changed & ~finite, a, base), np.where(changed, moved, base)))
        else:
            finite = np.array(True)
            pairs.append((np.where(changed, a, x), np.where(changed, b, x)))
        is_changed |= bool(changed.any())
        is_swallowed |= bool((changed & finite).any())
    if not is_changed:
        return None
    wrong, right = (with_tensors(recorded, iter(side)) for side in zip(*pairs, strict=True))
    return Change(wrong, right, node if is_swallowed else None)


def spoiled(recorded: Value, change: Change) -> tuple[HostArray, HostArray, bool]:
    """Return what has changed, what by more than rounding, and whether any is not finite."""
    masks, is_nonfinite = [np.zeros((2, 0), bool)], False
    for x, a, b in zip(*map(tensors, (recorded, *change[:2])), strict=True):
        changed = off = differ(a, b)
        if is_float(x.dtype) and x.size:
            limits, sizes, nonfinite = (
                limits_of(x.dtype),
                np.abs(real(b)),
                changed & ~np.isfinite(real(x)),
            )
            # Below the normal numbers, a change counts only where the whole tensor is that small.
            least = min(float(limits.smallest_normal), float(limits.eps) * sizes.mean())
            floor = max(least, float(limits.smallest_subnormal), _LARGE / HUGE)
            off = nonfinite | ~(np.abs(real(a) - real(b)) <= float(limits.eps) * sizes + floor)
            is_nonfinite |= bool(nonfinite.any())
        masks.append(np.stack([np.ravel(changed), np.ravel(off)]))
    changed, off = np.concatenate(masks, axis=1)
    return changed, off, is_nonfinite


def both_versions(
    names: Sequence[str], values: Mapping[str, Value], changes: Mapping[str, Change]
) -> tuple[list[Value], list[Value]]:
    """Return some values with the birth, and without it."""
    wrong, right = [], []
    for name in names:
        change = changes.get(name) or [each(mended, values[name]) if name else None] * 2
        wrong.append(change[0])
        right.append(change[1])
    return wrong, right


def changes_among(
    names: Sequence[str], wrong: Sequence[Value], right: Sequence[Value], swallower: Node | None
) -> dict[str, Change]:
    """Return those of some values whose two versions differ."""

    def is_changed(a: Value, b: Value) -> bool:
        if a is b or isinstance(a, list):
            return a is not b and any(map(is_changed, a, b))
        return any(differ(*pair).any() for pair in zip(tensors(a), tensors(b), strict=True))

    return {
        name: Change(a, b, swallower)
        for name, a, b in zip(names, wrong, right, strict=False)
        if name and is_changed(a, b)
    }


def swallower_of(changes: Iterable[Change]) -> Node | None:
    return next(filter(None, (change.swallower for change in changes)), None)


def mended(x: HostArray, infinity: float = _LARGE) -> HostArray:
    """Return a tensor with 1 for NaN and a large number for infinity, as float64 if it can be."""
    if not is_float(x.dtype):
        return x
    dtype = np.dtype(np.float64) if x.dtype in WIDTHS else x.dtype
    if not np.isfinite(wide := real(x)).all():
        infinity = min(infinity, float(limits_of(dtype).max))
        wide = np.nan_to_num(wide, False, 1, infinity, -infinity)
    return np.asarray(wide, dtype)


def put_right(x: HostArray) -> HostArray:
    """Mend a tensor whose NaN or infinity is that of the birth which is being followed."""
    return mended(x, HUGE)


def each(function: Callable[..., HostArray], *values: Value) -> Value:
    """Apply a function to the tensors that some values have in each place."""
    return with_tensors(values[0], map(function, *map(tensors, values)))


def tensors(value: Value) -> list[HostArray]:
    return [to_host(tensor) for _, tensor in tensors_in(value)]
