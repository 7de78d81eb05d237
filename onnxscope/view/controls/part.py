"""The toolbar: the moves, the position and the banner."""

from __future__ import annotations

from typing import Any

from onnxscope.comparison.finding import place_of
from onnxscope.debugger import wording
from onnxscope.debugger.cursor import Cursor
from onnxscope.text import count
from onnxscope.view.controls.banner import Banner
from onnxscope.view.controls.timeline import Timeline
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage


class Controls:
    def __init__(self, stage: Stage, timeline: Timeline) -> None:
        self._stage, self._timeline, self._banner = stage, timeline, Banner()
        self._answers = 0
        self.commands: Commands = {
            "move": lambda move: stage.running()[1].move(move),
            "proceed": self._proceed,
            "seek": self._seek,
            "run_past": lambda node: stage.visit(stage.pane.nodes[node]),
            "compare_with_previous": self._compare_with_previous,
            "dismiss": lambda _: None,  # Any command clears the message.
        }

    def blank(self) -> dict[str, Any]:
        """Return what can be shown whatever has gone wrong."""
        program, transport = self._stage.program, self._stage.transport
        return {
            "title": f"{program.name} · {count(len(program.graph.nodes), 'node')}",
            "position": None,
            "banner": None,
            "notes": [],
            "edit": None,
            "activity": "",
            "moving": False,
            "busy": False,
            "slices": transport.slices if transport else 0,
            "answers": self._answers,
        }

    def render(self, scene: Scene) -> dict[str, Any]:
        controls, stage = self.blank(), self._stage
        if not scene.cursor:
            return controls | {"banner": stage.instead_of_a_run}
        cursor, transport = stage.running()
        controls["notes"] = wording.notes(cursor)
        controls["edit"] = _edit(cursor)
        controls["moving"] = transport.moving
        controls["busy"] = transport.busy or self._timeline.busy
        if transport.busy:
            controls["activity"] = _activity(cursor)
        with stage.reporting():
            controls["position"] = self._position(cursor)
        if stage.verdict and not cursor.journal.edits:  # It says nothing of an edited run.
            return controls | {"banner": stage.verdict}
        with stage.reporting():
            controls["banner"] = self._banner.render(cursor, self._timeline.births)
        return controls

    def _position(self, cursor: Cursor) -> dict[str, Any]:
        stop, selected = cursor.stop, self._stage.node
        if cursor.subject and not cursor.error:
            status = f"After {wording.place_just_run(cursor)}"
        elif stop:
            status = f"{'Failed at' if cursor.error else 'Before'} {place_of(*stop[:2])}"
        else:
            status = "Finished"
        if reason := wording.reason_for_stop(cursor):
            status = f"{reason}: {status[0].lower()}{status[1:]}"
        return {
            "index": cursor.position,
            "length": cursor.length,
            "growing": not cursor.length_is_known,
            "done": cursor.done,
            "depth": len(cursor.frames),
            "status": status,
            "sides": " vs ".join(filter(None, wording.sides(cursor))),
            "selected": selected and selected.id,
        }

    def _proceed(self, _: object) -> None:
        if self._stage.cursor is None:  # The run that asked for this has left the screen.
            return
        transport = self._stage.running()[1]
        transport.proceed()
        self._timeline.proceed(in_passing=transport.busy)

    def _seek(self, position: int) -> None:
        self._answers += 1
        self._stage.running()[1].seek(position)

    def _compare_with_previous(self, wanted: bool) -> None:
        cursor = self._stage.running()[0]
        cursor.history.compare_with_previous(bool(wanted))
        cursor.looks_ahead = True


def _edit(cursor: Cursor) -> dict[str, Any] | None:
    if not (summary := wording.edits(cursor.journal)):
        return None
    history = cursor.history
    comparing = history.compares_with_previous if len(history.runs) > 1 else None
    return {"summary": summary, "comparing": comparing}


def _activity(cursor: Cursor) -> str:
    if cursor.pending:
        stop = cursor.stop
        return f"Running… {place_of(*stop[:2])}" if stop else "Running…"
    judged = len(cursor.journal.steps) - cursor.history.unjudged
    return f"Comparing… {judged:,} of {cursor.length:,}"
