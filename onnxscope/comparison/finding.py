"""The verdict on one value, as the user gets it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from onnxscope.comparison.classify import Classification, Verdict
from onnxscope.comparison.export import Reproduction, export
from onnxscope.comparison.track import Track
from onnxscope.difference.metrics import Index
from onnxscope.errors import InputError
from onnxscope.model.program import Node
from onnxscope.pytorch.log import Counterpart
from onnxscope.text import printable
from onnxscope.trace.steps import Frames, frames_in_words
from onnxscope.trace.unexposed import Optimization


@dataclass(frozen=True, eq=False, repr=False)
class Finding:
    """How one value differs between two runs, and whether its node is to blame.

    `total_error` compares the two runs' values: it is the worst element's error, relative to its
    own magnitude plus the tensor's RMS. `local_error` is what is left when the node is given the
    same inputs on both sides, relative to the element's magnitude plus that of the terms it is made
    of; it is NaN where that could not be tried. `tolerance` is the limit for the local error of a
    culprit, and for the total error of any other. `local_sqnr` weighs the local difference as a
    whole, in decibels. The other metrics describe the total difference.
    """

    node: Node
    value: str
    verdict: Verdict
    local_error: float
    total_error: float
    tolerance: float
    worst_index: Index
    max_abs_error: float
    max_abs_index: Index
    max_rel_error: float
    max_rel_index: Index
    relative_l2: float
    cosine: float
    sqnr: float
    local_sqnr: float
    share_off: float
    other_name: str | None
    """What the other side calls the value or, in a capture, the path of its module."""
    matched_by: str | None
    """What paired the two: "name", "names", "structure", "quantization", "content" or "replay"."""
    other_node: Node | None
    """The node of the other model that gives the value, if the other side has a model."""
    frames: Frames
    local_index: Index
    total_index: Index
    """The elements with the worst local and total error. `worst_index` is one of them."""
    _explain: Callable[[], str]
    _find_region: Callable[[], Sequence[Node]]
    _reproduce: Callable[[], Reproduction] | None
    optimization: Optimization | None = None
    """What a runtime makes of the `region`, if that is wrong only when no value is exposed."""
    pytorch: Counterpart | None = None
    """What a captured module does in its place."""
    call: int | None = None
    """Its index in a `Calls`, if a sequence of calls was compared."""

    @cached_property
    def explanation(self) -> str:
        """Why it has its verdict, in a sentence or a few."""
        return self._explain()

    @cached_property
    def region(self) -> Sequence[Node]:
        """The nodes that can be at fault, in order: those since the last compared values."""
        return self._find_region()

    def export(self, folder: str | os.PathLike[str]) -> Path:
        """Write the node as a standalone model, with its real inputs and expected outputs.

        The folder gets ONNX's test-data layout, and a script that shows the difference.
        """
        if self._reproduce is None:
            raise InputError(f"Only one side holds {self.value!r}, so there is nothing to export.")
        return export(self._reproduce(), folder)

    def __repr__(self) -> str:
        return (
            f"{self.verdict}: {printable(self.value)} from {place_of(self.node, self.frames)}, "
            f"local error {self.local_error:.2g}, total error {self.total_error:.2g}"
        )


def finding_of(
    node: Node,
    value: str,
    track: Track,
    found: Classification,
    explain: Callable[[], str],
    reproduce: Callable[[], Reproduction] | None = None,
) -> Finding:
    total, verdict = found.total, found.reason.verdict
    match = None if verdict == "unobserved" else track.other.alignment.matches.get(value)
    pytorch = track.other.counterpart(
        value, partial(track.region, value) if verdict == "culprit" else None
    )
    return Finding(
        node=node,
        value=value,
        verdict=verdict,
        local_error=found.local.error,
        total_error=total.error,
        local_sqnr=found.local.sqnr,
        tolerance=found.tolerance,
        _explain=explain,
        worst_index=(found.local if verdict == "culprit" else total).worst_index,
        max_abs_error=total.max_abs_error,
        max_abs_index=total.max_abs_index,
        max_rel_error=total.max_rel_error,
        max_rel_index=total.max_rel_index,
        relative_l2=total.relative_l2,
        cosine=total.cosine,
        sqnr=total.sqnr,
        share_off=math.nan if verdict == "unobserved" else total.off / max(total.size, 1),
        other_name=pytorch.module
        if pytorch
        else match.name
        if match and match.by != "replay"
        else None,
        pytorch=pytorch,
        matched_by=match.by if match else None,
        other_node=track.other.producer(value),
        frames=track.frames,
        local_index=found.local.worst_index,
        total_index=total.worst_index,
        _find_region=partial(track.suspects, value),
        _reproduce=reproduce,
    )


def suspects_of(finding: Finding) -> str:
    """Return a finding's node with its place or, if it ends a region, the two ends of that."""
    first, last = finding.region[0], place_of(finding.node, finding.frames)
    if finding.optimization and len(finding.region) > 1:
        last = place_of(finding.region[-1], finding.frames)
        return f"the optimisation of {len(finding.region):,} nodes, from {first} to {last}"
    if first is finding.node:
        return f"the optimisation of {last}" if finding.optimization else last
    return f"one of {len(finding.region):,} nodes, from {first} to {last}"


def place_of(node: Node, frames: Frames) -> str:
    """Return a node with the calls and iterations around it, innermost first."""
    return f"{node}{frames_in_words(frames)}"
