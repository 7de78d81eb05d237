"""The tabs of a sweep: its samples, its nodes and its failures. A click opens a sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxscope.model.program import Node
from onnxscope.sweeping.distribution import Distribution, NodeErrors
from onnxscope.sweeping.result import Sample
from onnxscope.text import printable
from onnxscope.view.panels.listing import Column, Listing, Sort, Tab, error_column, sortable
from onnxscope.view.panels.log_axis import LogAxis
from onnxscope.view.sampler import Sampler
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage

_NOT_KEPT = "not kept"
_WHY_NOT_KEPT = (
    "An iterator gives each sample once, and only the inputs of the worst are kept. "
    "To open any sample, sweep a list or files."
)


def sweep_tabs(stage: Stage, sampler: Sampler) -> dict[str, Tab]:
    """Return those that have anything to list."""
    worst, failures, tabs = sampler.worst, sampler.failures, dict[str, Tab]()
    if worst:
        tabs["Samples"] = _Samples(sampler, worst, [_VERDICT, _SAMPLE, _ERROR, _CULPRIT])
    if failures:
        tabs["Failures"] = _Samples(sampler, failures, [_SAMPLE, _MESSAGE])
    if nodes := sampler.sweep.nodes:
        tabs["Nodes"] = _Nodes(stage, sampler, nodes)
    return tabs


class _Samples:
    def __init__(
        self, sampler: Sampler, samples: Sequence[Sample], columns: list[Column[Sample]]
    ) -> None:
        self._sampler, self._samples, self._columns = sampler, samples, columns
        self._numbers = {sample.index: number for number, sample in enumerate(samples)}
        self._not_ok = sum(not sample.ok for sample in samples)
        if not all(map(sampler.can_open, samples)):
            columns.append(Column("inputs", "text", 80, self._inputs_text, hint=_WHY_NOT_KEPT))

    def tally(self) -> int:
        return self._not_ok

    def listing(self, scene: Scene) -> Listing[Sample]:
        sampler = self._sampler
        return Listing(
            items=self._samples,
            columns=self._columns,
            epoch=self,
            choose=sampler.open,
            selected=self._numbers.get(sampler.sample.index) if sampler.sample else None,
            noun="sample",
            empty="",
            note=" ".join(["Click a sample to debug it.", *sampler.overview.remarks]),
        )

    def _inputs_text(self, sample: Sample) -> str:
        return "" if self._sampler.can_open(sample) else _NOT_KEPT


class _Nodes:
    def __init__(self, stage: Stage, sampler: Sampler, nodes: Sequence[NodeErrors]) -> None:
        self._stage, self._sampler, self._nodes = stage, sampler, nodes
        self._numbers: dict[Node | None, int] = {row.node: n for n, row in enumerate(nodes)}
        self._failing = {sample.culprit: sample for sample in reversed(sampler.failures)}
        self._by_index = {sample.index: sample for sample in sampler.worst}
        self._blamed = sum(row.blamed > 0 for row in nodes)
        axis = LogAxis(errors for row in nodes for errors in (row.local, row.total))
        self._columns: list[Column[NodeErrors]] = [
            Column("node", "name", 3, lambda row: row.node.label),
            *[_BLAMED] * bool(self._blamed),
            _spread("local error", lambda row: row.local, axis, "What the node adds"),
            error_column("local max", lambda row: row.local.max, "", width=80),
            _spread(
                "total error", lambda row: row.total, axis, "How far the two runs' values differ"
            ),
            Column(
                "worst sample",
                "text",
                104,
                self._worst_text,
                hint="Where it fails, or else errs most. A click on the row opens it.",
            ),
        ]

    def tally(self) -> int:
        return self._blamed

    def listing(self, scene: Scene) -> Listing[NodeErrors]:
        return Listing(
            items=self._nodes,
            columns=self._columns,
            epoch=self,
            choose=self._open,
            selected=self._numbers.get(self._stage.node),
            noun="node",
            empty="",
            sort=Sort("blamed" if self._blamed else "local max", descending=True),
            searched=lambda row: printable(row.node.op_type),
            note="Click a node to debug its worst sample. "
            "Each histogram has a line at each power of ten, 0 to its left and ∞ to its right.",
        )

    def _worst(self, row: NodeErrors) -> Sample | None:
        """A node that was never measured on its own may still have differed."""
        indices = (errors.worst_sample for errors in (row.local, row.total))
        measured = (self._by_index[index] for index in indices if index is not None)
        return self._failing.get(row.node) or next(measured, None)

    def _worst_text(self, row: NodeErrors) -> str:
        if (sample := self._worst(row)) is None:
            return ""
        return sample.name if self._sampler.can_open(sample) else f"{sample.name}, {_NOT_KEPT}"

    def _open(self, row: NodeErrors) -> None:
        self._stage.reveal(row.node)  # This much is possible even if the sample cannot be opened.
        if sample := self._worst(row):
            self._sampler.open(sample, row.node)


def _spread(
    title: str, errors: Callable[[NodeErrors], Distribution], axis: LogAxis, meaning: str
) -> Column[NodeErrors]:
    return Column(
        title,
        "number",
        148,
        lambda _: "",
        key=lambda row: sortable(errors(row).median),
        hint=f"{meaning}, over all samples, on a log scale. It sorts by the median.",
        histogram=lambda row: axis.histogram(errors(row)),
        ends=axis.ends,
    )


def _one_line(message: str) -> str:
    return printable(" · ".join(line.strip() for line in message.splitlines()))


_VERDICT = Column[Sample]("verdict", "verdict", 80, lambda sample: "ok" if sample.ok else "not ok")
_SAMPLE = Column[Sample]("sample", "name", 1, lambda sample: sample.name, key=lambda s: s.index)
_ERROR: Column[Sample] = error_column(
    "output error", lambda sample: sample.error, "The largest total error of an output.", width=100
)
_CULPRIT = Column[Sample]("culprit", "name", 3, lambda s: s.culprit.label if s.culprit else "")
_MESSAGE = Column[Sample]("message", "text", 8, lambda sample: _one_line(sample.failure))
_BLAMED = Column[NodeErrors](
    "blamed",
    "number",
    74,
    lambda row: f"{row.blamed:,}" if row.blamed else "",
    key=lambda row: (row.blamed, sortable(row.local.max)),
    hint="In how many samples it is a culprit, or fails.",
)
