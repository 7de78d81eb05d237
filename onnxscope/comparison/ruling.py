"""A verdict, with the measurements that it rests on."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from onnxscope.difference.metrics import UNKNOWN, Difference
from onnxscope.difference.tolerance import Tolerance

Verdict: TypeAlias = Literal[
    "match",
    "culprit",
    "inherited",
    "amplified",
    "discontinuous",
    "random",
    "unobserved",
    "unchecked",
]


class Ruling(NamedTuple):
    verdict: Verdict
    explanation: str
    total: Difference
    local: Callable[[], Difference]
    """Gives `UNKNOWN` where the node cannot be tried on the other side's values."""
    tolerance: Tolerance


UNOBSERVED = Ruling(
    "unobserved",
    "The other side does not hold this value.",
    UNKNOWN,
    lambda: UNKNOWN,
    Tolerance(math.nan),
)
