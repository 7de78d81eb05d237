"""Tell where two runs agree only because one kernel computed both."""

from __future__ import annotations

from functools import cached_property

from onnxscope.comparison.clues import Clues, differing_attributes
from onnxscope.comparison.judge import Exhibit
from onnxscope.comparison.track import Track
from onnxscope.model.program import Node
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Step
from onnxscope.values import describe


class Witnesses:
    def __init__(self, journal: Journal, top: Track, clues: Clues) -> None:
        self._ours, self._theirs, self._top, self._clues = journal, top.other.journal, top, clues

    def are_one(self, exhibit: Exhibit, step: Step) -> bool:
        if not self._theirs or not self._kernels_are_on_trial or exhibit.lineage.in_region:
            return False
        if describe(exhibit.ours) != describe(exhibit.theirs):
            return False
        twin = exhibit.track.other.producer(exhibit.name)
        if twin is None or twin not in self._their_kernels:
            return False
        kernel, device = self._their_kernels[twin]
        # A node that we hand to ONNX Runtime runs on "cpu", with the very kernel of "ort:cpu".
        return (kernel, device.removeprefix("ort:")) == (
            step.kernel,
            step.device.removeprefix("ort:"),
        )

    @cached_property
    def _their_kernels(self) -> dict[Node, tuple[str, str]]:
        assert self._theirs
        return {step.node: (step.kernel, step.device) for step in self._theirs.steps}

    @cached_property
    def _kernels_are_on_trial(self) -> bool:
        """On one device, runs that differ in anything are compared to see what that changes."""
        assert self._theirs
        ours, theirs, top = self._ours.setup, self._theirs.setup, self._top
        # NumPy takes None for float64, so the dtypes cannot be compared as they are.
        if str(ours.precision) != str(theirs.precision) or not top.other.alignment.same_graph:
            return False
        return ours.device != theirs.device or not (
            ours.device_details != theirs.device_details
            or ours.edits
            or theirs.edits
            or (ours.new_ops, ours.seed) != (theirs.new_ops, theirs.seed)
            or any(top.lineages[name].error for name in top.graph.inputs if name in top.lineages)
            or self._clues.weights(top)
            or [n.operator for n in top.graph.walk()]
            != [n.operator for n in self._theirs.graph.walk()]
            or any(map(differing_attributes, top.graph.walk(), self._theirs.graph.walk()))
        )
