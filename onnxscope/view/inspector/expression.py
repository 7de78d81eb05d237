"""The Python expression that gives a value on screen."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from onnxscope.debugger.session import Debugger, cursor_of
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frames, by_name, operands_of, results_of
from onnxscope.trace.trace import Trace, journal_of
from onnxscope.values import Value
from onnxscope.view.scene import Scene

_T = TypeVar("_T")


def expression_for(name: str, scene: Scene) -> str | None:
    """Use the user's own variable if one holds the run, and else "debugger", "trace" or "model"."""
    cursor = scene.cursor
    if cursor is None:
        return _initializer(name) if scene.graph.weights.get(name) is not None else None
    if name not in scene.values:
        return None
    journal = cursor.journal
    debugger = _variable(Debugger, lambda held: cursor_of(held) is cursor)
    trace = _variable(Trace, lambda held: journal_of(held) is journal)
    if debugger is None and trace is None:
        edited = any(edit.position is not None for edit in journal.edits)
        debugger = "debugger" if edited or not journal.ended else None
    if debugger and is_in_scope(name, scene):
        return f"{debugger}.values[{name!r}]"
    trace = trace or (f"{debugger}.trace" if debugger else "trace")
    value = scene.values[name]
    if name in journal.values and journal.values[name] is value:
        return f"{trace}[{name!r}]"
    in_step = _in_step(
        name, value, journal, journal.steps_done(cursor.position), scene.frames or ()
    )
    return in_step and f"{trace}.{in_step}"


def is_in_scope(name: str, scene: Scene) -> bool:
    """Whether a name means the same at the cursor, which may stand in a body of the scene."""
    if scene.cursor is None or scene.frames is None or name not in scene.values:
        return False
    inner = scene.cursor.frames[len(scene.frames) :]
    return not any(frame.node.function or name in frame.graph.value_names for frame in inner)


def _initializer(name: str) -> str:
    proto = f"next(t for t in model.graph.initializer if t.name == {name!r})"
    return f"onnx.numpy_helper.to_array({proto})"


def _variable(kind: type[_T], holds: Callable[[_T], bool]) -> str | None:
    """A notebook's variables are those of `__main__`, as a script's are."""
    variables: dict[Any, Any] = getattr(sys.modules.get("__main__"), "__dict__", {})
    names = (n for n, held in variables.copy().items() if type(held) is kind and holds(held))
    # IPython's `_` soon means something else, but its `_3` lasts.
    lasting = (n for n in names if isinstance(n, str) and n.isidentifier() and n.strip("_"))
    return min(lasting, key=lambda name: name.startswith("_"), default=None)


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
