"""Check each value of a run against the type that the model declares for it."""

from __future__ import annotations

from onnxscope.errors import ModelError
from onnxscope.model.declared import TensorType, misfit
from onnxscope.model.program import Graph
from onnxscope.trace.events import Event
from onnxscope.values import type_text


class AnnotationCheck:
    """A hook for one run. A named dimension has one size in the whole run, bodies included."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sizes: dict[str, tuple[int, str]] = {}

    def __call__(self, event: Event) -> None:
        if event.name is None or event.shape is None or event.action == "remove":
            return
        graph = event.frames[-1].graph if event.frames else self._graph
        if not isinstance(declared := graph.types.get(event.name), TensorType):
            return
        wrong = misfit(event, declared, self._sizes, repr(event.name))
        if declared.dtype is not None and event.dtype != declared.dtype:
            wrong = (
                f"it is {type_text(event.dtype, event.shape)}, but the model declares {declared}"
            )
        if wrong:
            node = graph.producers.get(event.name)
            subject = f"The output {event.name!r} of node {node}" if node else repr(event.name)
            raise ModelError(f"{subject} does not fit its annotation: {wrong}.")
