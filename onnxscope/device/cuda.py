"""One GPU, through CuPy."""

from __future__ import annotations

import os
import weakref
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from operator import is_

import numpy as np

from onnxscope.device import spilling
from onnxscope.device.base import Details, Device, Download, Holder, is_out_of_memory
from onnxscope.errors import DeviceError
from onnxscope.values import Array, ArrayModule, Value, is_tensor, only_on_host

_HEADROOM = 0.2  # The share of the memory that traces leave free.
_LOOKS = 50  # Asking how much is free takes time, so it is asked once for each such part of it.
_COMPILING_TAKES = 1e-3  # Seconds, at the least, even from CuPy's cache on disk.


class CudaDevice(Device):
    can_make_room = True

    def __init__(self, index: int) -> None:
        self.name = f"cuda:{index}"
        self.xp = cupy = _import_cupy()
        if index >= (gpus := gpu_count()):
            have = "only cuda:0" if gpus == 1 else f"cuda:0 to cuda:{gpus - 1}"
            raise DeviceError(
                f"There is no {self.name}. This process sees {have}; "
                "CUDA_VISIBLE_DEVICES can hide others."
            )
        self._gpu = cupy.cuda.Device(index)
        self._uploads: dict[int, Array] = {}
        self._bytes_made = 0
        spilling.enrol(self, index)
        self._try_out()

    def details(self) -> Details:
        runtime = self.xp.cuda.runtime
        properties = runtime.getDeviceProperties(self._gpu.id)
        return (
            super().details()
            | {
                "hardware": properties["name"].decode(),
                "memory": properties["totalGlobalMem"],
                "cupy": self.xp.__version__,
                "cuda": _version(runtime.runtimeGetVersion()),
                "driver": _version(runtime.driverGetVersion()),
                "tf32": _uses_tf32(),
            }
            | ({"allow": "tf32"} if _uses_tf32() else {})
        )  # Only the user's own setting turns it on.

    def caveats(self) -> list[str]:
        tf32 = "TF32 was on, so float32 products keep 3 digits. Unset CUPY_TF32 to turn it off."
        return [tf32] if _uses_tf32() else []

    def lacks(self, values: Iterable[Value]) -> str:
        for value in values:
            if isinstance(value, dict):
                return "maps"
            if isinstance(value, list) and (lacking := self.lacks(value[:1])):
                return lacking
            if is_tensor(value) and only_on_host(value.dtype):
                return "strings" if value.dtype == object else str(value.dtype.name)
        return ""

    def adopt(self, value: Value) -> Value:
        if isinstance(value, list):
            items = [*map(self.adopt, value)]
            return value if all(map(is_, items, value)) else items
        if not is_tensor(value) or getattr(value, "device", None) == self._gpu:
            return value
        if not isinstance(value, np.ndarray):  # From another GPU.
            return self.xp.asarray(super().adopt(value))
        # Values never change, so a copy is good for as long as its original lives.
        if (copy := self._uploads.get(id(value))) is None:
            copy = self._uploads[id(value)] = self.xp.asarray(value)
            weakref.finalize(value, _forget_upload, weakref.ref(self), id(value)).atexit = False
        return copy

    def active(self) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = self.xp.cuda.Device(self._gpu.id)
        return context

    def timer(self, variant: Hashable) -> Timer:
        """Return a timer for one call. Calls of one `variant` use the same compiled code."""
        return Timer(self.xp, is_first=_is_new(self.name, variant))

    def count(self, results: Sequence[Value]) -> None:
        """Note what a trace has gained, so that `keep_headroom` knows when to look."""
        self._bytes_made += sum(getattr(result, "nbytes", 0) for result in results)

    def lend_to(self, holder: Holder) -> None:
        spilling.enrol(holder, self._gpu.id)

    def vacate(self, download: Download) -> None:
        self._uploads.clear()  # The host has their originals.

    def keep_headroom(self) -> None:
        if not self._bytes_made:
            return
        pool = self.xp.get_default_memory_pool()
        with self.active():
            capacity = min(pool.get_limit() or self._capacity, self._capacity)
            if self._bytes_made < capacity / _LOOKS:
                return
            self._bytes_made = 0
            free = min(self._gpu.mem_info[0] + pool.free_bytes(), capacity - pool.used_bytes())
        if free < capacity * _HEADROOM:
            self.make_room()

    def make_room(self) -> None:
        with self.active():
            spilling.spill(self._gpu.id)
            self.xp.get_default_memory_pool().free_all_blocks()

    def _try_out(self, *, may_spill: bool = True) -> None:
        """CuPy loads its libraries late, so run an element-wise kernel and a product now."""
        try:
            with self.active():
                self._capacity: int = self._gpu.mem_info[1]
                ones = self.xp.ones((2, 2), np.float32)
                (ones + ones @ ones).get()
        except Exception as error:
            if not is_out_of_memory(error):
                raise DeviceError(
                    f"CuPy cannot compute on {self.name}: {error}. "
                    "The extras cuda12 and cuda13 install the CUDA libraries that it needs."
                ) from error
            if not may_spill:
                raise DeviceError(
                    f"{self.name} is out of memory before any node has run. "
                    "Free it of other work, or choose another GPU."
                ) from error
            with suppress(RuntimeError):
                self.make_room()
            self._try_out(may_spill=False)


