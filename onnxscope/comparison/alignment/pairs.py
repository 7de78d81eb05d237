"""What aligning two sides gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from onnxscope.comparison.alignment.layouts import Layouts
from onnxscope.values import HostArray

Means: TypeAlias = Literal["name", "names", "structure", "quantization", "content", "replay"]


class Match(NamedTuple):
    """Their name for one of our values, and what vouches for it."""

    name: str
    by: Means


class WeightPair(NamedTuple):
    """One of our weights, or the output of a Constant, and theirs."""

    name: str
    their_name: str
    arrays: Callable[[], tuple[HostArray, HostArray]]
    """Gives ours and theirs in one shape, dequantized. It keeps nothing, to save memory."""
    quantized: bool
    is_stored_alike: Callable[[], bool]
    """Whether both are the same codes with the same scales, and so need no dequantizing."""


@dataclass(frozen=True)
class Alignment:
    """Which of their values and weights is which of ours."""

    matches: Mapping[str, Match]
    """Inputs and computed values, by our name. Several of ours may share one of theirs."""
    weights: Sequence[WeightPair]
    unmatched: Sequence[str]
    """Their names that went unused, apart from their model's weights."""
    same_graph: bool
    """Whether both graphs have the same nodes and wiring. Weights and attributes may differ."""
    layouts: Layouts
