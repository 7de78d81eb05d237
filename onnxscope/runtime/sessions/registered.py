"""Runtimes that other packages add."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from onnxscope.errors import DeviceError, InputError
from onnxscope.runtime.feeds import as_value
from onnxscope.runtime.sessions.runtime import ModelFile, Runtime, Session
from onnxscope.values import Value

BUILT_IN = ("cpu", "cuda", "ort")
_ENTRY_POINTS = "onnxscope.devices"
_OPENERS: dict[str, Callable[..., Any]] = {}


def register_device(name: str, open_session: Callable[..., Any]) -> None:
    """Make a runtime a device, under a name of letters, digits, "-" and "_".

    `open_session(path)` gets the path of a model file, and returns an object whose
    `run(output_names, feeds)` returns a list of NumPy values, as ONNX Runtime's sessions do. For
    the device "name:variant" it is called as `open_session(path, variant)`. Either call may raise
    `NotImplementedError` for what the runtime does not support.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise InputError(f"A device's name is letters, digits, '-' and '_', not {name!r}.")
    if name.lower() in BUILT_IN:
        raise InputError(f"The device {name!r} is built in. Choose another name.")
    if not callable(open_session):
        raise InputError(
            f"register_device needs a function that opens a model, not {open_session!r}."
        )
    _OPENERS[name.lower()] = open_session


def registered_names() -> list[str]:
    return [name for name in {**_installed(), **_OPENERS} if name not in BUILT_IN]


class RegisteredRuntime(Runtime):
    """A runtime from `register_device` or from an entry point."""

    def __init__(self, family: str, variant: str) -> None:
        self.name = self.host = f"{family}:{variant}" if variant else family
        self.kernel = family
        self._variant = [variant] if variant else []
        try:
            self._open = _OPENERS.get(family) or _installed()[family].load()
        except Exception as error:  # Another package's import may raise anything.
            raise DeviceError(f"The package for {family!r} cannot be loaded: {error}") from error

    def open(
        self, file: ModelFile, outputs: Sequence[str], level: str | None, *, timed: bool = False
    ) -> Session:
        return _Session(self._open(str(file.giving(outputs)), *self._variant), file)


class _Session(Session):
    def __init__(self, session: Any, file: ModelFile) -> None:
        self._session = session
        self._file = file  # The runtime may read it at any time.

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Value]) -> list[Value]:
        results = self._session.run(list(outputs), dict(feeds))
        if not isinstance(results, list | tuple) or len(results) != len(outputs):
            raise TypeError(f"the runtime's `run` must return a list of {len(outputs)} values")
        # Copies, since a runtime may go on to reuse its buffers.
        return [as_value(value, None, "A result of the runtime") for value in results]


@cache
def _installed() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name.lower(): point for point in entry_points(group=_ENTRY_POINTS)}
