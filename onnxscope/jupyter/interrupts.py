"""Hear Interrupt Kernel while no cell runs.

A run that the widget started goes on in slices, on another thread than the one that gets signals.
The kernel counts as idle then, and an idle kernel ignores an interrupt.
"""

from __future__ import annotations

import signal

from IPython.core.getipython import get_ipython

_heard = 0


def listen() -> None:
    """Replace the handler that ipykernel puts back after each cell, if that one does nothing."""
    kernel = getattr(get_ipython(), "kernel", None)
    if kernel and getattr(kernel, "saved_sigint_handler", None) is signal.SIG_IGN:
        kernel.saved_sigint_handler = _count


def heard() -> int:
    """Return how many interrupts have come between cells."""
    return _heard


def _count(*_: object) -> None:
    global _heard
    _heard += 1
