"""The host, which is also the interface of every other device."""

from __future__ import annotations

import platform
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import onnx

from onnxscope.errors import DeviceError
from onnxscope.values import ArrayModule, HostArray, Value, to_host

Details: TypeAlias = dict[str, Any]
"""Hardware, library versions and settings, ready for JSON."""

# Libraries report it as errors of their own, which only their words tell from others.
_OUT_OF_MEMORY = re.compile(
    "out.of.memory|alloc_failed|bad.alloc|failed to allocate|MemoryAllocation"
    "|is smaller than requested bytes",
    re.IGNORECASE,
)
_NO_CONTEXT = nullcontext()


class Room(Protocol):
    """The host's memory, and files, that one run may fill."""

    def admit(self, block: HostArray) -> HostArray:
        """Take in a block of bytes, and return it as it now lies."""

    def paged(self, view: HostArray) -> Value:
        """Return what the run is to keep for a view of an admitted block."""


Download: TypeAlias = Callable[[Room, Value], Value]
"""Moves a value from a device into a room, and returns it as it now lies."""


class Holder(Protocol):
    """Keeps values that need not stay on a device."""

    def vacate(self, download: Download) -> None:
        """Let go of all that lies on the device, and keep downloads of what is still needed."""


class Device:
    """Where nodes run and values lie. This class itself is the host."""

    name = "cpu"
    xp: ArrayModule = np
    can_make_room = False

    def details(self) -> Details:
        return {"hardware": _processor(), "numpy": np.__version__, "onnx": onnx.__version__}

    def caveats(self) -> list[str]:
        """Say what whoever reads the results has to know."""
        return []

    def lacks(self, values: Iterable[Value]) -> str:
        """Name a type among the values that the device cannot hold, or return ""."""
        return ""

    def adopt(self, value: Value) -> Value:
        """Return the value in this device's memory."""
        return value if type(value) is np.ndarray else to_host(value)

    def active(self) -> AbstractContextManager[Any]:
        """The context for one kernel call. It must not span a `yield`, or it leaks."""
        return _NO_CONTEXT

    def lend_to(self, holder: Holder) -> None:
        """Let a holder keep values here until the memory is needed."""

    def keep_headroom(self) -> None:
        """Move held values to the host if the memory is running short."""

    def make_room(self) -> None:
        """Move all held values to the host."""

    def explained(self, error: Exception) -> Exception:
        """Return the error or, if it means that the device is full, one that has the cure."""
        if self is CPU or not is_out_of_memory(error):
            return error
        reason = str(error).strip().rstrip(".") or type(error).__name__
        return DeviceError(
            f"{self.name} ran out of memory ({reason}). Use smaller inputs, or pass "
            f"device=[{self.name!r}, 'cpu'] to move such nodes to the host."
        )


CPU = Device()


@cache
def _processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
