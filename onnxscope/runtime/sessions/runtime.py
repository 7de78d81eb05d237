"""A device that runs model files with kernels of its own."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import count
from pathlib import Path

import numpy as np

from onnxscope.device.base import Device
from onnxscope.errors import DeviceError
from onnxscope.model.declared import Declared
from onnxscope.model.program import Graph
from onnxscope.model.standalone import Standalone
from onnxscope.ops.create import constant
from onnxscope.values import Value, freeze

# Beyond this, weights are written once and mapped, not serialised again for each set of outputs.
_INLINE_BYTES = 2**26


class ModelFile:
    """A graph in a temporary folder, which goes when this object does."""

    def __init__(self, graph: Graph, opsets: Mapping[str, int]) -> None:
        with _writing():
            folder = Path(tempfile.mkdtemp(prefix="onnxscope-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self._model = Standalone(graph, folder / "model.onnx", opsets, _INLINE_BYTES)
        self.folder, self.inputs = folder, graph.required_inputs
        self.node_names = self._model.node_names
        self.producers = {
            output: name
            for node, name in zip(graph.nodes, self.node_names, strict=True)
            for output in node.outputs
        }
        """The name in the file of the node that makes each value."""
        self._graph, self._types = graph, graph.types
        self._copies: dict[str, str] = {}
        self._numbers = count()
        self._names, self._least_ir = self.node_names, 0
        self._original: ModelFile | None = None

    def constants_among(self, names: Sequence[str]) -> dict[str, Value]:
        """Return those of the values that Constant nodes hold."""
        return {
            name: freeze(constant(np, **node.attributes))
            for name in names
            if (node := self._graph.producers[name]).operator == "Constant"
        }

    def uncaptured(self, names: Sequence[str]) -> list[str]:
        """Return the names, but that of a copy for each inner value that a body reads."""
        graph = self._graph
        bodies = (body for node in graph.nodes for body in node.bodies.values())
        captured = {name for body in bodies for name in body.captures} - {*graph.outputs}
        for name in names:
            if name in captured and name not in self._copies:
                self._copies[name] = self._model.copy_of(name)
        return [self._copies.get(name, name) for name in names]

    def as_given(self, ir_version: int) -> ModelFile:
        """Return it with what a runtime may refuse in the user's: the IR version, and the names."""
        given = copy(self)
        given._names, given._least_ir = [node.name for node in self._graph.nodes], ir_version
        given._original = self  # The folder goes with that.
        return given

    def giving(self, outputs: Sequence[str]) -> Path:
        """Write the model with these outputs."""
        inner: dict[str, Declared | None] = {name: self._types.get(name) for name in outputs}
        self._model.annotate({n: kind for n, kind in self._types.items() if n not in inner})
        self._model.rename(self._names)
        with _writing():
            return self._model.save(inner, f"model-{next(self._numbers)}.onnx", self._least_ir)


class Session:
    """A model that a runtime has prepared. Nodes go by their names in the file."""

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Value]) -> list[Value]:
        raise NotImplementedError

    def placement(self) -> Mapping[str, str] | None:
        """Return the device of each node that was left after optimising, if the runtime tells."""
        return None

    def seconds(self) -> Mapping[str, float]:
        """Return the time of each node in the first run, if the session was opened to tell."""
        return {}

    def caveats(self) -> list[str]:
        """Say what whoever reads the values of the first run has to know."""
        return []


class Runtime(Device):
    """A device that runs model files. Its values lie on the host.

    It raises `NotImplementedError` for what it does not support.
    """

    kernel: str
    """What steps call its kernels. Two runs that share it cannot check each other."""
    host: str
    """The device that steps name where the runtime itself leaves a node to the CPU."""
    sessions_kept = 32
    levels: Sequence[str | None] = (None,)
    """The optimisation levels up to that of a plain run, lowest first."""
    exposed_level: str | None = None
    without_int8 = without_saturation = ""
    """How to keep its optimiser from products in int8, and from those that saturate, if known."""
    needs_ranks = False
    """Whether it refuses an input whose rank is not declared."""

    def open(
        self, file: ModelFile, outputs: Sequence[str], level: str | None, *, timed: bool = False
    ) -> Session:
        raise NotImplementedError

    def open_alone(self, file: ModelFile, outputs: Sequence[str]) -> Session:
        """Prepare a model of one node, of which there may be very many."""
        return self.open(file, outputs, self.exposed_level)

    def optimise(self, file: ModelFile, outputs: Sequence[str]) -> Path | None:
        """Write the model as a plain run's optimiser leaves it, if the runtime hands that over."""
        return None

    def optimizers(self) -> Sequence[str]:
        """Return the names of those that can be disabled, the most particular first."""
        return ()

    def restricted(self, level: str | None, disabled: Sequence[str] = ()) -> Runtime:
        """Return this runtime at one of its `levels`, and without some more optimisers."""
        return self

    def as_code(self) -> str:
        """Return the line of Python that restricts a user's own session as this runtime is."""
        return ""

    def seed(self, seed: int) -> None:
        """Seed the random operators of the sessions to come, if the runtime can."""

    def note_on(self, device: str) -> str:
        return "" if device == self.name else f"{self.name} left it to {device}."


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DeviceError(
            f"The runtime needs a copy of the model, which cannot be written ({error}). "
            "Set TMPDIR to a folder with room for it."
        ) from error
