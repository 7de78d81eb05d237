"""Tell PyTorch's tensors apart by the memory that they view, and copy each when it is new."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any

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
    """One block of PyTorch's memory, since it was last written to."""

    views: dict[Hashable, int] = field(default_factory=dict)
    copy: HostArray | None = None
    weights: list[tuple[str, torch.Tensor]] = field(default_factory=list)
    writer: Operation | None = None
    earlier: dict[Hashable, int] = field(default_factory=dict)
    """The numbers that its views had before that."""
    version: int | None = None
    """PyTorch's count of writes, when it was last seen."""
    is_shared: bool = False
    """Whether NumPy or compiled code has it too, and so can write to it without counting."""


class Tensors:
    """The numbers of the tensors in a `Log`. A write in place gives every view a new one."""

    def __init__(self, log: Log, module: torch.nn.Module, store: Store) -> None:
        self._log, self._store = log, store
        self._memories: dict[Hashable, _Memory] = {}
        for prefix, each in module.named_modules():
            for name, tensor in (*each._parameters.items(), *each._buffers.items()):
                if tensor is not None and not torch.nn.parameter.is_lazy(tensor):
                    path = f"{prefix}.{name}" if prefix else name
                    self._locate(tensor)[0].weights.append((printable(path), tensor))

    def unchanged(self, tensor: torch.Tensor) -> int | None:
        """Return the number of a tensor that has one, unless it may have been written to unseen."""
        memory, view = self._locate(tensor)
        return None if _is_in_doubt(memory, tensor) else memory.views.get(view)

    def number(
        self, tensor: torch.Tensor, maker: Operation | None = None, *, is_result: bool = True
    ) -> int:
        """Return a tensor's number. A new one becomes a result of `maker`.

        But one that is only read, and whose memory has been written to, is the writer's.
        """
        memory, view = self._locate(tensor)
        if view in memory.views:
            return memory.views[view]
        log, number = self._log, len(self._log.values)
        memory.views[view], memory.version = number, version_of(tensor)
        log.values.append(None if memory.weights else self._copied(memory, tensor))
        if memory.weights:
            log.weights[number] = self._weight(memory, tensor)
        elif maker := maker if is_result else memory.writer or maker:
            maker.results.append(number)
            if maker is memory.writer and view in memory.earlier:
                maker.operands.append(memory.earlier[view])
        return number

    def kept(self, tensor: torch.Tensor, number: int) -> int:
        """Return the number of an input or an output, which needs its value even as a weight."""
        if number in self._log.weights:
            self._log.values[number] = self._copied(_Memory(), tensor)
        return number

    def written(self, tensor: torch.Tensor, writer: Operation) -> None:
        old = self._locate(tensor)[0]
        new = _Memory(writer=writer, earlier=old.earlier, is_shared=old.is_shared)
        new.earlier |= old.views
        self._memories[_place(tensor)[0]] = new
        self.number(tensor, writer)

    def share(self, tensor: torch.Tensor) -> None:
        self._locate(tensor)[0].is_shared = True

    def has_changed_unseen(self, tensor: torch.Tensor) -> bool:
        memory, view = self._locate(tensor)
        if memory.weights or not _is_in_doubt(memory, tensor):
            return False
        memory.version = version_of(tensor)
        if memory.copy is not None:
            return not np.array_equal(memory.copy, _bytes_of(tensor))
        if view not in memory.views or (old := self._log.values[memory.views[view]]) is None:
            return False
        return bool(old.tobytes() != _bytes_of(_packed(tensor)).tobytes())

    def _locate(self, tensor: torch.Tensor) -> tuple[_Memory, Hashable]:
        key, view = _place(tensor)
        if (memory := self._memories.get(key)) is None:
            memory = self._memories[key] = _Memory()
        return memory, view

    def _copied(self, memory: _Memory, tensor: torch.Tensor) -> Value:
        """Copy a tensor to the host. Its views then share that copy, as they share its memory."""
        if is_functorch_wrapped_tensor(tensor):  # Inside vmap or grad, it stands for others.
            return None
        try:
            dtype, size = _dtype_of(tensor.dtype), tensor.element_size()
            is_view = _is_plain(tensor) and (
                memory.copy is not None
                or tensor.untyped_storage().nbytes() <= 2 * size * tensor.numel()
            )
            if not is_view:
                packed = _packed(tensor)
                return self._copied(_Memory(), packed) if _is_plain(packed) else None
            if memory.copy is None:
                memory.copy = self._store.admit(_bytes_of(tensor))
        except (RuntimeError, TypeError):  # As on the meta device, or of a type that NumPy lacks.
            return None
        if not tensor.numel():
            return freeze(np.empty(tensor.size(), dtype))
        start, strides = int(tensor.storage_offset()) * size, [n * size for n in tensor.stride()]
        return self._store.paged(
            freeze(np.ndarray(tensor.shape, dtype, memory.copy, start, strides))
        )

    def _weight(self, memory: _Memory, view: torch.Tensor) -> Weight:
        """Return the weight that a tensor views. Those of an RNN can lie in one block."""
        name, tensor = memory.weights[0]
        if len(memory.weights) > 1 and _is_plain(view):
            start = view.storage_offset()
            name, tensor = min(
                memory.weights,
                key=lambda w: (w[1].storage_offset() > start, abs(start - w[1].storage_offset())),
            )
        if (known := memory.views.get(name)) is not None:
            return self._log.weights[known]
        memory.views[name] = len(self._log.values) - 1
        marks = None
        with suppress(RuntimeError):  # A subclass need not know how to multiply.
            marks = self._copied(_Memory(), _fingerprint(tensor))
        return Weight(name, tuple(tensor.shape), marks, _TOLERANCES.get(tensor.dtype, 2e-5))


