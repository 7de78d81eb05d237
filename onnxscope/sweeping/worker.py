"""Compare one sample, and keep the models prepared for the next."""

from __future__ import annotations

import math
import zlib
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.report import about_the_arithmetic, why_agreement_is_empty, workarounds
from onnxscope.comparison.result import open_blame
from onnxscope.comparison.unexposed.examination import examine
from onnxscope.debugger.cursor import Cursor
from onnxscope.debugger.session import Debugger
from onnxscope.errors import OnnxScopeError
from onnxscope.pytorch.capturing import Capture, capture_with
from onnxscope.runtime.feeds import Inputs
from onnxscope.runtime.options import prepare
from onnxscope.runtime.run import Run
from onnxscope.sweeping.distributing import Pool, Work
from onnxscope.sweeping.job import Job, Programs
from onnxscope.text import printable
from onnxscope.trace.file.values import checksum
from onnxscope.values import HostArray, Value, is_tensor


class Summary(NamedTuple):
    """All that comes back of a sample. Nodes go by their ids."""

    failure: str = ""
    ok: bool = False
    error: float = math.nan
    culprits: tuple[int, ...] = ()
    nodes: HostArray = np.empty(0, np.int32)
    errors: HostArray = np.empty((0, 2), np.float32)
    """The largest local and total error of each of the `nodes`."""
    notes: tuple[str, ...] = ()
    fingerprint: int | None = None
    """Of its inputs, if they could be read."""


class Worker:
    """Compares samples. It prepares each side once."""

    def __init__(self, job: Job, programs: Programs) -> None:
        self._job = job
        self._candidate = prepare(programs.candidate, **job.candidate.options)
        self._baseline = prepare(programs.baseline, **job.baseline.options)

    def summary(self, inputs: Inputs) -> Summary:
        try:
            candidate = Run.start(self._candidate, inputs, timed=False).finish()
            baseline = self._baseline_on(candidate, inputs, timed=False)
            runs = [run for run in (candidate, baseline) if isinstance(run, Run)]
            for run in runs:
                examine(run)
            told = baseline.notes if isinstance(baseline, Capture) else baseline.journal.notes
            notes = tuple(dict.fromkeys((*candidate.journal.notes, *told)))
            if error := candidate.journal.error:
                summary = Summary(f"The candidate fails. {error}", culprits=(error.node.id,))
                if isinstance(baseline, Capture):
                    notes += _in_pytorch(self._blame(candidate, baseline))
            elif error := runs[-1].journal.error:
                summary = Summary(f"The baseline fails. {error}")
            else:
                summary = _summary(self._blame(candidate, baseline))
            return summary._replace(
                notes=(*notes, *summary.notes), fingerprint=fingerprint(candidate.journal.feeds)
            )
        except OnnxScopeError as error:
            return Summary(str(error))
        except Exception as error:  # Whatever it is, the other samples go on.
            return Summary(printable(repr(error)))

    def debugger(self, inputs: Inputs) -> Debugger:
        """Return a debugger of the candidate, which expects the baseline's values."""
        candidate = Run.start(self._candidate, inputs, enters_bodies=True)
        cursor = Cursor(candidate)
        cursor.history.reference = self._blame(candidate, self._baseline_on(candidate, inputs))
        return Debugger(cursor)

    def _baseline_on(self, candidate: Run, inputs: Inputs, *, timed: bool = True) -> Run | Capture:
        if (module := self._job.baseline.module) is None:
            return Run.start(self._baseline, inputs, timed=timed).finish()
        return capture_with(module, candidate.journal.feeds, self._job.names)

    def _blame(self, candidate: Run, baseline: Run | Capture) -> Blame:
        return open_blame(
            candidate, baseline, self._job.tolerances, self._job.names, self._job.mask
        )


@dataclass(frozen=True)
class _Preparation:
    job: Job

    @property
    def key(self) -> str:
        return self.job.key

    def __call__(self) -> Work:
        return Worker(self.job, self.job.load()).summary


def summaries(
    job: Job, programs: Programs, samples: Iterator[tuple[int, Inputs]], executor: Executor | None
) -> Generator[tuple[int, Inputs, Summary], None, None]:
    """Compare numbered samples, in this process or in an executor."""
    if executor is None:
        worker = Worker(job, programs)
        yield from ((index, inputs, worker.summary(inputs)) for index, inputs in samples)
        return
    with closing(Pool(executor, _Preparation(job))) as pool, closing(pool.map(samples)) as results:
        for index, inputs, future in results:
            summary = _outcome(future)
            for source in (*programs.candidate.sources, *programs.baseline.sources):
                source.check()  # Each worker loads the files itself, in its own time.
            yield index, inputs, summary


def _outcome(future: Future[Summary]) -> Summary:
    try:
        return future.result()
    except OnnxScopeError:
        raise  # A worker cannot prepare the models, so no sample would get through.
    except (CancelledError, Exception) as error:
        return Summary(f"Its task was lost: {printable(repr(error))}.")


def fingerprint(value: Value) -> int:
    """Return a checksum of checked inputs, which is the same in every process."""
    if isinstance(value, dict):
        value = [[key, item] for key, item in value.items()]
    if isinstance(value, list):
        value = [*map(fingerprint, value)]
    elif is_tensor(value):
        content = value.tolist() if value.dtype.hasobject else checksum(np.asarray(value))
        value = value.dtype.name, value.shape, content
    return zlib.crc32(ascii(value).encode())


def _in_pytorch(blame: Blame) -> tuple[str, ...]:
    """Return a note with the line behind the worst culprit, if the baseline is a module."""
    blame.catch_up()
    found = (each.pytorch.source for each in blame.culprits()[:1] if each.pytorch)
    return tuple(f"In PyTorch, a culprit is at {source}" for source in found if source)


def _summary(blame: Blame) -> Summary:
    blame.catch_up()
    largest: dict[int, HostArray] = {}
    for finding in blame.findings:
        if finding.verdict != "unobserved":
            errors = np.array([finding.local_error, finding.total_error])
            largest[finding.node.id] = np.fmax(largest.get(finding.node.id, errors), errors)
    at_outputs = (blame.findings_in(()).get(name) for name in blame.top.graph.outputs)
    culprits = tuple(dict.fromkeys(finding.node.id for finding in blame.culprits()))
    doubt = blame.outputs_match() and why_agreement_is_empty(blame)
    notes = (*about_the_arithmetic(blame), *(f"A workaround is {c}" for c in workarounds(blame)))
    notes += _in_pytorch(blame)
    with np.errstate(over="ignore"):
        table = np.array([*largest.values()], np.float32).reshape(-1, 2)
    return Summary(
        ok=blame.is_ok(),
        error=float(
            np.fmax.reduce([0.0, blame.unexposed.error, *(f.total_error for f in at_outputs if f)])
        ),
        culprits=culprits,
        nodes=np.array([*largest], np.int32),
        errors=table,
        notes=(*notes, f"Outputs match, but {doubt}.") if doubt else notes,
    )
