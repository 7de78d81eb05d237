"""Write a culprit as a bug report: a model, its data in ONNX's test layout, and a script."""

from __future__ import annotations

import os
import re
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

import numpy as np

from onnxscope.comparison.classify import Classification
from onnxscope.comparison.criteria import Criteria
from onnxscope.comparison.recompute import fitted, recomputed
from onnxscope.comparison.track import Track
from onnxscope.difference.magnitude import is_mask_or_nonfinite, typical_size
from onnxscope.difference.metrics import Index, flat
from onnxscope.difference.tolerance import Tolerance
from onnxscope.model.declared import Declared
from onnxscope.model.program import Graph, Node
from onnxscope.runtime.casts import in_width
from onnxscope.runtime.engine import Engine
from onnxscope.text import listing, printable
from onnxscope.trace.export import filling, write_case
from onnxscope.values import HostArray, Value, is_float, is_tensor
from onnxscope.writing import checked_path


@dataclass(frozen=True)
class Reproduction:
    """A fault, with all that it takes to see it again. The values are in host memory."""

    nodes: Sequence[Node]
    """In running order. The last is the culprit, and any others are its region."""
    weights: Mapping[str, HostArray]
    inputs: Mapping[str, Value]
    expected: Mapping[str, Value]
    """The outputs of the exported graph, with the right values."""
    actual: Mapping[str, Value]
    """What the faulty side gave for the same names."""
    rtol: float
    atol: float
    explanation: str
    """A sentence or two for the top of the script."""
    types: Mapping[str, Declared] = field(default_factory=dict)
    """What the model declares, which an empty sequence or an optional does not show."""
    opsets: Mapping[str, int] | None = None
    """The model's, where the fault may depend on those and on the declared types."""


def export(reproduction: Reproduction, folder: str | os.PathLike[str]) -> Path:
    """Write the report into a new or empty folder, and return it. A failure leaves nothing."""
    case, path = reproduction, checked_path(folder, "The folder to export to")
    with filling(path):
        write_case(path, _graph(case), case.inputs, case.expected, case.actual, opsets=case.opsets)
        (path / "reproduce.py").write_text(_script(case), encoding="utf-8")
    return path


def _graph(case: Reproduction) -> Graph:
    read = dict.fromkeys([*(name for node in case.nodes for name in node.reads), *case.expected])
    known = {*case.inputs, *(name for node in case.nodes for name in node.outputs)}
    if missing := [name for name in read if name not in known and name not in case.weights]:
        raise ValueError(f"there is no value for {listing(missing)}")
    return Graph(
        name=case.nodes[-1].label,
        nodes=tuple(case.nodes),
        inputs=tuple(case.inputs),
        outputs=tuple(case.expected),
        weights={name: case.weights[name] for name in read if name not in known},
        types=case.types,
        captures=(),
    )


def _script(case: Reproduction) -> str:
    """Text from the model goes only into comments, below the lines that can name an encoding."""
    source = resources.files(__package__).joinpath("reproduce.py.txt").read_text(encoding="utf-8")
    comment = textwrap.wrap(printable(case.explanation), 98, break_on_hyphens=False)
    rtol, atol = (min(sys.float_info.max, float(limit)) for limit in (case.rtol, case.atol))
    settings = "".join(f"# {line}\n" for line in comment) + f"RTOL, ATOL = {rtol!r}, {atol!r}\n"
    return re.sub(r"# What went wrong.*\nRTOL.*\n", lambda _: settings, source)


def reproduction(
    engine: Engine,
    criteria: Criteria,
    track: Track,
    name: str,
    tolerance: Tolerance,
    found: Classification,
    explain: Callable[[], str],
) -> Reproduction:
    """Gather one finding's region, with the inputs from which the other side got its result."""
    region = track.region(name)
    made = {output for node in region.nodes for output in node.outputs}
    needed = dict.fromkeys(n for node in region.nodes for n in node.reads if n not in made)
    given = {n: _typed_like(region.given(n), track.our(n)) for n in needed}
    weights = {n: v for n, v in given.items() if n in track.owner(n).graph.weights}

    ours = track.our(name)
    again = recomputed(engine, region.nodes, given.__getitem__, [name])
    actual, expected = criteria.oriented(
        again[name] if again else ours, track.other.value(name, ours)
    )
    rtol, atol = tolerance.rtol, tolerance.atol
    if atol is None:
        worst = found.local.worst_index if found.reason.verdict == "culprit" else None
        rtol, atol = tight_enough(flat(actual), flat(expected), rtol, worst)
    return Reproduction(
        nodes=region.nodes,
        weights=weights,
        inputs={n: value for n, value in given.items() if n not in weights},
        expected={name: fitted(expected, ours)},
        actual={name: actual},
        rtol=rtol,
        atol=atol,
        explanation=explain(),
        types=track.graph.types,
    )


def tight_enough(
    actual: HostArray, expected: HostArray, rtol: float, at: Index
) -> tuple[float, float]:
    """Return an `rtol` and an `atol` under which the element `at` is clearly off."""
    if not is_float(expected.dtype):
        return rtol, 0.0
    size = typical_size(np.where(is_mask_or_nonfinite(expected), np.nan, expected))
    if at is not None and actual.shape == expected.shape:
        ours, theirs = float(actual[at]), float(expected[at])
        if (error := abs(ours - theirs) / (abs(theirs) + size or 1)) > 0:
            rtol = min(rtol, error / 2)
    return rtol, rtol * size


def _typed_like(value: Value, ours: Value) -> Value:
    return in_width(value, ours.dtype) if is_tensor(ours) else value
