"""The toolbar and the banner."""

from __future__ import annotations

from typing import Any

from onnxscope.comparison.finding import place_of
from onnxscope.comparison.report import headline, parting, remarks
from onnxscope.debugger.cursor import Cursor
from onnxscope.text import count, printable
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage

_MARKS = 200


class Controls:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.commands: Commands = {
            "move": lambda move: stage.running()[1].move(move),
            "proceed": lambda _: stage.running()[1].proceed(),
            "seek": lambda index: stage.running()[0].goto(max(int(index), 0)),
            "run_past": lambda node: stage.visit(stage.pane.nodes[node]),
        }

    def render(self, scene: Scene) -> dict[str, Any]:
        program, cursor, transport = self._stage.program, scene.cursor, self._stage.transport
        return {
            "title": f"{program.name} · {count(len(program.graph.nodes), 'node')}",
            "position": cursor and _position(cursor),
            "banner": cursor and _banner(cursor),
            "moving": bool(transport and transport.moving),
            "busy": bool(transport and transport.busy),
            "slices": transport.slices if transport else 0,
        }


def _position(cursor: Cursor) -> dict[str, Any]:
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
        "marks": marks[:_MARKS],
    }


def _banner(cursor: Cursor) -> dict[str, Any] | None:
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
