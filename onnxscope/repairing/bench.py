"""Try drafts on the samples, and remember how each did."""

from __future__ import annotations

import math
import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from onnxscope.device.memory import available_memory
from onnxscope.difference.outputs import output_error
from onnxscope.errors import InputError, OnnxScopeError
from onnxscope.repairing.shipped import Shipped, UntriedError
from onnxscope.repairing.worker import Baseline, Choice, Feeds, Worker
from onnxscope.runtime.feeds import checked_feeds
from onnxscope.sweeping.distributing import Pool
from onnxscope.sweeping.samples import Samples
from onnxscope.text import printable
from onnxscope.trace.store import Store
from onnxscope.values import Value, is_tensor, to_host

_ONE_IN = 4  # Samples, is held back.
_OF_MEMORY = 1 / 16  # For the samples and their outputs. More go to temporary files.
_MANY_DRAWS = 32  # To tell that an output is random, though it often comes out the same.
_ONE_FILE = (".json", ".npy", ".npz", ".onnxcapture", ".safetensors")


class Goal(NamedTuple):
    error: float
    size: float = math.inf


class Miss(NamedTuple):
    """The worst output of one run."""

    error: float
    output: str = ""
    failure: str = ""
    is_reshaped: bool = False
    """Whether any output has another shape."""


@dataclass(eq=False)
class Trial:
    """One draft, and how it did on each sample so far."""

    choice: Choice
    size: int
    ours: dict[int, Miss] = field(default_factory=dict)
    shipped: dict[int, Miss] = field(default_factory=dict)
    """In a default session of ONNX Runtime."""
    remarks: list[str] = field(default_factory=list)
    """What that session could not show."""
    is_checked: bool = False
    """Whether it has run every sample, and ONNX Runtime has had its say."""

    def error(self, samples: Iterable[int]) -> float:
        """Return the worst on these samples, or NaN if it has run none of them."""
        runs = (each[n] for n in samples for each in (self.ours, self.shipped) if n in each)
        return max((miss.error for miss in runs), default=math.nan)


