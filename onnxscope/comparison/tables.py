"""Findings as rows, for pandas and for JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from onnxscope.comparison.finding import Finding
from onnxscope.comparison.outputs import WeightDifference
from onnxscope.errors import OnnxScopeError

if TYPE_CHECKING:
    import pandas

_PLAIN = [
    *("value", "verdict", "local_error", "total_error", "tolerance", "explanation", "worst_index"),
    *("max_abs_error", "max_abs_index", "max_rel_error", "max_rel_index", "relative_l2", "cosine"),
    *("sqnr", "local_sqnr", "share_off", "other_name", "matched_by"),
]
_COLUMNS = ["node", "op_type", *_PLAIN, "node_id", "iterations", "other_node", "call"]
_NESTED = ("optimization", "pytorch")


def dataframe(findings: Sequence[Finding]) -> pandas.DataFrame:
    try:
        import pandas
    except ImportError as error:
        raise OnnxScopeError("to_dataframe() needs pandas: pip install pandas") from error
    return pandas.DataFrame([*map(_row, findings)], columns=[*_COLUMNS, *_NESTED])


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
    plain = {
        title: [{name: strict(cell) for name, cell in row.items()} for row in rows]
        for title, rows in tables.items()
    }
    return json.dumps({**summary, **plain}, allow_nan=False)


def _row(finding: Finding) -> dict[str, Any]:
    node, iterations = finding.node, tuple(frame.iteration for frame in finding.frames)
    cells = node.label, node.op_type, *(getattr(finding, n) for n in _PLAIN), node.id, iterations
    other = finding.other_node and finding.other_node.label
    nested = {name: (found := getattr(finding, name)) and asdict(found) for name in _NESTED}
    return dict(zip(_COLUMNS, (*cells, other, finding.call), strict=True)) | nested


def strict(cell: Any) -> Any:
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell
