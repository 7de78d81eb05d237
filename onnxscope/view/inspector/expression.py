"""The Python expression that reads a value from the viewer's file, as the viewer has no kernel."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frames, by_name, operands_of, results_of
from onnxscope.values import Value
from onnxscope.view.inspector.copies import package_name
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage


def expression_in(file: Path, stage: Stage, name: str, scene: Scene) -> str | None:
    """Return None for a value that Python cannot reach by name, such as a weight of a body."""
    cursor, package, path = scene.cursor, package_name(), os.fspath(file)
    if name not in scene.values:
        return None
    if cursor is None:
        is_main = scene.graph is stage.program.graph
        return f"{package}.debug({path!r}).values[{name!r}]" if is_main else None
    journal, value, trace = cursor.journal, scene.values[name], f"{package}.open_trace({path!r})"
    trace += "" if stage.call is None else f"[{stage.call}]"
    if name in journal.values and journal.values[name] is value:
        return f"{trace}[{name!r}]"
    frames = scene.frames or ()
    start = None if scene.is_running else journal.position_of(scene.graph.nodes[0], frames)
    in_step = _in_step(name, value, journal, journal.steps_done(start or cursor.position), frames)
    return in_step and f"{trace}.{in_step}"


def _in_step(name: str, value: Value, journal: Journal, done: int, frames: Frames) -> str | None:
    """A trace names only top-level values. Those of a body are found through its steps."""
    steps = journal.steps
    searches: Iterable[range] = range(done - 1, -1, -1), range(done, len(steps))
    for indices in searches:
        for index in indices:
            step = steps[index]
            if step.frames[:1] != frames[:1] and frames:
                break
            node = step.node
            if name in node.outputs and by_name(node.outputs, results_of(step)).get(name) is value:
                return f"steps[{index}].outputs[{name!r}]"
            if name in node.inputs and by_name(node.inputs, operands_of(step)).get(name) is value:
                return f"steps[{index}].inputs[{name!r}]"
    return None
