"""The statistics and the histogram of a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxscope.difference.magnitude import is_mask_or_nonfinite
from onnxscope.ops.blocks import blocks
from onnxscope.values import Array, ArrayModule, HostArray, is_float, to_host
from onnxscope.view.inspector.arrays import BLOCK, GLANCE, computing_on, real, without_repeats
from onnxscope.view.wording import rounded_text

# A sample is made of runs, since each place costs a memory-mapped file a read from the disk.
_RUNS, _RUN_LENGTH = 512, 128
SAMPLE_SIZE = _RUNS * _RUN_LENGTH
_BINS = 48


def statistics(tensor: Array, *, read_all: bool = False) -> dict[str, Any]:
    """Summarise a tensor with elements. A large one is sampled, unless `read_all`.

    `places` says where the least, the greatest, the first NaN and the first infinity are.
    """
    (distinct,) = without_repeats(tensor)
    repeats = tensor.size // distinct.size
    sampled = distinct.size > GLANCE and not read_all
    picks = _sample_places(distinct.size) if distinct.size > SAMPLE_SIZE else None
    tally = _Tally()
    with computing_on(tensor) as xp:
        sample = distinct if picks is None else _picked(distinct, picks)
        for block in _real_blocks(xp, sample if sampled else distinct):
            tally.add(xp, block)
        # Binning is slower than the rest, so it makes do with the sample sooner.
        binned = distinct if read_all else sample
        bounds = tally.bounds(xp, real(sample).ravel())
        histogram = bounds and _histogram(xp, binned, *bounds, repeats if binned is distinct else 1)
    places = {
        name: np.unravel_index(picks[at] if sampled and picks is not None else at, distinct.shape)
        for name, at in tally.places.items()
    }
    return {
        "facts": tally.facts(repeats, sampled),
        "places": {name: [int(i) for i in index] for name, index in places.items()},
        "sampled": sampled,
        "histogram": histogram and {**histogram, "sampled": binned is not distinct},
    }


def scalable(xp: ArrayModule, numbers: Array) -> Array:
    """Return the finite elements of a vector, without a mask's if there are others."""
    if not is_float(numbers.dtype) or not is_mask_or_nonfinite(numbers).any():
        return numbers
    numbers = numbers[xp.isfinite(numbers)]
    masked = is_mask_or_nonfinite(numbers)
    if masked.any() and not masked.all():
        low, high = float(numbers[masked].min()), float(numbers[masked].max())
        if high - low < -low / 100:
            return numbers[~masked]
    return numbers