def version_of(tensor: torch.Tensor) -> int | None:
    """Return PyTorch's count of the writes to a tensor. It keeps none in inference mode."""
    return None if tensor.is_inference() else tensor._version


def _is_in_doubt(memory: _Memory, tensor: torch.Tensor) -> bool:
    return memory.is_shared or (bool(memory.views) and memory.version != version_of(tensor))


def _fingerprint(weight: torch.Tensor) -> torch.Tensor:
    if weight.numel() <= WHOLE_WEIGHT or weight.ndim < 2 or weight.dtype not in _MULTIPLIED:
        return weight
    rows = (weight.detach() if _is_plain(weight) else _packed(weight)).flatten(1)
    vectors = torch.tensor(probes(rows.shape[1], weight.ndim)).to(rows)
    with torch._C._DisableAutocast():
        return torch.stack([rows.mv(vector) for vector in vectors], 1)


def _packed(tensor: torch.Tensor) -> torch.Tensor:
    """Return a copy whose memory holds just its elements, in order."""
    tensor = tensor.detach()
    dense = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return dense.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)


def _bytes_of(tensor: torch.Tensor) -> HostArray:
    """Copy all of the memory that a tensor views to the host."""
    raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    # `numpy()` would forbid resizing the tensor, and PyTorch's own copy would wake its threads.
    return np.from_dlpack(raw.cpu()).copy()


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether its elements are those in its memory, as they are."""
    return (
        tensor.layout == torch.strided
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and not is_functorch_wrapped_tensor(tensor)
    )


def _place(tensor: torch.Tensor) -> tuple[Hashable, Hashable]:
    """Return what identifies a tensor's memory, even once that is freed, and its view of that."""
    if not _is_plain(tensor):
        return tensor, None  # Tensors hash by identity, and this keeps it alive.
    view = tensor.storage_offset(), tensor.size(), tensor.stride(), tensor.dtype
    return StorageWeakRef(tensor.untyped_storage()), view


@cache
def _dtype_of(dtype: torch.dtype) -> DType:
    """A quantized tensor is copied as the floats that it stands for."""
    name = str(dtype).removeprefix("torch.")
    return np.dtype("float32" if name.startswith("q") else getattr(ml_dtypes, name, name))
