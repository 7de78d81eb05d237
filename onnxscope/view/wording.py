"""Figures as every part of the screen writes them."""

from __future__ import annotations

import math


def error_text(error: float) -> str:
    if not math.isfinite(error):
        return "∞" if error > 0 else "–"
    return f"{error:.1e}".replace("e-0", "e-").replace("e+0", "e") if error else "0"
