"""Try a model as a whole in a runtime. If that fails, its nodes run one by one to show where."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from onnxscope.device.base import Device
from onnxscope.errors import DeviceError
from onnxscope.model.program import Program
from onnxscope.runtime.foreign.interface import Runtime
from onnxscope.runtime.foreign.whole import WholeModel, input_types
from onnxscope.text import printable
from onnxscope.values import Value

_Result = TypeVar("_Result")


class Attempts:
    def __init__(self, devices: Sequence[Device], program: Program, seed: int | None) -> None:
        self._devices, self._program, self._seed = devices, program, seed
        self._model: WholeModel | None = None

    def run(
        self, feeds: Mapping[str, Value], use: Callable[[WholeModel], _Result]
    ) -> tuple[_Result | None, list[str]]:
        """Return what `use` makes of the model, or else None and why not."""
        runtime = self._devices[0]
        if not isinstance(runtime, Runtime) or not self._program.graph.producers:
            return None, []
        try:
            if self._model is None or self._model.inputs != input_types(self._program, feeds):
                self._model = WholeModel(runtime, self._program, feeds, self._seed)
            return use(self._model), []
        except Exception as error:  # A runtime may raise anything.
            if isinstance(error, DeviceError) and len(self._devices) == 1:
                raise
            reason = printable(" ".join(str(error).split()).rstrip(".")) or type(error).__name__
        return None, [
            f"{runtime.name} cannot run the model whole, so each node ran alone: {reason}."
        ]
