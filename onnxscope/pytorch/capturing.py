"""`capture` and what it returns."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from onnxscope.device.memory import available_memory, reuse_freed_memory
from onnxscope.errors import InputError
from onnxscope.pytorch.file import read_log, write_log
from onnxscope.pytorch.log import READS, Log
from onnxscope.text import count, printable
from onnxscope.trace.steps import Values
from onnxscope.trace.store import Store
from onnxscope.values import Value, describe
from onnxscope.writing import PathLike, checked_path

_ENDS_SHOWN = 5


def capture(module: Any, /, *args: Any, memory_limit: int | None = None, **kwargs: Any) -> Capture:
    """Call a `torch.nn.Module` once, and keep each tensor that it makes, with its line of Python.

    The other arguments go to the module. Copies beyond `memory_limit` bytes, by default half of the
    available memory, go to temporary files.
    """
    if not is_module(module):
        raise InputError(
            f"capture takes a torch.nn.Module and its arguments, not {type(module).__name__}."
        )
    if memory_limit is not None and not (isinstance(memory_limit, Integral) and memory_limit > 0):
        raise InputError(f"memory_limit is a number of bytes above 0, not {memory_limit!r}.")
    from onnxscope.pytorch.recording import record_call

    reuse_freed_memory()
    store = Store(memory_limit or available_memory() // 2, ())
    return Capture(*record_call(module, args, kwargs, store))


def capture_with(
    module: Any, feeds: Mapping[str, Value], names: Mapping[str, str] | None
) -> Capture:
    """Capture a call with the inputs of the module's export."""
    from onnxscope.pytorch.arguments import arguments_for

    args, kwargs = arguments_for(module, feeds, names or {})
    try:
        return Capture(log_of(capture(module, *args, **kwargs)))
    except Exception as error:
        raise InputError(printable(f"The baseline fails. {error!r}")) from error


def is_module(given: object) -> bool:
    """Whether it is a module of PyTorch. Whoever has one has imported that."""
    nn = sys.modules.get("torch.nn")
    return nn is not None and isinstance(given, nn.Module)


class Capture(Values):
    """One call of a PyTorch module: a read-only mapping from name to NumPy value.

    It has the inputs by their arguments' names, the outputs, and for each submodule its output as
    "path" and its input as "path:input". A second call is "path#2". Get one from `capture`.
    """

    def __init__(self, log: Log, result: Any = None) -> None:
        self._log = log
        named = log.inner | log.outputs | log.inputs
        super().__init__({n: log.values[t] for n, t in named.items() if log.values[t] is not None})
        self.result = result
        """What the module returned. A capture from a file has None."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def inputs(self) -> dict[str, Value]:
        return self._read_all(self._log.inputs)

    @property
    def outputs(self) -> dict[str, Value]:
        return self._read_all(self._log.outputs)

    @property
    def notes(self) -> Sequence[str]:
        """What there is to know about the call. Printing and comparisons show them too."""
        return list(self._log.notes)

    def save(self, path: PathLike) -> None:
        """Write it to one `.onnxcapture` file, which can be compared without PyTorch."""
        write_log(self._log, checked_path(path, "The file to save to"))

    def __repr__(self) -> str:
        log = self._log
        operations = sum(each.name not in READS and bool(each.results) for each in log.operations)
        lines = [f"Capture of {log.title}: {count(operations, 'operation')}", *log.notes]
        for role, named in (("input", log.inputs), ("output", log.outputs)):
            shown = [*named.items()][:_ENDS_SHOWN]
            lines += [f"  {role} {name}: {describe(log.values[n])}" for name, n in shown]
            if len(named) > _ENDS_SHOWN:
                lines.append(f"  and {count(len(named) - _ENDS_SHOWN, f'more {role}')}")
        return "\n".join(map(printable, lines))

    def _read_all(self, named: dict[str, int]) -> dict[str, Value]:
        return {name: self._read(self._log.values[tensor]) for name, tensor in named.items()}


def open_capture(path: PathLike) -> Capture:
    """Open what `Capture.save` wrote. A value is read from the file when it is first needed."""
    return Capture(read_log(checked_path(path, "A capture to open")))


def log_of(capture: Capture) -> Log:
    """Give the other layers what the public interface does not promise."""
    return capture._log
