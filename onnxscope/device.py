"""NumPy and CuPy behind one small object."""

from __future__ import annotations

import re
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from onnxscope.errors import DeviceError
from onnxscope.values import Array, ArrayModule, Value, is_tensor, only_on_host, to_host

_SHAPE_SIZED = 64  # Integer tensors up to this size are taken for shape arithmetic.


class Device:
    """The host, and the interface of every other device."""

    name = "cpu"
    xp: ArrayModule = np

    def place(self, operands: Sequence[Value]) -> Device:
        """Choose where a node with these operands runs."""
        return self

    def adopt(self, value: Value) -> Value:
        """Return the value in this device's memory."""
        return value if type(value) is np.ndarray else to_host(value)

    def active(self) -> AbstractContextManager[Any]:
        """The context for one kernel call. It must not span a `yield`, or it leaks."""
        return np.errstate(all="ignore")

    def wait(self) -> None:
        """Block until the work handed to the device is done."""


CPU = Device()


class CudaDevice(Device):
    """One GPU, through CuPy."""

    def __init__(self, index: int) -> None:
        self.name = f"cuda:{index}"
        self.xp = _import_cupy(index)
        self._gpu = self.xp.cuda.Device(index)
        self._uploads: dict[int, Array] = {}
        try:  # CuPy loads its libraries late, so try an element-wise kernel and a product now.
            with self._gpu:
                ones = self.xp.ones((2, 2), np.float32)
                (ones + ones @ ones).get()
        except (ImportError, RuntimeError) as error:
            raise DeviceError(
                f"CuPy cannot compute on {self.name}: {error}. "
                "The extras cuda12 and cuda13 install the CUDA libraries that it needs."
            ) from error

    def place(self, operands: Sequence[Value]) -> Device:
        given = [operand for operand in operands if operand is not None]
        if not all(map(_fits_on_gpu, given)) or all(map(_is_shape_arithmetic, given)):
            return CPU
        return self

    def adopt(self, value: Value) -> Value:
        if not isinstance(value, np.ndarray):
            return value
        # Values never change, so a copy is good for as long as its original lives.
        if id(value) not in self._uploads:
            self._uploads[id(value)] = self.xp.asarray(value)
            weakref.finalize(value, _forget_upload, weakref.ref(self), id(value))
        return self._uploads[id(value)]

    def active(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self._gpu
        return context

    def wait(self) -> None:
        self._gpu.synchronize()


def open_device(name: str) -> Device:
    """Return the device called "cpu", "cuda" or "cuda:N", in any letter case."""
    spelling = name.lower() if isinstance(name, str) else ""
    if spelling == "cpu":
        return CPU
    if match := re.fullmatch(r"cuda(?::([0-9]+))?", spelling):
        return CudaDevice(int(match[1] or 0))
    raise DeviceError(f"Unknown device {name!r}. Use 'cpu', 'cuda' or 'cuda:N'.")


def _import_cupy(index: int) -> ArrayModule:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            f"Device 'cuda' needs CuPy, which cannot be imported ({error}). "
            "Install onnxscope with the extra cuda12 or cuda13, to match your driver."
        ) from error
    try:
        if cupy.cuda.runtime.driverGetVersion() == 0:
            raise DeviceError("Device 'cuda' needs an NVIDIA driver, and none is installed.")
        gpus = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(f"CUDA finds no usable GPU: {error}") from error
    if index >= gpus:
        raise DeviceError(f"There is no cuda:{index}. This machine has cuda:0 to cuda:{gpus - 1}.")
    return cupy


def _forget_upload(owner: weakref.ref[CudaDevice], key: int) -> None:
    if device := owner():
        del device._uploads[key]


def _fits_on_gpu(value: Value) -> bool:
    return is_tensor(value) and not only_on_host(value.dtype)


def _is_shape_arithmetic(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "bi" and value.size <= _SHAPE_SIZED