class Bench:
    """The samples with the original's outputs, and the trials of a search."""

    def __init__(
        self, worker: Worker, pool: Pool | None, goal: Goal, show: Callable[[int, int], None] | None
    ) -> None:
        self.goal, self._worker, self._pool, self._show = goal, worker, pool, show
        self.names: list[str] = []
        """Those of the samples, which otherwise go by their numbers."""
        self.baselines: list[Baseline] = []
        self.samples: list[int] = []
        """Those that the search may see."""
        self.trials: dict[Choice, Trial] = {}
        self.is_thorough = False
        """Whether ONNX Runtime has a say in each trial."""
        self.runs = 0
        self._feeds: list[Feeds] = []
        self._store = Store(int(available_memory() * _OF_MEMORY), ())

    def read(self, given: Any) -> None:
        """Take the samples, run the original on them, and hold some back."""
        is_file = isinstance(given, str | os.PathLike) and os.fspath(given).lower().endswith(
            _ONE_FILE
        )
        is_one = is_file or isinstance(given, Mapping)
        source = Samples([given] if is_one else given)
        for number, inputs in source.read():
            self.names.append(source.name(number))
            try:
                self._feeds.append(self._stored(checked_feeds(self._worker.program.graph, inputs)))
            except InputError as error:
                raise InputError(f"Sample {self.names[-1]} does not fit. {error}") from error
        if source.trouble or not self.names:
            raise InputError(source.trouble or "There are no samples to repair the model by.")
        tasks = (
            (Worker.baseline, _read(f), name)
            for f, name in zip(self._feeds, self.names, strict=True)
        )
        found = {n: b._replace(outputs=self._stored(b.outputs)) for n, b in self._map(tasks)}
        self.baselines = [found[number] for number in sorted(found)]
        self.samples = [n for n in sorted(found) if (n + 1) % _ONE_IN]

    @property
    def everything(self) -> range:
        return range(len(self.baselines))

    @property
    def surveys(self) -> list[Any]:
        """What the editor has noted of the original's runs, on the samples that it may see."""
        return [self.baselines[number].survey for number in self.samples]

    def errors(self, choices: Sequence[Choice], samples: Sequence[int]) -> list[list[float]]:
        """Return the error of each draft on each sample. These are probes, and never the result."""
        misses = self._misses(choices, samples)
        return [[misses[choice, number].error for number in samples] for choice in choices]

    def error(self, choice: Choice) -> float:
        """Try a draft that may be the result, and return its worst error in the search."""
        return self.measure(choice, self.samples, in_runtime=self.is_thorough).error(self.samples)

    def measure(self, choice: Choice, samples: Sequence[int], *, in_runtime: bool) -> Trial:
        trial = self.trials.get(choice) or Trial(choice, self.size(choice))
        misses = self._misses([choice], [number for number in samples if number not in trial.ours])
        trial.ours |= {number: miss for (_, number), miss in misses.items()}
        self.trials[choice] = trial
        if in_runtime and not trial.is_checked:
            trial.shipped, trial.remarks = self._ship(trial, samples)
            trial.is_checked = len(samples) == len(self.baselines)
        return trial

    def size(self, choice: Choice) -> int:
        return self._worker.editor.draft(choice).size

    def least(self, most: int, choice: Callable[[int], Choice], share: float = 1.0) -> int:
        """Return the least number whose choice is within a share of the goal's error, by bisection.

        Choices grow with their numbers, from 0 to `most`. If none that fits the goal's size is
        within that error, it is the last that fits.
        """
        numbers, limit, choice = range(most + 1), share * self.goal.error, cache(choice)
        if self.goal.size < math.inf:
            fitting = bisect_right(numbers, self.goal.size, key=lambda n: self.size(choice(n)))
            most = max(fitting - 1, 0)
        if self.error(choice(most)) > limit:
            return most
        return bisect_left(numbers, True, hi=most, key=lambda n: self.error(choice(n)) <= limit)

    def best(self) -> Trial | None:
        """Return the smallest trial that meets the goal, or else the nearest to it."""

        def rank(trial: Trial) -> tuple[bool, float, int]:
            error = max(trial.error(self.everything), self.goal.error)
            return trial.size > self.goal.size, error, trial.size

        return min(self.trials.values(), key=rank, default=None)

    def _misses(
        self, choices: Sequence[Choice], samples: Sequence[int]
    ) -> dict[tuple[Choice, int], Miss]:
        pairs = [(choice, number) for choice in choices for number in samples]
        tasks = (
            (Worker.outputs, c, _read(self._feeds[n]), self.baselines[n].steps) for c, n in pairs
        )
        return {pairs[n]: self._miss(pairs[n][1], outputs) for n, outputs in self._map(tasks)}

    def _ship(self, trial: Trial, samples: Sequence[int]) -> tuple[dict[int, Miss], list[str]]:
        """Return how a draft does in ONNX Runtime, and remarks on that."""
        worker, is_own, misses = self._worker, False, dict[int, Miss]()
        draft = worker.editor.draft(trial.choice)
        shipped = Shipped(draft, worker.original, is_random=bool(worker.random))
        for number in samples:
            try:
                outputs = shipped.outputs(feeds := _read(self._feeds[number]))
            except UntriedError as error:
                return misses, [str(error)]
            miss = self._miss(number, outputs)
            is_odd = miss.error > max(self.goal.error, 2 * trial.ours[number].error)
            if is_odd and worker.random and not miss.failure:
                miss = self._miss(number, outputs := shipped.outputs(feeds, draws=_MANY_DRAWS))
            # What it makes differently of the original too is no fault of the repair.
            expected = shipped.original_outputs(feeds) if is_odd else None
            if expected and (other := self._miss(number, outputs, expected)).error < miss.error / 2:
                miss, is_own = other, True
            misses[number] = miss
            self._count()
            if miss.failure:
                break
        own = "ONNX Runtime answers otherwise for the original too, so it is held to that answer."
        return misses, [own] * is_own + shipped.remarks()

    def _miss(
        self,
        sample: int,
        outputs: Mapping[str, Value] | str,
        expected: Mapping[str, Value] | None = None,
    ) -> Miss:
        if isinstance(outputs, str):
            return Miss(math.inf, failure=outputs)
        baseline = self.baselines[sample]
        expected = expected or baseline.outputs
        sides = {name: (value, to_host(expected[name])) for name, value in outputs.items()}
        errors = [(output_error(*both, baseline.masks[name]), name) for name, both in sides.items()]
        is_reshaped = any(
            is_tensor(a) and is_tensor(b) and a.shape != b.shape for a, b in sides.values()
        )
        return Miss(*max(errors, default=(0.0, "")), is_reshaped=is_reshaped)

    def _map(self, tasks: Iterable[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
        if self._pool is None:
            for number, task in enumerate(tasks):
                yield number, self._worker(task)
                self._count()
            return
        with closing(self._pool.map(enumerate(tasks))) as results:
            for number, _, future in results:
                try:
                    yield number, future.result()
                except OnnxScopeError:
                    raise
                except (CancelledError, Exception) as error:
                    raise OnnxScopeError(f"A task was lost: {printable(repr(error))}.") from error
                self._count()

    def _count(self) -> None:
        self.runs += 1
        if self._show:
            self._show(self.runs, 0)

    def _stored(self, values: Mapping[str, Value]) -> dict[str, Value]:
        def stored(value: Value) -> Value:
            if not is_tensor(value) or value.dtype.hasobject or not value.ndim:
                return value
            block = self._store.admit(np.array(value, order="C").reshape(-1).view(np.uint8))
            return self._store.paged(block.view(value.dtype).reshape(value.shape))

        return {name: stored(value) for name, value in values.items()}


def _read(values: Mapping[str, Value]) -> dict[str, Value]:
    return {name: to_host(value) for name, value in values.items()}
