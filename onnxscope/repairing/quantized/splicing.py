"""Write the candidate with some of the original's nodes in the place of its own."""

from __future__ import annotations

from collections.abc import Set
from functools import cache

import numpy as np
import onnx
from onnx import helper

from onnxscope.comparison.alignment.side import DEQUANTIZE, QUANTIZE
from onnxscope.model.calls import canonical_domain
from onnxscope.model.draft import Draft, copied
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.repairing.protos import Names, bodies_of, producers_in, rename, tidy
from onnxscope.repairing.quantized.units import Cut, Link, upstream

_FREE_WEIGHTS = 4  # The IR version from which a weight need not be an input.


def spliced(original: Draft, candidate: Draft, cut: Cut, nodes: Set[Node]) -> Draft:
    """Return the candidate with these nodes of the original, less what they leave unused."""
    draft = candidate.copy()
    draft.held |= original.held
    draft.files += original.files
    model = draft.proto
    _Splice(draft, Names(model.graph), cut, original.proto.graph, model.graph).restore(nodes)
    tidy(model.graph, {*cut.ours.inputs} - _old_weights(original))
    if nodes:
        _import_operators(original.proto, model)
    if model.ir_version < _FREE_WEIGHTS:
        listed = {value.name for value in model.graph.input}
        model.graph.input.extend(
            helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
            for weight in model.graph.initializer
            if weight.name not in listed
        )
    return draft


class _Splice:
    """Edits one graph of the candidate. Values are asked for by the original's names."""

    def __init__(
        self,
        draft: Draft,
        names: Names,
        cut: Cut,
        source: onnx.GraphProto,
        target: onnx.GraphProto,
        outer: _Splice | None = None,
    ) -> None:
        self._draft, self._names, self._cut = draft, names, cut
        self._target, self._outer = target, outer
        self._ours, self._theirs = producers_in(source), producers_in(target)
        self._known: dict[str, str] = {}

    def restore(self, nodes: Set[Node]) -> None:
        cut = self._cut
        own = [node for node in cut.ours.nodes if node in nodes]
        for name in (name for node in own for name in node.outputs if name in cut.links):
            self._known[name] = self._take_over(cut.links[name])
        for node in own:
            self._copy(node)
        for (name, other, key), body in cut.bodies.items():
            graphs = (bodies_of(self._ours[name])[key], bodies_of(self._theirs[other])[key])
            _Splice(self._draft, self._names, body, *graphs, self).restore(nodes)

    def _take_over(self, link: Link) -> str:
        """Return the name under which a restored node is to give a value.

        The quantizers after it stay for the quantized nodes that read them. All else gets floats.
        """
        theirs = self._cut.theirs
        dequantized = [n for n in link.forms[1:] if theirs.producers[n].op_type == DEQUANTIZE]
        floats = dequantized if link.dequantizer else [link.first]
        ends = [name for name in (*floats, *dequantized) if name in theirs.outputs]
        name, *others = dict.fromkeys((*ends, *floats))
        for each in dict.fromkeys((name, *others, link.first)):
            outputs = self._theirs[each].output
            outputs[[*outputs].index(each)] = self._names.fresh(f"{each}_unused")
        for other in others:
            self._add("Identity", [name], other)
        if dequantizer := link.dequantizer:
            quantizer = self._add(QUANTIZE, [name, *dequantizer.inputs[1:]], link.first)
            quantizer.domain = dequantizer.domain
            quantizer.attribute.extend(self._theirs[dequantizer.outputs[0]].attribute)
        for reader in (node for form in link.forms for node in theirs.readers.get(form, ())):
            if has_trait(reader, "reads_shape"):
                self._theirs[reader.outputs[0]].input[0] = name
        return name

    def _copy(self, node: Node) -> None:
        proto = copied(self._ours[next(filter(None, node.outputs))])
        reads = {name: self._value(name) for name in node.reads}
        for name in filter(None, node.outputs):
            if name not in self._known:
                self._known[name] = self._names.fresh(name)
        proto.input[:] = [name and reads[name] for name in node.inputs]
        proto.output[:] = [name and self._known[name] for name in node.outputs]
        inner = cache(self._names.fresh)
        for body in bodies_of(proto).values():
            rename(body, lambda name: reads.get(name) or inner(name))
        self._target.node.append(proto)

    def _value(self, name: str) -> str:
        """Return the name of a value in the draft, and put it there first if need be."""
        ours, links = self._cut.ours, self._cut.links
        if name in self._known:
            return self._known[name]
        if self._outer and name in ours.captures:
            return self._outer._value(name)
        if name in links:
            self._known[name] = self._shielded(links[name].read)
        elif name in ours.producers:  # A restored body captures it, and no unit has it.
            missing = upstream(ours, [name], links.keys() | self._known.keys())
            for node in sorted(missing, key=ours.order.__getitem__):
                self._copy(node)
        elif name in ours.weights:
            self._known[name] = self._weight(name)
        else:
            return self._cut.theirs.inputs[ours.inputs.index(name)] if self._outer else name
        return self._known[name]

    def _shielded(self, name: str) -> str:
        """Hide a DequantizeLinear behind a Sum of one operand, which changes no number.

        ONNX Runtime would take the restored node for a quantized one, and quantize its weight.
        """
        producer = self._cut.theirs.producers.get(name)
        if not producer or producer.op_type != DEQUANTIZE:
            return name
        return self._add("Sum", [name], self._names.fresh(f"{name}_float")).output[0]

    def _weight(self, name: str) -> str:
        weight, theirs = self._cut.ours.weights[name], self._cut.theirs.weights.get(name)
        if theirs is not None and theirs.dtype == weight.dtype and np.array_equal(theirs, weight):
            return name
        tensor = self._target.initializer.add(name=self._names.fresh(name))
        self._draft.store(tensor, weight)
        return tensor.name

    def _add(self, op_type: str, inputs: list[str], output: str) -> onnx.NodeProto:
        return self._target.node.add(op_type=op_type, input=inputs, output=[output])


def _old_weights(original: Draft) -> set[str]:
    """Return the weights that are inputs only because their IR version demands it."""
    model = original.proto
    is_old = model.ir_version < _FREE_WEIGHTS
    return {weight.name for weight in model.graph.initializer} if is_old else set()


def _import_operators(original: onnx.ModelProto, model: onnx.ModelProto) -> None:
    """Give a model the original's domains and functions, where it lacks them."""
    domains = {canonical_domain(entry.domain) for entry in model.opset_import}
    model.opset_import.extend(
        entry for entry in original.opset_import if canonical_domain(entry.domain) not in domains
    )
    known = {(each.domain, each.name, each.overload) for each in model.functions}
    model.functions.extend(
        each for each in original.functions if (each.domain, each.name, each.overload) not in known
    )
