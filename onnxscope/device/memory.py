"""How much memory the host has."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

_ASSUMED = 8 * 2**30  # Where the system does not tell.


def total_memory() -> int:
    """Return the machine's memory in bytes, or a container's share of it."""
    if not hasattr(os, "sysconf"):  # Windows does not overcommit, so NumPy's own error suffices.
        return sys.maxsize
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", file).read_text()))
    return min(limits)


def available_memory() -> int:
    """Return what can be had now without swapping. Only Linux tells that; elsewhere, guess."""
    total = total_memory()
    with suppress(OSError):
        if found := re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text()):
            return min(int(found[1]) * 1024, total)
    return _ASSUMED if total == sys.maxsize else total // 2


@cache
def reuse_freed_memory() -> None:
    """Have glibc keep up to 64 MiB of freed memory, in place of faulting it in again for each node.

    It keeps twice the largest block that was ever freed, up to that size. Without this, a warm run
    takes up to 1.8 times as long. The block is never touched, and other allocators ignore it.
    """
    with suppress(MemoryError):
        np.empty(2**25 - 2**16, np.uint8)
