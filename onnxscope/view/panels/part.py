"""The tabs under the graph, as plain data. Tables have a bounded number of rows."""

from __future__ import annotations

from typing import Any

from onnxscope.comparison.report import remarks
from onnxscope.debugger.cursor import Cursor
from onnxscope.text import count, printable
from onnxscope.trace.steps import Frames
from onnxscope.values import describe
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage
from onnxscope.view.wording import error_text

_ROWS = 200
_VERDICT_RANKS = {"inherited": 1, "unchecked": 2, "match": 3, "unobserved": 4}


class Panels:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._query = ""
        self.commands: Commands = {
            "filter": self._filter,
            "finding": self._visit_finding,
            "toggle_breakpoint": lambda n: stage.running()[1].toggle_breakpoint(
                stage.pane.nodes[n]
            ),
            "add_breakpoint": lambda text: stage.running()[1].add_breakpoint(text),
            "remove_breakpoint": lambda index: stage.running()[0].breakpoints.pop(index),
        }

    def render(self, scene: Scene) -> dict[str, Any]:
        cursor = scene.cursor
        return {
            "findings": cursor and findings(cursor, scene.frames, self._query),
            "values": values(scene, self._query),
            "breakpoints": cursor and breakpoints(cursor),
            "query": self._query,
            "selected": self._stage.value,
        }

    def _filter(self, query: str) -> None:
        self._query = query

    def _visit_finding(self, number: int) -> None:
        blame = self._stage.running()[0].blame
        assert blame
        finding = blame.findings[number]
        self._stage.visit(finding.node, finding.frames, finding.value)


def findings(cursor: Cursor, frames: Frames | None, query: str) -> dict[str, Any] | None:
    """Culprits first, then where else differences start, then what they reach, then the rest."""
    if not (blame := cursor.blame):
        return None
    culprits = blame.culprits()
    others = [finding for finding in blame.findings if finding.verdict != "culprit"]
    ranked = culprits + sorted(others, key=lambda finding: _VERDICT_RANKS.get(finding.verdict, 0))
    kept = [f for f in ranked if _matches(query, f.value, repr(f.node), f.verdict)]
    numbers = {finding: number for number, finding in enumerate(blame.findings)}
    rows = [
        {
            "target": f.value if f.frames == frames else "",
            "number": numbers[f],
            "verdict": f.verdict,
            "cells": [
                f.node.label + "".join(f" [{frame.iteration}]" for frame in f.frames),
                printable(f.node.op_type),
                error_text(f.local_error),
                error_text(f.total_error),
            ],
        }
        for f in kept[:_ROWS]
    ]
    summary = printable(" ".join(remarks(blame)))
    return {"rows": rows, "note": _overflow_note(len(kept)) + summary, "culprits": len(culprits)}


def values(scene: Scene, query: str) -> dict[str, Any]:
    """The values in scope, newest first."""
    graph = scene.graph
    kept = [name for name in reversed(list(scene.values)) if _matches(query, name)]

    def origin(name: str) -> str:
        if node := graph.producers.get(name):
            return printable(node.op_type)
        return "weight" if name in scene.weights else "input" if name in graph.inputs else "outer"

    rows = [
        {"target": name, "cells": [printable(name), origin(name), describe(scene.values[name])]}
        for name in kept[:_ROWS]
    ]
    return {"rows": rows, "note": _overflow_note(len(kept))}


def breakpoints(cursor: Cursor) -> list[str]:
    return [
        printable(point.description)
        + (f" ({count(len(point.nodes), 'node')})" if len(point.nodes) > 1 else "")
        for point in cursor.breakpoints
    ]


def _matches(query: str, *texts: str) -> bool:
    return not query or any(query.lower() in text.lower() for text in texts)


def _overflow_note(total: int) -> str:
    return f"Showing {_ROWS} of {total:,}; filter for others. " if total > _ROWS else ""
