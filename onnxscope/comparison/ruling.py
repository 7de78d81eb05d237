"""A verdict, with the measurements that it rests on."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from onnxscope.comparison.metrics import UNKNOWN, Difference
from onnxscope.comparison.tolerance import Tolerance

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


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    explanation: str
    total: Difference
    local: Difference | None
    """None where the node could not be tried on the other side's values."""
    tolerance: Tolerance


UNOBSERVED = Ruling(
    "unobserved", "The other side does not hold this value.", UNKNOWN, None, Tolerance(math.nan)
)
