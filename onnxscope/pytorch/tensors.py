"""Tell PyTorch's tensors apart by the memory that they view, and copy each when it is new."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.multiprocessing.reductions import StorageWeakRef

from onnxscope.pytorch.log import WHOLE_WEIGHT, Log, Operation, Weight, probes
from onnxscope.text import printable
from onnxscope.trace.store import Store
from onnxscope.values import DType, HostArray, Value, freeze

_DEEPEST = 6  # Levels of containers and objects around a tensor.
_TOLERANCES = {torch.float16: 5e-3, torch.bfloat16: 4e-2}
_MULTIPLIED = (torch.float32, torch.float64, *_TOLERANCES)
# As on the meta device, or of a type that NumPy lacks.
_UNREADABLE = BufferError, RuntimeError, TypeError

Modules: TypeAlias = Sequence[tuple[str, torch.nn.Module]]


def leaves(
    given: Any, path: str = "", *, in_objects: bool = False, depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """Yield the tensors and numbers in containers, each with its dotted path.

    `in_objects`, it also yields the tensors among any object's attributes, such as a cache's.
    """
    items: Any = ()
    if isinstance(given, (torch.Tensor, int, float)):
        yield path, given
    elif isinstance(given, (tuple, list)):
        names = getattr(given, "_fields", None) or getattr(given, "__match_args__", None)
        items = zip(names, given, strict=False) if names else enumerate(given)
    elif isinstance(given, Mapping):
        items = given.items()
    elif isinstance(given, slice):
        items = enumerate((given.start, given.stop))
    elif is_dataclass(given) and not isinstance(given, type):
        items = ((each.name, getattr(given, each.name, None)) for each in fields(given))
    elif in_objects and not callable(given) and not isinstance(given, type(torch)):
        found = leaves(getattr(given, "__dict__", None) or (), path, in_objects=True, depth=depth)
        yield from (each for each in found if isinstance(each[1], torch.Tensor))
    for key, item in items if depth < _DEEPEST else ():
        yield from leaves(
            item, f"{path}.{key}" if path else str(key), in_objects=in_objects, depth=depth + 1
        )


@dataclass(eq=False, slots=True)
class _Memory:
    """One block of PyTorch's memory. A write starts its `views` and its `copy` anew."""

    holder: object
    """It keeps another block from getting this one's key, but lets PyTorch free the bytes."""
    version: int | None
    """PyTorch's count of writes, when it was last seen."""
    views: dict[Hashable, int] = field(default_factory=dict)
    copy: HostArray | None = None
    weights: list[tuple[str, torch.Tensor]] = field(default_factory=list)
    writer: Operation | None = None
    earlier: dict[Hashable, int] = field(default_factory=dict)
    """The numbers that its views had before `writer`."""
    is_shared: bool = False
    """Whether NumPy or compiled code has it too, and so can write to it without counting."""


@dataclass(eq=False, slots=True)
class Place:
    """Where a tensor lies. Only a write moves it, so this holds while its version does."""

    tensor: Callable[[], Any]
    """A weak reference."""
    memory: _Memory
    view: Hashable
    version: int | None

    def sure_number(self) -> int | None:
        """Return its number if it has one, and cannot have been written to unseen."""
        memory = self.memory
        is_sure = memory.version == self.version and not memory.is_shared
        return memory.views.get(self.view) if is_sure else None