class Timer:
    """Times a `with` block by CUDA events, and waits for its kernels.

    CuPy does not say when it compiles. So if the block `may_have_compiled`, time it a second time.
    """

    def __init__(self, cupy: ArrayModule, *, is_first: bool) -> None:
        self.seconds = self.compiling = 0.0
        self._cuda, self._is_first, self._is_repeat = cupy.cuda, is_first, False

    @property
    def may_have_compiled(self) -> bool:
        return self._is_first and self.seconds > _COMPILING_TAKES

    def __enter__(self) -> None:
        self._start, self._end = self._cuda.Event(), self._cuda.Event()
        self._start.record()

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            return
        self._end.record()
        self._end.synchronize()  # Launches are asynchronous, and an error must land on its node.
        seconds = self._cuda.get_elapsed_time(self._start, self._end) / 1e3
        if not self._is_repeat:
            self.seconds, self._is_repeat = seconds, True
        elif self.seconds - seconds > max(seconds, _COMPILING_TAKES):
            self.seconds, self.compiling = seconds, self.seconds - seconds


def gpu_count() -> int:
    """Return how many GPUs CuPy sees, or raise why it sees none."""
    runtime = _import_cupy().cuda.runtime
    try:
        if not (driver := runtime.driverGetVersion()):
            raise DeviceError(
                "Device 'cuda' needs an NVIDIA driver, and none is installed. "
                "Install one, give the container a GPU, or use device='cpu'."
            )
        if gpus := int(runtime.getDeviceCount()):
            return gpus
        reason = "it counts none"
    except RuntimeError as error:
        reason = str(error)
    if "InsufficientDriver" in reason:
        raise DeviceError(
            f"The NVIDIA driver supports CUDA {_version(driver)}, which is too old for this CuPy. "
            "Update the driver, or install the extra cuda12 or cuda13 that matches it."
        )
    raise DeviceError(f"CUDA finds no GPU ({reason}). Check nvidia-smi and CUDA_VISIBLE_DEVICES.")


def _import_cupy() -> ArrayModule:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            f"Device 'cuda' needs CuPy, which cannot be imported ({error}). "
            "Install onnxscope with the extra cuda12 or cuda13, to match your driver."
        ) from error
    return cupy


def _is_new(*key: Hashable) -> bool:
    calls = _calls_of(key)
    calls[0] += 1
    return calls[0] == 1


@lru_cache(maxsize=8192)
def _calls_of(key: Hashable) -> list[int]:
    return [0]


def _uses_tf32() -> bool:
    asked = os.environ.get("CUPY_TF32", "0").strip() not in ("", "0")
    return asked and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _forget_upload(owner: weakref.ref[CudaDevice], key: int) -> None:
    if device := owner():
        device._uploads.pop(key, None)
