"""Tell PyTorch's tensors apart by the memory that they view, and copy each when it is new."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from onnxscope.pytorch.log import WHOLE_WEIGHT, Log, Operation, Weight, probes
from onnxscope.trace.store import Store
from onnxscope.values import DType, HostArray, Value, freeze

_DEEPEST = 6  # Levels of containers and objects around a tensor.
_TOLERANCES = {torch.float16: 5e-3, torch.bfloat16: 4e-2}


def leaves(
    given: Any, path: str = "", *, in_objects: bool = False, depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """Yield the tensors and numbers in containers, each with its dotted path.

    `in_objects`, it also yields the tensors among any object's attributes, such as a cache's.
    """
    items: Any = ()
    if isinstance(given, torch.Tensor | int | float):
        yield path, given
    elif isinstance(given, Mapping):
        items = given.items()
    elif isinstance(given, tuple | list):
        items = zip(getattr(given, "_fields", range(len(given))), given, strict=True)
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
    is_shared: bool = False
    """Whether NumPy has it too, and so can write to it unseen."""


class Tensors:
    """The numbers of the tensors in a `Log`. A write in place gives every view a new one."""

    def __init__(self, log: Log, module: torch.nn.Module, store: Store) -> None:
        self._log, self._store = log, store
        self._memories: dict[Hashable, _Memory] = {}
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            if not torch.nn.parameter.is_lazy(tensor):
                self._locate(tensor)[0].weights.append((name, tensor))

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
        memory.views[view] = number
        log.values.append(None if memory.weights else self._copied(memory, tensor))
        if memory.weights:
            log.weights[number] = self._weight(memory, tensor)
        elif maker := maker if is_result else memory.writer or maker:
            maker.results.append(number)
            if maker is memory.writer and view in memory.earlier:
                maker.operands.append(memory.earlier[view])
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
        if not memory.is_shared or memory.weights or view not in memory.views:
            return False
        old, new = self._log.values[memory.views[view]], self._copied(_Memory(), tensor)
        return old is not None and bool(old.tobytes() != new.tobytes())

    def _locate(self, tensor: torch.Tensor) -> tuple[_Memory, Hashable]:
        key, view = _place(tensor)
        if (memory := self._memories.get(key)) is None:
            memory = self._memories[key] = _Memory()
        return memory, view

    def _copied(self, memory: _Memory, tensor: torch.Tensor) -> Value:
        """Copy a tensor to the host. Its views then share that copy, as they share its memory."""
        tensor = tensor.detach()
        try:
            dtype, size = _dtype_of(tensor), tensor.element_size()
            is_view = _is_plain(tensor) and (
                memory.copy is not None
                or tensor.untyped_storage().nbytes() <= 2 * size * tensor.numel()
            )
            if not is_view:
                dense = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
                packed = (
                    dense.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
                )
                return self._copied(_Memory(), packed) if _is_plain(packed) else None
            if memory.copy is None:
                raw = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
                block = np.empty(raw.numel(), np.uint8)
                torch.from_numpy(block).copy_(raw)  # `numpy()` would forbid resizing the tensor.
                memory.copy = self._store.admit(block)
        except (RuntimeError, TypeError):  # As inside vmap, or on the meta device.
            return None
        if not tensor.numel():
            return freeze(np.empty(tensor.shape, dtype))
        start, strides = int(tensor.storage_offset()) * size, [n * size for n in tensor.stride()]
        return self._store.paged(
            freeze(np.ndarray(tensor.shape, dtype, memory.copy, start, strides))
        )

    def _weight(self, memory: _Memory, view: torch.Tensor) -> Weight:
        """Return the weight that a tensor views. Those of an RNN can lie in one block."""
        start = view.storage_offset() if _is_plain(view) else 0
        name, tensor = max(
            memory.weights, key=lambda w: (w[1].storage_offset() <= start, w[1].storage_offset())
        )
        if (known := memory.views.get(name)) is not None:
            return self._log.weights[known]
        memory.views[name] = len(self._log.values) - 1
        tolerance = _TOLERANCES.get(tensor.dtype, 2e-5)
        if tensor.numel() > WHOLE_WEIGHT and tensor.ndim > 1 and tensor.is_floating_point():
            rows = tensor.detach().flatten(1)
            vectors = torch.tensor(probes(rows.shape[1], tensor.ndim)).to(rows)
            with torch.autocast(rows.device.type, enabled=False):
                marks = torch.stack([rows.mv(vector) for vector in vectors], 1)
        else:
            marks = tensor
        return Weight(name, tuple(tensor.shape), self._copied(_Memory(), marks), tolerance)


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether its elements are those in its memory, as they are."""
    return (
        tensor.layout == torch.strided
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def _place(tensor: torch.Tensor) -> tuple[Hashable, Hashable]:
    """Return what identifies a tensor's memory, even once that is freed, and its view of that."""
    if not _is_plain(tensor):
        return tensor, None  # Tensors hash by identity, and this keeps it alive.
    view = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    return StorageWeakRef(tensor.untyped_storage()), view


def _dtype_of(tensor: torch.Tensor) -> DType:
    name = "float32" if tensor.is_quantized else str(tensor.dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))