class Tensors:
    """The numbers of the tensors in a `Log`. A write in place gives every view a new one."""

    def __init__(self, log: Log, modules: Modules, store: Store) -> None:
        self._log, self._store = log, store
        self._memories: dict[int, _Memory] = {}
        self._places: dict[int, Place] = {}  # By the id of the tensor.
        for path, module in modules:
            for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is not None and not torch.nn.parameter.is_lazy(tensor):
                    name = f"{path}.{name}" if path else name
                    self.locate(tensor).memory.weights.append((name, tensor))

    def locate(self, tensor: torch.Tensor, *, anew: bool = False) -> Place:
        place, version = self._places.get(id(tensor)), version_of(tensor)
        if place and place.tensor() is tensor and place.version == version and not anew:
            return place
        view: Hashable = None
        if _is_plain(tensor):
            storage = tensor.untyped_storage()
            view = tensor.storage_offset(), tensor.size(), tensor.stride(), tensor.dtype
        key = storage._cdata if view else id(tensor)
        if (memory := self._memories.get(key)) is None:
            holder = StorageWeakRef(storage) if view else tensor
            memory = self._memories[key] = _Memory(holder, version)
        place = self._places[id(tensor)] = Place(weakref.ref(tensor), memory, view, version)
        return place

    def number(self, place: Place, maker: Operation | None = None) -> int:
        """Return a tensor's number. A new one, unless a weight, becomes a result of `maker`."""
        memory, view = place.memory, place.view
        if (number := memory.views.get(view)) is not None:
            return number
        log = self._log
        number = memory.views[view] = len(log.values)
        if memory.weights:
            log.values.append(None)
            log.weights[number] = self._weight(place)
            return number
        log.values.append(self._copied(place))
        if maker:
            maker.results.append(number)
            if maker is memory.writer and view in memory.earlier:
                maker.operands.append(memory.earlier[view])
        return number

    def read(self, place: Place, unseen: Operation) -> int:
        """Return an operand's number. A new one is its memory's last writer's, or `unseen`'s."""
        if self._has_changed_unseen(place):
            self.written(place.tensor(), unseen)
        return self.number(place, place.memory.writer or unseen)

    def kept(self, tensor: torch.Tensor, number: int) -> int:
        """Return the number of an input or an output, which needs its value even as a weight."""
        if number in self._log.weights:
            self._log.values[number] = self._copied_alone(tensor)
        return number

    def written(self, tensor: torch.Tensor, writer: Operation) -> None:
        place = self.locate(tensor, anew=True)
        memory = place.memory
        memory.earlier |= memory.views
        memory.views, memory.copy, memory.weights = {}, None, []
        memory.writer, memory.version = writer, place.version
        self.number(place, writer)

    def _has_changed_unseen(self, place: Place) -> bool:
        memory, tensor = place.memory, place.tensor()
        if memory.weights or (memory.version == place.version and not memory.is_shared):
            return False
        memory.version = place.version
        if memory.copy is not None:
            return not np.array_equal(memory.copy, _bytes_of(tensor))
        number = memory.views.get(place.view)
        if number is None or (old := self._log.values[number]) is None:
            return False
        return bool(old.tobytes() != _bytes_of(_packed(tensor)).tobytes())

    def _copied(self, place: Place) -> Value:
        """Copy a tensor to the host. Its views then share that copy, as they share its memory."""
        memory, tensor = place.memory, place.tensor()
        if place.view is None or (memory.copy is None and not _fills_memory(tensor)):
            return self._copied_alone(tensor)
        with suppress(*_UNREADABLE):
            if memory.copy is None:
                memory.copy = self._store.admit(_bytes_of(tensor))
            return self._viewed(memory.copy, tensor)
        return None

    def _copied_alone(self, tensor: torch.Tensor) -> Value:
        with suppress(*_UNREADABLE):
            if _is_plain(tensor) and _fills_memory(tensor):
                return self._viewed(self._store.admit(_bytes_of(tensor)), tensor)
            # Inside vmap or grad, a tensor only stands in for another.
            if not is_functorch_wrapped_tensor(tensor) and _is_plain(packed := _packed(tensor)):
                return self._copied_alone(packed)
        return None

    def _viewed(self, block: HostArray, tensor: torch.Tensor) -> Value:
        """Return a tensor's elements, given a copy of its memory."""
        dtype, shape = _dtype_of(tensor.dtype), tensor.size()
        if 0 in shape:
            return freeze(np.empty(shape, dtype))
        size = dtype.itemsize
        start, strides = tensor.storage_offset() * size, [n * size for n in tensor.stride()]
        view = freeze(np.ndarray(shape, dtype, block, start, strides))
        return self._store.paged(view) if self._store.has_spilled else view

    def _weight(self, place: Place) -> Weight:
        """Return the weight that a tensor views. Those of an RNN can lie in one block."""
        memory = place.memory
        name, tensor = memory.weights[0]
        if len(memory.weights) > 1 and place.view:
            start = place.tensor().storage_offset()
            name, tensor = min(
                memory.weights,
                key=lambda w: (w[1].storage_offset() > start, abs(start - w[1].storage_offset())),
            )
        if (known := memory.views.get(name)) is not None:
            return self._log.weights[known]
        memory.views[name] = len(self._log.values) - 1
        marks, tolerance = None, _TOLERANCES.get(tensor.dtype, 2e-5)
        with suppress(*_UNREADABLE):
            marks = self._copied_alone(_fingerprint(tensor))
        return Weight(printable(name), tuple(tensor.shape), marks, tolerance)


def _fingerprint(weight: torch.Tensor) -> torch.Tensor:
    if weight.ndim < 2 or weight.numel() <= WHOLE_WEIGHT or weight.dtype not in _MULTIPLIED:
        return weight
    rows = (weight.detach() if _is_plain(weight) else _packed(weight)).flatten(1)
    vectors = probes(rows.shape[1], weight.ndim)
    if rows.is_cpu and rows.dtype == torch.float32:  # On one core, NumPy takes half the time.
        with np.errstate(all="ignore"):
            return torch.from_numpy(np.vecdot(np.from_dlpack(rows)[:, None], vectors))
    with torch._C._DisableAutocast():
        return torch.stack([*map(rows.mv, torch.tensor(vectors).to(rows))], 1)


def version_of(tensor: torch.Tensor) -> int | None:
    """Return PyTorch's count of the writes to a tensor. It keeps none in inference mode."""
    return None if tensor.is_inference() else tensor._version


def _fills_memory(tensor: torch.Tensor) -> bool:
    """Whether it is worth a copy of all the memory that it views."""
    return bool(tensor.untyped_storage().nbytes() <= 2 * tensor.nbytes)


def _packed(tensor: torch.Tensor) -> torch.Tensor:
    """Return a copy whose memory holds just its elements, in order."""
    tensor = tensor.detach()
    dense = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return dense.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)


def _bytes_of(tensor: torch.Tensor) -> HostArray:
    """Copy all of the memory that a tensor views to the host."""
    storage = tensor.untyped_storage()
    block = np.empty(storage.nbytes(), np.uint8)
    # Most blocks are small, and for them PyTorch's own copy takes several times as long.
    if tensor.is_cpu and (address := storage.data_ptr()):
        ctypes.memmove(block.ctypes.data, address, len(block))
    else:
        raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        torch.from_numpy(block).copy_(raw)
    return block


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether its elements are those in its memory, as they are."""
    return (
        tensor.layout == torch.strided
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and not is_functorch_wrapped_tensor(tensor)
    )


@cache
def _dtype_of(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))
