"""Findings as rows, for pandas and for JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

from onnxscope.comparison.finding import Finding
from onnxscope.comparison.weights import WeightDifference
from onnxscope.errors import OnnxScopeError

if TYPE_CHECKING:
    import pandas

_PLAIN = [f.name for f in fields(Finding) if f.name not in ("node", "frames", "_reproduce")]
_COLUMNS = ["node", "op_type", *_PLAIN, "node_id", "iterations"]


def dataframe(findings: Sequence[Finding]) -> pandas.DataFrame:
    try:
        import pandas
    except ImportError as error:
        raise OnnxScopeError("to_dataframe() needs pandas: pip install pandas") from error
    return pandas.DataFrame([*map(_row, findings)], columns=_COLUMNS)


def json_text(
    summary: Mapping[str, Any],
    culprits: Sequence[Finding],
    findings: Sequence[Finding],
    weights: Sequence[WeightDifference],
) -> str:
    tables = {
        "culprits": [*map(_row, culprits)],
        "weights": [*map(asdict, weights)],
        "findings": [*map(_row, findings)],
    }
    strict = {
        title: [{name: _strict(cell) for name, cell in row.items()} for row in rows]
        for title, rows in tables.items()
    }
    return json.dumps({**summary, **strict}, allow_nan=False)


def _row(finding: Finding) -> dict[str, Any]:
    node, iterations = finding.node, tuple(frame.iteration for frame in finding.frames)
    cells = node.label, node.op_type, *(getattr(finding, n) for n in _PLAIN), node.id, iterations
    return dict(zip(_COLUMNS, cells, strict=True))


def _strict(cell: Any) -> Any:
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell
