"""The tensor behind a finding's local error. Blame keeps only its metrics, so it is made anew."""

from __future__ import annotations

import math

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.classify import as_stored
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.track import Track
from onnxscope.values import Value, to_host


def has_local_result(finding: Finding, track: Track) -> bool:
    """Whether the node was tried on the other side's inputs, and those are not our own."""
    if finding.optimization or finding.node in track.followed or math.isnan(finding.local_error):
        return False
    upstream = track.lineage_of(finding.node)
    return upstream.off or upstream.error > 0


@np.errstate(all="ignore")
def local_result(blame: Blame, track: Track, name: str) -> Value:
    """Return what our nodes make of the other side's nearest values, or None if they cannot run."""
    made: dict[str, Value] = {}
    for node in track.region(name).nodes:
        step, lineage = blame.journal.step_of(node, track.frames), track.lineage_of(node)
        own = {read: track.our(read) for read in node.reads}
        reads = {read: made[read] if read in made else track.given(read) for read in node.reads}
        if (
            not step
            or (results := blame.test.recompute(step, track, own, reads, lineage)[0]) is None
        ):
            return None
        made |= results
    return as_stored(to_host(made[name]), track.held(name), lineage)
