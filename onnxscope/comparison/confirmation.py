"""Put a culprit to the test by substitution: run on from the other side's value."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.recompute import fitted, recomputed
from onnxscope.difference.tolerance import Tolerance
from onnxscope.runtime.run import Run
from onnxscope.values import Value, is_float, is_tensor, to_host


@dataclass(frozen=True, slots=True, repr=False)
class Confirmation:
    """What a culprit does to the outputs, in shares of the difference between the two sides'."""

    finding: Finding
    error_removed: float
    """What goes away when the value is put right. So does all error that came through it."""
    error_caused: float
    """What the node's own error brings about in the other run. NaN unless that is a `Trace`."""

    def __repr__(self) -> str:
        effect = f"removes {abs(self.error_removed):.0%} of"
        if self.error_removed <= -0.005:  # Errors can cancel.
            effect = f"adds {-self.error_removed:.0%} to"
        text = f"Putting {self.finding.node} right {effect} the outputs' error."
        if math.isnan(self.error_caused):
            return text
        return f"{text} Its own error alone causes {self.error_caused:.0%}."


@np.errstate(all="ignore")
def confirmed(blame: Blame, finding: Finding) -> Confirmation:
    top, other = blame.top, blame.other
    # A fault in a body is tried where it comes out: at the outputs of the outermost node.
    names = finding.frames[0].node.outputs if finding.frames else [finding.value]
    names = [name for name in names if name in other]
    ours = {name: top.our(name) for name in top.graph.outputs if name in other}
    theirs = {name: other.value(name, value) for name, value in ours.items()}
    whole = _distance(blame, ours, theirs)

    right = {name: other.value(name, top.our(name)) for name in names}
    left = _distance(blame, _run_on(blame.run, right, ours), theirs)
    caused = math.nan
    if other.run:
        their_name = {name: match.name for name, match in other.alignment.matches.items()}
        wrong = {their_name[name]: _own_result(blame, name) for name in names}
        spoiled = _run_on(other.run, wrong, [their_name[name] for name in ours])
        reached = spoiled and {name: spoiled[their_name[name]] for name in ours}
        caused = _share(_distance(blame, reached, theirs), whole) if whole else 0.0
    return Confirmation(finding, 1 - _share(left, whole), caused)


def _own_result(blame: Blame, name: str) -> Value:
    """Return what our nodes make of their inputs, in our type and their shape."""
    again, ours = blame.top.region(name).result(blame.run.engine), blame.top.our(name)
    if again is None or name in blame.journal.edited or not is_tensor(ours):
        return ours
    result, theirs = again.astype(ours.dtype), blame.other.stored(name)
    return result.reshape(theirs.shape) if name in blame.rebatched else result


def _run_on(
    run: Run, substitutes: Mapping[str, Value], outputs: Collection[str]
) -> dict[str, Value] | None:
    """Run the nodes downstream of the substitutes again. A value that was replaced stays."""
    journal = run.journal
    given = {n: fitted(value, to_host(journal.values[n])) for n, value in substitutes.items()}
    changed, downstream = set(given), []
    for node in journal.graph.nodes:
        if not changed.isdisjoint(node.reads) and journal.edited.isdisjoint(node.outputs):
            changed.update(node.outputs)
            downstream.append(node)
    return recomputed(
        run.engine,
        downstream,
        lambda n: given[n] if n in given else to_host(journal.values[n]),
        outputs,
    )


def _distance(blame: Blame, ours: Mapping[str, Value] | None, theirs: Mapping[str, Value]) -> float:
    """Combine the outputs' relative L2 errors. Of others than floats, the shares that are off."""
    if ours is None:
        return math.inf
    parts = []
    for name, value in ours.items():
        found = blame.criteria.measure(name, value, theirs[name], Tolerance(0))
        if found.nonfinite or (found.off and found.worst_index is None):
            return math.inf
        is_real = is_tensor(value) and is_float(value.dtype)
        parts.append(found.relative_l2 if is_real else found.off / max(found.size, 1))
    return math.hypot(*parts)


def _share(part: float, whole: float) -> float:
    return 1.0 if part == whole else float(np.float64(part) / whole)
