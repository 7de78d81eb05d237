"""`repair` and what it returns."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import ExitStack, closing, suppress
from functools import partial
from numbers import Real
from typing import Any

from onnxscope.comparison.mask import MaskOption, kept_mask
from onnxscope.comparison.tables import strict
from onnxscope.display import Displayable
from onnxscope.errors import InputError, OnnxScopeError, warn
from onnxscope.model.loading import Model
from onnxscope.progress import progress
from onnxscope.repairing.bench import Bench, Goal, Trial
from onnxscope.repairing.candidates import editor_for
from onnxscope.repairing.report import Outcome, report
from onnxscope.repairing.worker import Job, Worker
from onnxscope.runtime.feeds import Inputs
from onnxscope.sweeping.distributing import Pool, checked_executor
from onnxscope.sweeping.job import anchored, is_model
from onnxscope.writing import PathLike, checked_path


def repair(
    model: Model,
    samples: Iterable[Inputs] | Inputs,
    *,
    candidate: Any,
    max_error: float = 0.01,
    max_size: float | None = None,
    keep_io_types: bool = True,
    mask: MaskOption = None,
    executor: Executor | None = None,
) -> Repair:
    """Make a half-precision or quantized model right, by keeping the least of it in float32.

    `candidate` is "float16", "bfloat16", or a quantized or converted copy of `model`. `samples`,
    `mask` and `executor` are as for `sweep`, and one set of inputs will do too.

    The goal is that no output's relative L2 error is over `max_error` on any sample, in a file of
    at most `max_size` bytes. Without `keep_io_types`, inputs and outputs become half too, where
    they fit. Ctrl-C checks the best so far and returns it, and a second one skips the check.
    """
    goal = Goal(_checked(max_error, "max_error"), _checked(max_size, "max_size", math.inf))
    executor = checked_executor(executor)
    candidate = anchored(candidate) if is_model(candidate) else candidate
    editor = partial(editor_for, candidate, keep_io_types=keep_io_types)
    worker = Worker(job := Job(anchored(model), editor, kept_mask(mask)))
    with ExitStack() as stack:
        pool = stack.enter_context(closing(Pool(executor, job, worker))) if executor else None
        bench = Bench(worker, pool, goal, stack.enter_context(progress("Repairing", "run")))
        bench.read(samples)
        try:
            trial, remarks = _searched(worker, bench)
        except KeyboardInterrupt:
            if (best := bench.best()) is None:
                raise
            trial, remarks = best, ["It was interrupted, and this is the best so far."]
            if trial.error(bench.everything) <= goal.error:
                # A second one, or workers that the first has ended, leave it unchecked and not ok.
                with suppress(KeyboardInterrupt, OnnxScopeError):
                    bench.measure(trial.choice, bench.everything, in_runtime=True)
            warn("The repair was interrupted. It has the best model so far.")
    return Repair(Outcome(worker, bench, trial, remarks))


def _searched(worker: Worker, bench: Bench) -> tuple[Trial, list[str]]:
    """Search, and check the result. If it fails the check, search again with all that knows."""
    trial = bench.measure(worker.editor.search(bench), bench.everything, in_runtime=True)
    limit, error = bench.goal.error, trial.error(bench.everything)
    if error <= limit or max(trial.ours[number].error for number in bench.samples) > limit:
        return trial, []
    missed = max(miss.error for miss in trial.ours.values()) > limit
    where = "on the samples held back" if missed else "in ONNX Runtime"
    bench.samples, bench.is_thorough = [*bench.everything], True
    trial = bench.measure(worker.editor.search(bench), bench.everything, in_runtime=True)
    return trial, [
        f"The first search ended with an error of {error:.2g} {where}, so a second used everything."
    ]


def _checked(given: Any, option: str, default: float | None = None) -> float:
    if given is None and default is not None:
        return default
    if isinstance(given, bool) or not (isinstance(given, Real) and float(given) >= 0):
        raise InputError(f"{option} must be a number of at least 0, not {given!r}.")
    return float(given)


class Repair(Displayable):
    """A repaired model, with what was kept and how right it is. Get one from `repair`."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome

    @property
    def ok(self) -> bool:
        """Whether the file meets the goal, in its error and its size."""
        return self._outcome.is_met

    @property
    def error(self) -> float:
        """The worst output's, over all samples, on our kernels and in ONNX Runtime."""
        return self._outcome.error

    @property
    def held_out_error(self) -> float | None:
        """The same, for the samples that the search never saw. None if there are none."""
        return self._outcome.held_out_error

    @property
    def kept(self) -> list[str]:
        """The names of the original's nodes that stay in float32."""
        return [node.name or node.label for node in self._outcome.kept]

    @property
    def size(self) -> int:
        """The bytes that `save` writes, or slightly more."""
        return self._outcome.trial.size

    @property
    def original_size(self) -> int:
        return self._outcome.original_size

    def save(self, path: PathLike) -> None:
        """Write the model. External weights go to the same name with ".data" added."""
        self._outcome.draft.save(checked_path(path, "The file to save to"))

    def to_json(self) -> str:
        """Return the whole result as strict JSON: NaN is null, and infinity is "inf"."""
        held_out = self.held_out_error
        content = {
            "ok": self.ok,
            "report": repr(self),
            "error": strict(self.error),
            "held_out_error": held_out and strict(held_out),
            "size": self.size,
            "original_size": self.original_size,
            "kept": self.kept,
            "reasons": [*self._outcome.kept.values()],
            "trials": [{"size": p.size, "error": strict(p.error)} for p in self._outcome.points],
        }
        return json.dumps(content, allow_nan=False)

    def __repr__(self) -> str:
        return report(self._outcome)


def outcome_of(result: Repair) -> Outcome:
    """Give the other layers what the public interface does not promise."""
    return result._outcome
