"""`sweep` and what it returns."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from onnxscope.comparison.mask import MaskOption, kept_mask
from onnxscope.comparison.tables import strict
from onnxscope.debugger.session import Debugger, cursor_of
from onnxscope.difference.tolerance import Tolerances
from onnxscope.display import Displayable
from onnxscope.errors import InputError, OnnxScopeError, warn
from onnxscope.model.loading import Model
from onnxscope.model.program import Node, Program
from onnxscope.progress import progress
from onnxscope.runtime.feeds import Inputs
from onnxscope.sweeping.distributing import checked_executor
from onnxscope.sweeping.distribution import Distribution, NodeErrors, Tally
from onnxscope.sweeping.job import Job, contenders
from onnxscope.sweeping.samples import Samples
from onnxscope.sweeping.worker import Worker, summaries
from onnxscope.text import count, printable
from onnxscope.writing import PathLike

_SHOWN = 5


def sweep(
    model: Model,
    samples: Iterable[Inputs] | PathLike,
    *,
    candidate: Any = None,
    baseline: Any = None,
    executor: Executor | None = None,
    allow: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    names: Mapping[str, str] | None = None,
    mask: MaskOption = None,
) -> Sweep:
    """Compare two runs on each of many inputs, and find the worst samples and nodes.

    `candidate` and `baseline` are each a device, a precision, another model, or a mapping of
    `record`'s options and "model". One that is left out is `model` on the CPU. The baseline can
    also be the PyTorch module. `samples` is an iterable of inputs, or a folder of saved ones. The
    other options are `compare`'s.

    Samples run one by one in this process, or else in any `concurrent.futures` executor. One that
    fails is reported, and Ctrl-C returns the results so far.
    """
    executor = checked_executor(executor)
    names, mask = dict(names) if isinstance(names, Mapping) else names, kept_mask(mask)
    job = Job(*contenders(model, candidate, baseline), Tolerances(rtol, atol, allow), names, mask)
    return Sweep(job, Samples(samples), executor)


@dataclass(frozen=True, repr=False)
class Sample:
    """The result for one set of inputs.

    `error` is the largest total error of an output, or NaN if there is a `failure`.
    """

    index: int
    name: str
    ok: bool
    error: float
    culprit: Node | None
    failure: str

    def __repr__(self) -> str:
        if self.failure:
            return f"sample {self.name}: {printable(self.failure.splitlines()[0])}"
        blamed = f", culprit {self.culprit}" if self.culprit else "" if self.ok else ", no culprit"
        return f"sample {self.name}: output error {self.error:.2g}{blamed}"


class Sweep(Displayable):
    """The comparison of two runs over a data set. Get one from `sweep`."""

    def __init__(self, job: Job, source: Samples, executor: Executor | None) -> None:
        self._job, self._source = job, source
        self._samples: list[Sample] = []
        self._notes: dict[str, str] = {}
        """The first of each kind. What follows a colon can differ from sample to sample."""
        self._programs = job.load()
        program = self._programs.candidate
        self._title = f"{program.name}: {job.candidate.label} against {job.baseline.label}"
        nodes = {node.id: node for node in program.graph.walk()}
        tally, self._unfinished = Tally(nodes), ""
        try:
            self._collect(executor, nodes, tally)
            self._unfinished = source.trouble
        except (KeyboardInterrupt, OnnxScopeError) as error:
            if not self._samples:
                raise
            self._unfinished = str(error) or "It was interrupted."
        if not self._samples:
            raise InputError(source.trouble or "There are no samples.")
        if self._unfinished:
            warn(f"The sweep ended early. {self._unfinished}")
        self._samples.sort(key=lambda sample: sample.index)
        self._nodes = tally.ranked()

    @property
    def samples(self) -> Sequence[Sample]:
        """All of them, in the order given."""
        return list(self._samples)

    @property
    def worst(self) -> Sequence[Sample]:
        """Those that ran: first the ones that are not `ok`, and then by their outputs' error."""
        ran = (sample for sample in self._samples if not sample.failure)
        return sorted(ran, key=lambda sample: (sample.ok, -sample.error))

    @property
    def failures(self) -> Sequence[Sample]:
        """Those that could not be read, or on which a side failed."""
        return [sample for sample in self._samples if sample.failure]

    @property
    def nodes(self) -> Sequence[NodeErrors]:
        """The candidate's nodes: first those that were blamed most often, then by local error."""
        return list(self._nodes)

    @property
    def ok(self) -> bool:
        """Whether every sample was compared, and is `ok`."""
        return not self._unfinished and all(sample.ok for sample in self._samples)

    def debug(self, sample: int | Sample | None = None, inputs: Inputs | None = None) -> Debugger:
        """Run a sample again in this process, by default the worst, in a debugger.

        It steps through the candidate, and expects the baseline's values.
        """
        sample = (*self.worst, *self.failures)[0] if sample is None else sample
        index = sample.index if isinstance(sample, Sample) else sample
        if index not in (each.index for each in self._samples):
            raise InputError(f"There is no sample {index!r}. There are {len(self._samples):,}.")
        given = self._source.inputs(int(index)) if inputs is None else inputs
        debugger, name = self._worker.debugger(given), self._source.name(int(index))
        if inputs is None:
            self._source.check(int(index), cursor_of(debugger).journal.feeds)
        caption = f"Sample {name} of the sweep of {self._title}. {self._counts()}"
        cursor_of(debugger).caption = caption
        return debugger

    def to_json(self) -> str:
        """Return the whole result as strict JSON: NaN is null, and infinity is "inf"."""
        samples = [
            {"index": s.index, "name": s.name, "ok": s.ok, "error": strict(s.error)}
            | {"culprit": s.culprit and s.culprit.label, "failure": s.failure}
            for s in self._samples
        ]
        nodes = [
            {"node": n.node.label, "op_type": n.node.op_type, "node_id": n.node.id}
            | {"blamed": n.blamed, "local": _figures(n.local), "total": _figures(n.total)}
            for n in self._nodes
        ]
        content = {"ok": self.ok, "report": repr(self), "samples": samples, "nodes": nodes}
        return json.dumps(content, allow_nan=False)

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    @cached_property
    def _worker(self) -> Worker:
        """For `debug`, since those that compared the samples are gone."""
        return Worker(self._job, self._programs)

    def _collect(self, executor: Executor | None, nodes: Mapping[int, Node], tally: Tally) -> None:
        source = self._source
        results = summaries(self._job, self._programs, source.read(), executor)
        with closing(results), progress("Sweeping", "sample") as show:
            for index, inputs, summary in results:
                culprit = nodes[summary.culprits[0]] if summary.culprits else None
                verdict = summary.ok, summary.error, culprit, summary.failure
                self._samples.append(Sample(index, source.name(index), *verdict))
                for note in summary.notes:
                    self._notes.setdefault(note.partition(": ")[0], note)
                tally.add(index, summary)
                source.consider(index, inputs, summary)
                if show:
                    show(len(self._samples), source.expected())

    def _counts(self) -> str:
        total, failed = len(self._samples), len(self.failures)
        ok = sum(sample.ok for sample in self._samples)
        verdicts = f"{ok:,} ok, {total - ok - failed:,} not ok, {failed:,} failed"
        return f"{count(total, 'sample')}: {verdicts}."

    def _remarks(self) -> list[str]:
        ending = [f"It ended early. {self._unfinished}"] if self._unfinished else []
        return [*ending, *self._notes.values()]

    def _lines(self) -> Iterator[str]:
        yield printable(f"Sweep of {self._title}")
        yield self._counts()
        yield from self._remarks()
        blamed = [each for each in self._nodes if each.blamed]
        for title, rows in (
            ("Worst samples", self.worst),
            (
                "Culprits" if blamed else "No culprit. Largest local errors",
                blamed or self._nodes,
            ),
            ("Failures", self.failures),
        ):
            if rows:
                yield f"{title}:" if len(rows) <= _SHOWN else f"{title}, {_SHOWN} of {len(rows):,}:"
                yield from (f"  {row}" for row in rows[:_SHOWN])


class Overview(NamedTuple):
    """What the widget needs of a sweep, besides its public members."""

    program: Program
    remarks: Sequence[str]
    has_inputs: Callable[[int], bool]


def overview_of(result: Sweep) -> Overview:
    return Overview(result._programs.candidate, result._remarks(), result._source.has_inputs)


def _figures(errors: Distribution) -> dict[str, Any]:
    figures = {"median": errors.median, "p99": errors.quantile(0.99), "max": errors.max}
    return {name: strict(figure) for name, figure in figures.items()} | {
        "count": errors.count,
        "worst_sample": errors.worst_sample,
    }
