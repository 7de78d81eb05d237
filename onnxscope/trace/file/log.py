"""A file's run: its calls, and one list of all that happened, which reading plays back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from onnxscope.errors import DeviceError, DeviceNodeError, NodeError
from onnxscope.model.declared import TensorType
from onnxscope.model.program import Graph, Node
from onnxscope.trace.events import Event
from onnxscope.trace.file.fields import items, malformed, read_type, row, type_json, typed, wording
from onnxscope.trace.file.program import ProgramReader
from onnxscope.trace.file.unexposed import read_unexposed, unexposed_json
from onnxscope.trace.file.values import ValueWriter
from onnxscope.trace.journal import Binding, Journal, Stop
from onnxscope.trace.steps import Frame, Frames, Step, innermost, operands_of, results_of
from onnxscope.values import Value


def log_json(journal: Journal, graphs: Mapping[Graph, int], values: ValueWriter) -> dict[str, Any]:
    frames: dict[Frame | None, int] = {None: 0}
    calls = []
    for (outer, node), entered in journal.calls.items():
        frames |= {frame: number for number, frame in enumerate(entered, len(frames))}
        calls.append([frames[outer], node.id, [[graphs[f.graph], f.iteration] for f in entered]])

    def entries() -> Iterator[list[Any]]:
        for entry in journal.in_order():
            frame = frames[innermost(entry.frames)]
            if isinstance(entry, Binding) and isinstance(event := entry.value, Event):
                kind = type_json(TensorType(event.dtype, event.shape))
                yield [entry.action, frame, entry.name, kind]
            elif isinstance(entry, Binding):
                yield [entry.action, frame, entry.name, values.number(entry.value)]
            elif isinstance(entry, Stop):
                yield ["stop", frame, entry.node.id]
            else:
                sides = ([*map(values.number, side(entry))] for side in (operands_of, results_of))
                times = float(entry.seconds), float(entry.compile_seconds)
                how = entry.device, entry.kernel, entry.note
                yield ["step", frame, entry.node.id, *sides, *times, *how]

    error = journal.error and {
        "message": str(journal.error),
        "node": journal.error.node.id,
        "of_device": isinstance(journal.error, DeviceError),
    }
    ending: dict[str, Any] = {
        "edited": sorted(journal.edited),
        "ended": journal.ended,
        "error": error,
    }
    if in_session := sorted(node.id for node in journal.in_session if node.bodies):
        ending["in_session"] = in_session
    if journal.unexposed:
        ending["unexposed"] = unexposed_json(journal.unexposed, values)
    return {"calls": calls, "log": [*entries()], **ending}


class LogReader:
    """Plays a run back into an empty journal."""

    def __init__(self, journal: Journal, model: ProgramReader, values: Sequence[Value]) -> None:
        self._journal, self._model, self._values = journal, model, values
        self._frames: list[Frames] = [()]

    def read(self, found: dict[str, Any]) -> None:
        journal = self._journal
        for call in typed(found.get("calls"), list):
            self._call(call)
        for entry in typed(found.get("log"), list):
            self._entry(entry)
        journal.edited.update(items(found.get("edited"), str))
        in_session = set(items(found.get("in_session", []), int))
        journal.in_session.update(node for node in journal.graph.walk() if node.id in in_session)
        journal.ended = typed(found.get("ended"), bool)
        journal.error = self._error(found.get("error"))
        journal.unexposed = read_unexposed(found.get("unexposed"), journal, self._values)
        needed = journal.graph.outputs if journal.ended and not journal.error else ()
        if not journal.values.keys() >= {*needed, *journal.edited}:
            raise ValueError("it lacks values that its run had")
        if not journal.stops and (journal.graph.nodes or not journal.ended):
            raise ValueError("its run never began")

    def _call(self, found: Any) -> None:
        match found:
            case [outer, node_id, [*runs]]:
                frames = row(self._frames, outer)
                node = self._node(node_id, frames)
                self._journal.driving(node, frames)
                for run in runs:
                    self._frames.append((*frames, self._frame(node, run)))
                    self._journal.entered(self._frames[-1])
            case _:
                raise malformed("call", found)

    def _frame(self, node: Node, found: Any) -> Frame:
        match found:
            case [graph, int(iteration)] if row(self._model.graphs, graph) in node.bodies.values():
                return Frame(node, iteration, self._model.graphs[graph])
        raise malformed("run of a body", found)

    def _entry(self, found: Any) -> None:
        journal = self._journal
        match found:
            case ["add" | "replace" as action, frame, str(name), value]:
                frames = row(self._frames, frame)
                if name not in self._graph(frames).value_names:
                    raise malformed("name of a value", name)
                # The type of a value that was not kept is enough for its event.
                held = row(self._values, value) if journal.keeps(name) else read_type(value)
                journal.changed(action, name, held, frames)
            case ["stop", frame, node_id]:
                frames = row(self._frames, frame)
                journal.stops.append(Stop(self._node(node_id, frames), frames, len(journal.steps)))
            case ["step", frame, node_id, [*read], [*made], float(seconds), float(compiling), *how]:
                frames = row(self._frames, frame)
                node, (device, kernel, note) = self._node(node_id, frames), map(wording, how)
                if len(read) != len(node.inputs) or any(node.outputs[len(made) :]):
                    raise malformed("step", found)
                operands, results = ([row(self._values, n) for n in side] for side in (read, made))
                journal.ran(
                    Step(node, frames, device, kernel, seconds, operands, results, note, compiling)
                )
            case _:
                raise malformed("entry of the log", found)

    def _error(self, found: Any) -> NodeError | None:
        match found:
            case None:
                return None
            case {"message": str(text), "node": int(node), "of_device": bool(of_device)}:
                if node in self._model.nodes:
                    kind = DeviceNodeError if of_device else NodeError
                    return kind("\n".join(map(wording, text.split("\n"))), self._model.nodes[node])
        raise malformed("failure", found)

    def _graph(self, frames: Frames) -> Graph:
        return frames[-1].graph if frames else self._journal.graph

    def _node(self, node_id: Any, frames: Frames) -> Node:
        node = self._model.nodes.get(typed(node_id, int))
        if node is None or node not in self._graph(frames).order:
            raise malformed("id of a node", node_id)
        return node
