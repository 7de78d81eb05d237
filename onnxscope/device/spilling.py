"""Move what traces keep on a GPU to the host. Earlier ones give way, as the running one does."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from weakref import WeakSet

from onnxscope.device.base import Holder, Room
from onnxscope.values import (
    Array,
    HostArray,
    Value,
    is_on_gpu,
    memory_of,
    relocate_items,
    view_like,
)

_HOLDERS: defaultdict[int, WeakSet[Holder]] = defaultdict(WeakSet)


def enrol(holder: Holder, gpu: int) -> None:
    _HOLDERS[gpu].add(holder)


def spill(gpu: int) -> None:
    """Values that shared memory on the GPU share it on the host, and nothing is allocated there."""
    blocks: dict[int, HostArray] = {}
    moved: dict[int, tuple[Array, HostArray]] = {}  # It holds each original, so ids stay unique.

    def download(room: Room, value: Value) -> Value:
        if isinstance(value, list):
            relocate_items(value, partial(download, room))
        if not is_on_gpu(value) or value.device.id != gpu:
            return value
        if id(value) not in moved:
            if (address := value.data.mem.ptr) not in blocks:
                blocks[address] = room.admit(memory_of(value))
            moved[id(value)] = value, room.paged(view_like(value, blocks[address]))
        return moved[id(value)][1]

    for holder in list(_HOLDERS[gpu]):
        holder.vacate(download)
    # `download` refers to itself, so only the garbage collector would free these.
    moved.clear()
    blocks.clear()
