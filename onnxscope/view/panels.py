"""The toolbar, the banner and the tables, as plain data. Tables have a bounded number of rows."""

from __future__ import annotations

import math
from typing import Any

from onnxscope.comparison.finding import place_of
from onnxscope.comparison.report import headline, parting, remarks
from onnxscope.debugger.cursor import Cursor
from onnxscope.text import count, printable
from onnxscope.trace.steps import Frames
from onnxscope.values import describe
from onnxscope.view.diagram import shorten
from onnxscope.view.graph_pane import GraphPane
from onnxscope.view.scene import Scene

_ROWS = 200
_VERDICT_RANKS = {"inherited": 1, "unchecked": 2, "match": 3, "unobserved": 4}


def error_text(error: float) -> str:
    if not math.isfinite(error):
        return "∞" if error > 0 else "–"
    return f"{error:.1e}".replace("e-0", "e-").replace("e+0", "e") if error else "0"


def position(cursor: Cursor) -> dict[str, Any]:
    """Where the cursor is, in words and on the timeline."""
    journal, stop = cursor.journal, cursor.stop
    # Until the run has ended, bodies may add steps that nobody can count yet.
    entered = sum(not known.frames for known in journal.stops)
    length = len(journal.stops) + (0 if journal.ended else len(journal.graph.nodes) - entered)
    if stop is None:
        status = "Finished"
    else:
        status = f"{'Failed at' if cursor.error else 'Before'} {stop.node}"
    if cursor.subject:
        status = f"After {cursor.subject}"
    if cursor.hit:
        status = f"Breakpoint: {status[0].lower()}{status[1:]}"

    culprits = {(f.node, f.frames) for f in cursor.blame.culprits()} if cursor.blame else set()
    breaks = frozenset().union(*(point.nodes for point in cursor.breakpoints))
    marks = [
        ["culprit" if known[:2] in culprits else "breakpoint", index]
        for index, known in enumerate(journal.stops)
        if known[:2] in culprits or known.node in breaks
    ]
    return {
        "index": cursor.position,
        "length": length,
        "done": cursor.done,
        "depth": len(cursor.frames),
        "status": status,
        "device": journal.setup.device,
        "marks": marks[:_ROWS],
    }


def banner(cursor: Cursor) -> dict[str, Any] | None:
    """The one thing that the user most needs to know, and the command that goes there."""
    journal, blame = cursor.journal, cursor.blame
    culprits = blame.culprits() if blame else []
    if journal.error and (cursor.done or not culprits):
        title, *lines = str(journal.error).splitlines()
        detail = " · ".join(line.strip() for line in lines)
        return {
            "tone": "bad",
            "title": title,
            "detail": detail,
            "goal": ["run_past", journal.error.node.id],
        }
    if blame and culprits:
        worst = culprits[0]
        nodes = len({finding.node for finding in culprits})
        more = f"{nodes:,} culprits. The worst" if nodes > 1 else "Culprit"
        detail = printable(worst.explanation)
        return {
            "tone": "bad",
            "title": f"{more}: {place_of(worst.node, worst.frames)}",
            "detail": detail,
            "goal": ["finding", blame.findings.index(worst)],
        }
    if blame:
        tone = "plain" if not blame.outputs_match() else "good"
        detail = printable(" ".join([*parting(blame), *remarks(blame)])) if journal.ended else ""
        return {"tone": tone, "title": headline(blame), "detail": detail, "goal": None}
    if journal.setup.feeds_generated:
        title = "The inputs were generated from their declared types."
        return {"tone": "plain", "title": title, "detail": "", "goal": None}
    return None


def crumbs(model: str, pane: GraphPane, cursor: Cursor | None) -> list[dict[str, Any]]:
    """The way from the main graph, through bodies and groups, down to the revealed node."""
    iterations = {frame.node: frame.iteration for frame in cursor.frames} if cursor else {}
    trail: list[tuple[str, str, object]] = [(model, "body", None)]
    for node, body in pane.path():
        loops = node in iterations and node.op_type in ("Loop", "Scan", "SequenceMap")
        label = f"{node.label}: {f'iteration {iterations[node]}' if loops else body}"
        trail.append((label, "body", [node.id, list(node.bodies).index(body)]))
    trail += [(group.label, "toggle", group.id) for group in pane.revealing]
    return [
        {"label": shorten(label), "action": action, "target": target}
        for label, action, target in trail
    ]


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
