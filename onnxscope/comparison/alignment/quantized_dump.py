"""See through quantizers where the other side is a dump: ours by wiring, theirs by name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxscope.comparison.alignment.pairs import Match
from onnxscope.comparison.alignment.samples import agree, fit, sample
from onnxscope.comparison.alignment.side import (
    ACTIVATIONS,
    DEQUANTIZE,
    QUANTIZE,
    Side,
    may_be_codes,
    operand,
)
from onnxscope.values import HostArray, is_float

QUANTIZER_NAMES = re.compile(r"_(Quantize|Dequantize)Linear_(Input|Output)$")
"""What ONNX Runtime's quantizer appends to a value's name."""

_OFF_GRID = 0.01  # In quantization steps.


def through_their_quantizers(
    ours: Side, theirs: Mapping[str, HostArray], matches: dict[str, Match]
) -> None:
    """Pair our float values with the rounded ones in the dump of a QDQ model."""
    graph = ours.graph
    for name, node in graph.producers.items():
        rounded = f"{name}_DequantizeLinear_Output"
        siblings = (rounded, f"{name}_QuantizeLinear_Output")
        quantized = any(n in theirs and n not in graph.value_names for n in siblings)
        if not quantized or name not in matches or matches[name].by == "names":
            continue
        source = operand(node, 0)
        kept = source in theirs or f"{name}_QuantizeLinear_Input" in theirs
        if node.op_type in ACTIVATIONS and not kept:
            # The activation was dropped, and its input took over the name of its output.
            matches.setdefault(source, Match(name, "quantization"))
            del matches[name]
        if rounded in theirs and not (name in graph.outputs and name in matches):
            matches[name] = Match(rounded, "quantization")


class Rounding(NamedTuple):
    """A QuantizeLinear and a DequantizeLinear of its codes."""

    before: str
    codes: str
    after: str
    scale: str


class Quantizers:
    """The places where our model rounds a value that varies with the inputs."""

    def __init__(self, ours: Side, theirs: Mapping[str, HostArray]) -> None:
        self._ours, self._theirs = ours, theirs
        self._roundings = [
            Rounding(node.inputs[0], node.outputs[0], reader.outputs[0], operand(node, 1))
            for node in ours.graph.nodes
            if node.op_type == QUANTIZE and node.inputs and node.inputs[0] not in ours.static
            for reader in ours.readers[node.outputs[0]]
            if reader.op_type == DEQUANTIZE
        ]
        self.inputs = [rounding.before for rounding in self._roundings]

    def drop_mismatched(self, matches: dict[str, Match]) -> None:
        """Unpair namesakes of which one holds codes and the other floats."""
        for name, match in list(matches.items()):
            tensor, node = self._theirs.get(name), self._ours.graph.producers.get(name)
            if match.by != "name" or tensor is None or not node:
                continue
            coded = node.op_type == QUANTIZE or node.op_type.startswith("QLinear")
            if coded and is_float(tensor.dtype):
                mismatched = tensor.dtype.itemsize > 1
            else:
                their_codes = may_be_codes(tensor) and "Quantize" not in node.op_type
                mismatched = not coded and their_codes and bool(self._ours.holds_floats(name))
            if mismatched:
                del matches[name]

    def share(self, matches: dict[str, Match]) -> None:
        """Pair both ends of each rounding with the float value, if the dump is a float model's."""
        found = {name: match for name, match in matches.items() if match.by != "quantization"}
        reached = [r for r in self._roundings if r.before in found or r.after in found]
        if any(self._is_rounded_too(rounding, found) for rounding in reached):
            return
        for rounding in reached:
            match = found.get(rounding.before) or found[rounding.after]
            if (tensor := self._theirs.get(match.name)) is not None:
                self._share(rounding, match.name, tensor, matches)

    def _share(
        self, rounding: Rounding, other: str, tensor: HostArray, matches: dict[str, Match]
    ) -> None:
        before, after, scale = map(
            self._ours.tensor, (rounding.before, rounding.after, rounding.scale)
        )
        if (
            before is None
            or after is None
            or scale is None
            or not (before.size and fit(before, tensor))
        ):
            return
        step = float(scale.max())
        low, high = float(after.min()) - step, float(after.max()) + step
        shared = Match(other, "quantization")
        # A quantizer that saturates where their value just ends does the work of an activation.
        activated = before.min() < low <= tensor.min() or before.max() > high >= tensor.max()
        if not activated or rounding.before in self._ours.graph.inputs:
            matches.setdefault(rounding.before, shared)
        elif rounding.before in matches and matches[rounding.before].by != "names":
            del matches[rounding.before]
        yet_to_activate = after.min() == 0 and tensor.min() < low
        if not yet_to_activate:
            matches.setdefault(rounding.after, shared)

    def _is_rounded_too(self, rounding: Rounding, matches: Mapping[str, Match]) -> bool:
        """Whether this part of the dump shows that it comes from the quantized model itself."""
        ours = self._ours
        if rounding.codes in matches:
            return True
        if rounding.after not in matches:
            tensor = self._theirs.get(matches[rounding.before].name)
            return rounding.before in self._inexact and agree(ours.tensor(rounding.before), tensor)
        tensor, scale = self._theirs.get(matches[rounding.after].name), ours.tensor(rounding.scale)
        if tensor is None or scale is None or scale.size != 1 or not (tensor.size and scale.all()):
            return False
        steps = sample(tensor) / float(scale.item())
        return bool(steps.any() and np.abs(steps - steps.round()).max() < _OFF_GRID)

    @cached_property
    def _inexact(self) -> set[str]:
        """The values downstream of a rounding, which a float model cannot reproduce."""
        inexact = {rounding.after for rounding in self._roundings}
        for node in self._ours.graph.nodes:
            if not inexact.isdisjoint(node.reads):
                inexact.update(node.outputs)
        return inexact
