"""What the user has asked of a comparison."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from onnxscope.comparison.mask import Mask
from onnxscope.comparison.track import Lineage
from onnxscope.difference.metrics import Difference, measure
from onnxscope.difference.tolerance import Tolerance, Tolerances
from onnxscope.values import Value

_Side = TypeVar("_Side")


class Call(NamedTuple):
    """The place of a run in a sequence of calls."""

    number: int
    carried: Mapping[str, Lineage]
    """The inputs that an earlier call has made, with what they went through there."""
    passed_on: Collection[str] = ()
    """The outputs that a later call takes."""


@dataclass(frozen=True)
class Criteria:
    """The options of `compare`, and which side is which."""

    tolerances: Tolerances
    mask: Mask
    ours_is_actual: bool = True
    """Whether the side that is judged is the one that the user called actual."""
    call: Call | None = None

    def oriented(self, ours: _Side, theirs: _Side) -> tuple[_Side, _Side]:
        """Return the actual one, then the expected one."""
        return (ours, theirs) if self.ours_is_actual else (theirs, ours)

    def measure(self, name: str, ours: Value, theirs: Value, tolerance: Tolerance) -> Difference:
        return measure(*self.oriented(ours, theirs), tolerance, self.mask.kept(name, ours))