class _Tally:
    """Running statistics of the finite elements, and counts of the others."""

    def __init__(self) -> None:
        self.places: dict[str, int] = {}
        self._seen = self._finite = self._zeros = 0
        self._low: float = math.inf
        self._high: float = -math.inf
        self._mean = self._std = 0.0
        self._nonfinite = {"NaN": 0, "inf": 0}

    def add(self, xp: ArrayModule, block: Array) -> None:
        start, self._seen = self._seen, self._seen + block.size
        lows = highs = numbers = block
        if not (finite := xp.isfinite(block)).all():
            for name, found in (("NaN", xp.isnan(block)), ("inf", xp.isinf(block))):
                if count := int(xp.count_nonzero(found)):
                    self._nonfinite[name] += count
                    self.places.setdefault(name, start + int(found.argmax()))
            lows, highs = xp.where(finite, block, math.inf), xp.where(finite, block, -math.inf)
            numbers = block[finite]
        if not numbers.size:
            return
        least, greatest = int(lows.argmin()), int(highs.argmax())
        low, high = block[least].item(), block[greatest].item()
        if low < self._low:
            self._low, self.places["min"] = low, start + least
        if high > self._high:
            self._high, self.places["max"] = high, start + greatest
        self._zeros += int(xp.count_nonzero(numbers == 0))
        self._merge(numbers.size, *_moments(numbers, max(abs(low), abs(high))))

    def _merge(self, size: int, mean: float, std: float) -> None:
        """Chan's update, which stays exact when the mean is large, written not to overflow."""
        self._finite += size
        new, old = size / self._finite, 1 - size / self._finite
        apart = math.sqrt(old * new)
        self._std = math.hypot(
            self._std * math.sqrt(old), std * math.sqrt(new), mean * apart - self._mean * apart
        )
        self._mean = self._mean * old + mean * new

    def bounds(self, xp: ArrayModule, sample: Array) -> tuple[float, float] | None:
        """Return the range for a histogram. The sample tells whether the least is a mask's."""
        if not self._finite:
            return None
        extremes = xp.asarray(np.array([self._low, self._high], sample.dtype))
        numbers = scalable(xp, xp.concatenate([sample, extremes]))
        return numbers.min().item(), numbers.max().item()

    def facts(self, repeats: int, sampled: bool) -> list[list[str]]:
        facts = []
        if self._finite:
            figures = {"min": self._low, "max": self._high, "mean": self._mean, "std": self._std}
            facts = [
                [k, rounded_text(n, 4) if isinstance(n, float) else str(n)]
                for k, n in figures.items()
            ]
        if (share := 100 * self._zeros / self._seen) >= 0.1:
            facts.append(["zeros", ">99.9%" if 99.9 < share < 100 else f"{share:.3g}%"])
        found = {name: count * repeats for name, count in self._nonfinite.items() if count}
        return facts + [[name, f"{'≥ ' * sampled}{count:,}"] for name, count in found.items()]


def _moments(numbers: Array, magnitude: float) -> tuple[float, float]:
    """Return the mean and the standard deviation."""
    centred, unit = numbers.astype(np.float64), 1.0
    if magnitude and not 1e-100 < magnitude < 1e100:  # The squares would leave float64's range.
        centred /= (unit := magnitude)
    centred -= (mean := float(centred.mean()))
    centred *= centred
    return mean * unit, math.sqrt(float(centred.mean())) * unit


def _sample_places(size: int) -> HostArray:
    """One run from each equal part, at random, as any fixed stride could line up with an axis."""
    bounds = np.array([part * size // _RUNS for part in range(_RUNS + 1)])
    starts = np.random.default_rng(0).integers(bounds[:-1], bounds[1:] - _RUN_LENGTH + 1)
    return (starts[:, None] + np.arange(_RUN_LENGTH)).ravel()


def _picked(tensor: Array, places: HostArray) -> Array:
    if tensor.flags.c_contiguous:  # Any other would be copied whole.
        return tensor.reshape(-1)[places]
    return tensor[np.unravel_index(places, tensor.shape)]


def _real_blocks(xp: ArrayModule, tensor: Array) -> Iterator[Array]:
    return (real(tensor[*cut, ...]).ravel() for cut in blocks(xp, tensor.shape, BLOCK))


def _histogram(
    xp: ArrayModule, tensor: Array, low: float, high: float, repeats: int
) -> dict[str, Any] | None:
    # Halves cannot overflow.
    if not (half_span := high / 2 - low / 2):
        return None
    # A few integers get a bar each.
    discrete = isinstance(low, int) and high - low < _BINS and abs(low) < 2**52
    bins = int(high - low + 1) if discrete else _BINS
    counts = xp.zeros(bins, np.int64)
    for block in _real_blocks(xp, tensor):
        inside = (block >= low) & (block <= high)
        shares = (block if inside.all() else block[inside]).astype(np.float64)
        if shares.size:
            shares /= 2
            shares -= low / 2
            shares /= half_span
            shares *= bins
            counts += xp.bincount(xp.minimum(shares.astype(np.int64), bins - 1), minlength=bins)
    return {
        "counts": [count * repeats for count in to_host(counts).tolist()],
        "low": float(low),
        "high": float(high),
        "discrete": discrete,
    }
