"""Compare one sample, and keep the models prepared for the next."""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.result import open_blame
from onnxscope.errors import OnnxScopeError
from onnxscope.runtime.feeds import Inputs
from onnxscope.runtime.foreign.attempt import Attempts
from onnxscope.runtime.foreign.interface import Runtime
from onnxscope.runtime.recording import Recording
from onnxscope.runtime.setting_up import fed, prepared
from onnxscope.sweeping.job import Contender, Job
from onnxscope.text import printable
from onnxscope.trace.journal import Journal
from onnxscope.trace.trace import Trace
from onnxscope.values import HostArray

_JOBS_KEPT = 2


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


class _Runner:
    def __init__(self, contender: Contender) -> None:
        self.setup = setup = prepared(contender.model, **contender.options)
        self._attempts = Attempts(setup.devices, setup.program, setup.seed)

    def run(self, inputs: Inputs) -> Journal:
        setup, known = fed(self.setup, inputs), None
        if not setup.new_ops:
            known, _ = self._attempts.run(setup.feeds, lambda m: m.outcomes_again(setup.feeds))
        recording = Recording(setup, known=known or ())
        while not recording.journal.ended:
            recording.advance()
        return recording.journal


class Worker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._candidate, self._baseline = _Runner(job.candidate), _Runner(job.baseline)
        # Blame runs single nodes again, for each of which a runtime would need a session.
        is_runtime = isinstance(self._candidate.setup.devices[0], Runtime)
        self._recomputes_candidate = not (is_runtime and job.has_one_model)

    def summary(self, inputs: Inputs) -> Summary:
        try:
            candidate, baseline = self._candidate.run(inputs), self._baseline.run(inputs)
            if error := candidate.error:
                return Summary(f"The candidate fails. {error}", culprits=(error.node.id,))
            if baseline.error:
                return Summary(f"The baseline fails. {baseline.error}")
            notes = dict.fromkeys((*candidate.notes, *baseline.notes))
            return _summary(self._blame(candidate, baseline))._replace(notes=tuple(notes))
        except OnnxScopeError as error:
            return Summary(str(error))
        except Exception as error:  # Whatever it is, the other samples go on.
            return Summary(printable(repr(error)))

    def _blame(self, candidate: Journal, baseline: Journal) -> Blame:
        job, is_actual = self._job, self._recomputes_candidate
        ours, theirs = (candidate, baseline) if is_actual else (baseline, candidate)
        blame = open_blame(
            ours, Trace(theirs), job.tolerances, job.names, job.mask, ours_is_actual=is_actual
        )
        blame.catch_up()
        return blame


_workers: OrderedDict[str, Worker] = OrderedDict()
_lock = threading.Lock()


def summarise(key: str, inputs: Inputs, job: Job | None = None) -> Summary | None:
    """An executor's task. A model is large, so it is sent only after None has asked for it."""
    with _lock:
        if key not in _workers:
            if job is None:
                return None
            _workers[key] = Worker(job)
            if len(_workers) > _JOBS_KEPT:
                _workers.popitem(last=False)
        worker = _workers[key]
    return worker.summary(inputs)


def forget(key: str) -> None:
    with _lock:
        _workers.pop(key, None)


def _summary(blame: Blame) -> Summary:
    largest: dict[int, HostArray] = {}
    for finding in blame.findings:
        if finding.verdict != "unobserved":
            errors = np.array([finding.local_error, finding.total_error])
            largest[finding.node.id] = np.fmax(largest.get(finding.node.id, errors), errors)
    at_outputs = (blame.findings_in(()).get(name) for name in blame.top.graph.outputs)
    culprits = tuple(dict.fromkeys(finding.node.id for finding in blame.culprits()))
    with np.errstate(over="ignore"):
        table = np.array([*largest.values()], np.float32).reshape(-1, 2)
    return Summary(
        ok=blame.outputs_match() and not culprits,
        error=float(np.fmax.reduce([0.0, *(f.total_error for f in at_outputs if f)])),
        culprits=culprits,
        nodes=np.array([*largest], np.int32),
        errors=table,
    )
