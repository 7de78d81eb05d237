"""Pair our values with saved ones that come without a graph, seeing through quantizers."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxscope.comparison.alignment.layouts import Layouts
from onnxscope.comparison.alignment.pairs import Match, WeightPair
from onnxscope.comparison.alignment.samples import agree, fit, sample
from onnxscope.comparison.alignment.search import Search
from onnxscope.comparison.alignment.side import (
    ACTIVATIONS,
    DEQUANTIZE,
    QUANTIZE,
    Side,
    may_be_codes,
    operand,
)
from onnxscope.comparison.alignment.weights import Weight, Weights, original_name, weight_pair
from onnxscope.values import HostArray, Value, is_float, is_tensor

QUANTIZER_NAMES = re.compile(r"_(Quantize|Dequantize)Linear_(Input|Output)$")
"""What ONNX Runtime's quantizer appends to a value's name."""

_OFF_GRID = 0.01  # In quantization steps.


def align_dump(
    ours: Side, theirs: Mapping[str, Value], given: Mapping[str, Match], layouts: Layouts
) -> tuple[dict[str, Match], list[WeightPair]]:
    """Pair by name, and look at our values only if that leaves something unexplained."""
    tensors = {name: np.asarray(value) for name, value in theirs.items() if is_tensor(value)}
    quantizers = Quantizers(ours, tensors)

    def by_name(usable: Collection[str]) -> tuple[dict[str, Match], list[WeightPair]]:
        matches = {n: Match(n, "name") for n in usable if n in ours.graph.value_names} | dict(given)
        quantizers.drop_mismatched(matches)
        weights = _take_weights(ours, tensors, usable, matches)
        through_their_quantizers(ours, tensors, matches)
        quantizers.share(matches)
        return matches, weights

    claimed = {match.name for match in given.values()}
    usable = [name for name in theirs if name not in claimed]
    matches, weights = by_name(usable)
    foreign = _unused(tensors, matches, weights) - ours.graph.value_names
    # No fault changes the shape of a constant, so such a name must mean something else to them.
    if not foreign and all(fit(ours.constants.get(n), tensors.get(n)) for n in usable):
        return matches, weights

    search = Search(ours, tensors, layouts)
    if search.finds_renumbering(matches):
        matches, weights = by_name([name for name in usable if search.bears_out(name)])
    foreign = _unused(tensors, matches, weights)
    search.by_content(foreign, matches)
    if quantizers.inputs:  # These are too like their rounded copies, and will share a partner.
        search.by_content(foreign, matches, leaving_out=quantizers.inputs)
    search.in_layouts(foreign, matches)
    search.by_scope(foreign, matches)
    quantizers.share(matches)
    return matches, weights


def _unused(
    tensors: Mapping[str, HostArray], matches: Mapping[str, Match], weights: list[WeightPair]
) -> set[str]:
    used = {match.name for match in matches.values()} | {pair.their_name for pair in weights}
    return {name for name in tensors.keys() - used if not QUANTIZER_NAMES.search(name)}


def _take_weights(
    ours: Side, tensors: Mapping[str, HostArray], usable: Collection[str], matches: dict[str, Match]
) -> list[WeightPair]:
    """Move weights out of the matches, and with them their conversions if the models differ."""
    weights, graph = Weights(ours), ours.graph
    links = {name: matches.pop(name).name for name in graph.weights if name in matches}
    if not graph.value_names.issuperset(usable):
        # Integers are shapes and axes, which an optimiser spells in other ways.
        links = {n: other for n, other in links.items() if weights[n].floats or other != n}
        for other in filter(tensors.__contains__, usable):
            name = weights.aliases.get(other) or weights.aliases.get(original_name(other), "")
            if name in graph.weights and is_float(tensors[other].dtype):
                links.setdefault(name, other)
                matches.pop(other, None)

    pairs = []
    for name, other in links.items():
        if (tensor := tensors.get(other)) is not None:
            mine = weights[name] if is_float(tensor.dtype) else weights.as_stored(name)
            saved = Weight(other, tensor.shape, tensor.view, transposed=mine.transposed)
            pairs.append(weight_pair(mine, saved))
    return [pair for pair in pairs if pair]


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
        if rounded in theirs and not (name in ours.outputs and name in matches):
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
