"""The Findings tab: each compared value, culprits first."""

from __future__ import annotations

from functools import partial

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.report import remarks
from onnxscope.text import printable
from onnxscope.view.panels.error_plot import ErrorPlot
from onnxscope.view.panels.listing import Column, Listing, Sort, error_column, sortable
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage
from onnxscope.view.targets import item_at
from onnxscope.view.wording import frames_text

# After the culprits: where else differences start, then what they reach, then the rest.
_RANKS = {"culprit": -1, "inherited": 1, "unchecked": 2, "match": 3, "unobserved": 4}


class Findings:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._read: _Read | None = None

    def tally(self) -> int:
        return self._caught_up().culprits

    def visit(self, number: int) -> None:
        self._visit(item_at(self._caught_up().blame.findings, number, "finding"))

    def listing(self, scene: Scene) -> Listing[Finding]:
        read = self._caught_up()
        blame, finding = read.blame, self._selected(scene)
        selected = read.numbers.get(finding) if finding else None
        ended = blame.journal.ended
        names_repeat = read.own_names < len(blame.findings) / 2
        idle = [_INSIDE] * (not read.in_bodies) + [_VALUE] * names_repeat
        idle += [_PYTORCH] * (not read.in_pytorch)
        return Listing(
            items=blame.findings,
            columns=[read.verdicts, *(column for column in _COLUMNS if column not in idle)],
            epoch=(blame, idle, len(blame.harms)),
            choose=self._visit,
            selected=selected,
            noun="finding",
            empty="No computed value was compared." if ended else "No node has been judged yet.",
            sort=Sort("verdict"),
            searched=_VALUE.text,
            note=read.remarks() if ended else "The run has not reached its end.",
            extras={"plot": read.plot.render(blame.findings, selected)},
        )

    def _selected(self, scene: Scene) -> Finding | None:
        """A node that has yet to run shows an operand, but its row is that of its result."""
        node, value = self._stage.node, self._stage.value or ""
        if node and value not in node.outputs and node is scene.current:
            value = next(iter(node.outputs), "")
        return scene.findings.get(value)

    def _visit(self, finding: Finding) -> None:
        self._stage.visit(finding.node, finding.frames, finding.value)

    def _caught_up(self) -> _Read:
        blame = self._stage.running()[0].blame
        assert blame
        if self._read is None or self._read.blame is not blame:
            self._read = _Read(blame)
        self._read.catch_up()
        return self._read


class _Read:
    """What is known from reading each finding of one comparison once."""

    def __init__(self, blame: Blame) -> None:
        self.blame = blame
        self.numbers: dict[Finding, int] = {}
        self.culprits = 0
        self.in_bodies = self.in_pytorch = False
        self.own_names = 0
        """How many values have a name that does not just repeat their node's."""
        self.plot = ErrorPlot()
        self.verdicts = Column[Finding](
            "verdict", "verdict", 104, lambda f: f.verdict, key=partial(_rank, blame)
        )
        self._remarks = -1, ""

    def catch_up(self) -> None:
        for finding in self.blame.findings[len(self.numbers) :]:
            self.numbers[finding] = len(self.numbers)
            self.culprits += finding.verdict == "culprit"
            self.in_bodies |= bool(finding.frames)
            self.in_pytorch |= bool(finding.pytorch)
            self.own_names += finding.value != f"{finding.node.name}_output_0"

    def remarks(self) -> str:
        if self._remarks[0] != len(self.numbers):
            self._remarks = len(self.numbers), printable(" ".join(remarks(self.blame)))
        return self._remarks[1]


def _rank(blame: Blame, finding: Finding) -> tuple[float, ...]:
    severity = blame.severity(finding) if finding.verdict == "culprit" else (0, 0)
    return _RANKS.get(finding.verdict, 0), *(-sortable(each) for each in severity)


_VALUE = Column[Finding]("value", "name", 2, lambda finding: printable(finding.value))
_INSIDE = Column[Finding]("inside", "name", 1, lambda finding: frames_text(finding.frames))
_PYTORCH = Column[Finding](
    "in PyTorch", "text", 4, lambda f: printable(f.pytorch.source) if f.pytorch else ""
)
_COLUMNS: list[Column[Finding]] = [
    Column("node", "name", 3, lambda finding: finding.node.label),
    _VALUE,
    _INSIDE,
    Column("operator", "text", 104, lambda finding: printable(finding.node.op_type)),
    _PYTORCH,
    error_column(
        "local error", lambda f: f.local_error, "What the node adds, from the same inputs."
    ),
    error_column("total error", lambda f: f.total_error, "How far the two runs' values differ."),
]
