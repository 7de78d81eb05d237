"""One side's weights as floats, however the file stores them, and pairs of them."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from onnxscope.comparison.alignment.dequantizing import quantized_weights
from onnxscope.comparison.alignment.pairs import WeightPair
from onnxscope.comparison.alignment.side import CASTS, DEQUANTIZE, QUANTIZE, Side, operand
from onnxscope.values import FLOAT32, HostArray, is_float

_CONVERSIONS = (*CASTS, QUANTIZE, DEQUANTIZE, "Identity")
_QUANTIZER_SUFFIX = re.compile(r"_(quantized|Q[248]|DequantizeLinear_Output)$")


class Weight(NamedTuple):
    """One weight, which is loaded as floats on demand."""

    name: str
    shape: tuple[int, ...]
    load: Callable[[], HostArray]
    transposed: bool = False
    """Whether the product that reads it transposes it first."""
    quantized: bool = False
    floats: bool = True

    def upright(self) -> HostArray:
        return self.load().T if self.transposed else self.load()


class Weights:
    """A side's weights by name. Each is read from its values, since a run can override one."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._schemes = quantized_weights(side)

    def __getitem__(self, name: str) -> Weight:
        side, scheme = self._side, self._schemes.get(name)
        shape = scheme.shape(side) if scheme else side.constants[name].shape
        transposed = len(shape) == 2 and name in self._transposed
        floats = bool(scheme) or is_float(side.constants[name].dtype)
        return Weight(name, shape, partial(self._floats, name), transposed, bool(scheme), floats)

    def as_stored(self, name: str) -> Weight:
        side = self._side
        return Weight(name, side.constants[name].shape, lambda: np.asarray(side.tensor(name)))

    def behind(self, name: str) -> str | None:
        """Return the constant that a value is, or is a mere conversion of."""
        while name not in self._side.constants:
            node = self._side.graph.producers.get(name)
            if not node or node.op_type not in _CONVERSIONS:
                return None
            name = operand(node, 0)
        return name

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Each name that a constant may have in a model that stores it otherwise."""
        side = self._side
        aliases = {original_name(name): name for name in self._schemes}
        for name in side.graph.producers:
            if name in side.converted and (weight := self.behind(name)):
                aliases[name] = weight
        return aliases | {name: name for name in side.constants}

    @cached_property
    def _transposed(self) -> set[str | None]:
        return {
            self.behind(operand(node, position))
            for node in self._side.graph.nodes
            for flag, position in (("transA", 0), ("transB", 3 if node.op_type == "QGemm" else 1))
            if node.attributes.get(flag)
        }

    def _floats(self, name: str) -> HostArray:
        if not (scheme := self._schemes.get(name)):
            return self.as_stored(name).load()
        try:
            return scheme.floats(self._side)
        except (TypeError, ValueError):  # The run has failed on these operands, and says why.
            return np.full(scheme.shape(self._side), np.nan, FLOAT32)


def original_name(name: str) -> str:
    """Return the name that a weight had before ONNX Runtime's quantizer renamed it."""
    return _QUANTIZER_SUFFIX.sub("", name)


def weight_pair(ours: Weight, theirs: Weight) -> WeightPair | None:
    """Pair two weights in the shape of ours, or return None if theirs cannot take it."""
    turnable = len(ours.shape) == 2 and ours.shape == theirs.shape[::-1]
    same = [size for size in ours.shape if size != 1] == [n for n in theirs.shape if n != 1]
    turn = turnable and (ours.transposed != theirs.transposed or not same)
    if not (same or turn):
        return None

    def arrays() -> tuple[HostArray, HostArray]:
        return ours.load(), theirs.load().T if turn else theirs.load().reshape(ours.shape)

    return WeightPair(ours.name, theirs.name, arrays)
