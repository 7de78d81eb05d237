"""Figures and errors as every part of the screen writes them."""

from __future__ import annotations

import math

from onnxscope.errors import OnnxScopeError
from onnxscope.text import printable
from onnxscope.trace.steps import Frames


def message_of(error: Exception) -> str:
    """Our own errors speak for themselves. Any other gets its type and its notes."""
    if isinstance(error, OnnxScopeError):
        return str(error)
    lines = f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())
    return "\n".join(map(printable, lines))


def error_text(error: float) -> str:
    if not math.isfinite(error):
        return "∞" if error > 0 else "–"
    if not error or 0.01 <= error < 99.5:
        return f"{error:.2g}"
    return _short_exponent(f"{error:.1e}")


def rounded_text(number: float, digits: int) -> str:
    """Write a rounded number as the browser does: with an exponent only from 100,000 on."""
    text = f"{number:.{digits}g}"
    return f"{float(text):g}" if abs(float(text)) < 1e5 and "e+" in text else _short_exponent(text)


def _short_exponent(text: str) -> str:
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def seconds_text(seconds: float) -> str:
    """Return three digits and a unit, or a dash for a step that nobody timed."""
    if seconds <= 0:
        return "–"
    if seconds >= 99.95:
        return f"{seconds:,.0f} s"
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def share_text(part: float, whole: float) -> str:
    if not part:
        return ""
    return f"{part / whole:.1%}" if part / whole >= 0.001 else "<0.1%"


def frames_text(frames: Frames) -> str:
    """Return the calls and loops around a node, outermost first: "decode[3] > branch"."""
    return " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} ".join(
        f"{frame.node.label}[{frame.iteration}]" if frame.node.is_loop else frame.node.label
        for frame in frames
    )
