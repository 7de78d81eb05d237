"""How far an output is from the expected one, as one number, whatever it holds."""

from __future__ import annotations

import math

import numpy as np

from onnxscope.difference.magnitude import MASK_BELOW
from onnxscope.values import MASK_SIZED, HostArray, Value, is_float, is_tensor

_GAP = 100  # How many times further from zero than all other elements a mask lies.


@np.errstate(all="ignore")
def output_error(actual: Value, expected: Value, where: HostArray | None = None) -> float:
    """Return the relative L2 error of floats, and for anything else the share that differs.

    Where rounding has changed a length, what only one side has counts as wrong. `where` picks the
    elements of `expected` that count.
    """
    if isinstance(expected, dict) and isinstance(actual, dict) and actual.keys() == expected.keys():
        actual, expected = (
            np.array([side[key] for key in expected]) for side in (actual, expected)
        )
    if isinstance(expected, list) and isinstance(actual, list):
        unpaired = abs(len(actual) - len(expected)) / max(len(actual), len(expected), 1)
        return max([unpaired, *map(output_error, actual, expected)])
    if not (is_tensor(actual) and is_tensor(expected) and actual.ndim == expected.ndim):
        return 0.0 if actual is None and expected is None else math.inf
    shared = tuple(slice(min(sizes)) for sizes in zip(actual.shape, expected.shape, strict=True))
    if where is not None:
        where = np.broadcast_to(where, expected.shape)[shared]
    ours, theirs = (
        np.ravel(x[shared] if where is None else x[shared][where]) for x in (actual, expected)
    )
    if not is_float(expected.dtype) and expected.dtype.kind != "c":
        unpaired = max(actual.size, expected.size) - np.size(expected[shared])
        return float((np.count_nonzero(ours != theirs) + unpaired) / max(theirs.size + unpaired, 1))
    ours, theirs = (x.astype(_wide(expected)) for x in (ours, theirs))
    is_mask = ~(np.abs(theirs) < MASK_SIZED)
    if is_mask.any():  # Any huge number of the same sign will do for it.
        if not (ours[is_mask] * np.sign(theirs[is_mask]) > -MASK_BELOW).all():
            return math.inf
        ours, theirs = ours[~is_mask], theirs[~is_mask]
    surplus, lacking = (_squares_beyond(side, shared) for side in (actual, expected))
    error = _relative(ours, theirs, surplus, lacking)
    is_low = theirs.real <= MASK_BELOW  # Logits masked with -1e4 must not hide the others' error.
    if is_low.any() and -theirs.real[is_low].max() > _GAP * np.abs(theirs[~is_low]).max(initial=0):
        return max(error, _relative(ours[~is_low], theirs[~is_low]))
    return error


def _relative(ours: HostArray, theirs: HostArray, surplus: float = 0, lacking: float = 0) -> float:
    wrong, whole = _squares(ours - theirs) + surplus + lacking, _squares(theirs) + lacking
    error = math.sqrt(wrong / (whole or max(theirs.size, 1)))
    return math.inf if math.isnan(error) else error


def _wide(x: HostArray) -> type[np.generic]:
    return np.complex128 if x.dtype.kind == "c" else np.float64


def _squares(x: HostArray) -> float:
    return float(np.vdot(x, x).real)


def _squares_beyond(x: HostArray, shared: tuple[slice, ...]) -> float:
    if np.size(x[shared]) == x.size:
        return 0.0
    rest = x.astype(_wide(x))
    rest[shared] = 0
    return _squares(rest)
