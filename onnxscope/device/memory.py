"""How much memory the host has."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

_DEFAULT = 16 * 2**30  # Where there is no sysconf, as on Windows.
# A container's limit, in versions 2 and 1 of Linux's control groups.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def total_memory() -> int:
    """Return the machine's memory in bytes, or the container's limit if that is lower."""
    if not hasattr(os, "sysconf"):
        return _DEFAULT
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # Without a limit, it is absent or says "max".
            limits.append(int(Path(file).read_text()))
    return min(limits)


def available_memory() -> int:
    """Return the share of the memory that values may count on. The rest is for all else."""
    return total_memory() // 2


@cache
def reuse_freed_memory() -> None:
    """Have glibc keep up to 64 MiB of freed memory, in place of faulting it in again for each node.

    It keeps twice the largest block that was ever freed, up to that size. Without this, a warm run
    takes up to 1.8 times as long. The block is never touched, and other allocators ignore it.
    """
    with suppress(MemoryError):
        np.empty(2**25 - 2**16, np.uint8)


def return_freed_memory() -> None:
    """Have glibc give back the free pages between the blocks in use. Other libraries lack that."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
