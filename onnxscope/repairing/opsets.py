"""Raise a model's opset as far as its operators need for bfloat16."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import onnx
from onnx import helper, inliner, version_converter

from onnxscope.model.calls import canonical_domain
from onnxscope.model.draft import Draft, copied
from onnxscope.model.program import Graph, Node, Program
from onnxscope.repairing.protos import graphs_in
from onnxscope.text import printable

_FOR_CAST, _FOR_MOST = 13, 22


def with_bfloat16(original: Draft, program: Program) -> tuple[Draft, list[str]]:
    """Return the model at an opset in which its operators have bfloat16, and notes on that."""
    opset = program.opsets.get("", _FOR_MOST)
    operators = {node.op_type for node in program.graph.walk() if not node.domain}
    needed = max([_FOR_CAST, *(_first_opset(operator, opset) for operator in operators)])
    if needed <= opset:
        return original, []
    return at_opset(original, program, needed, "bfloat16")


def at_opset(
    original: Draft, program: Program, needed: int, purpose: str
) -> tuple[Draft, list[str]]:
    """Return the model at another opset, or as it is if that fails, and notes on that."""
    model, opset = original.proto, program.opsets[""]
    verb, done = ("raise", "raised") if needed > opset else ("lower", "lowered")
    notes = [f"The opset is {done} from {opset} to {needed}, for {purpose}."]
    if model.functions:  # The converter does not see into them.
        model = inliner.inline_local_functions(model)
        notes.append("For that, the model's functions are inlined.")
    try:
        converted = version_converter.convert_version(model, needed)
        onnx.shape_inference.infer_shapes(converted, strict_mode=True)  # Some adapters are wrong.
    except (
        RuntimeError,
        version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        reason = printable(str(error).splitlines()[0].rpartition("failed: ")[2]).rstrip(".")
        return original, [
            f"ONNX cannot {verb} the opset to {needed}, which {purpose} needs: {reason}."
        ]
    raised = copied(model)
    _take_nodes(raised.graph, converted.graph)
    for entry in raised.opset_import:
        if not canonical_domain(entry.domain):
            entry.version = needed
    least = helper.find_min_ir_version_for([helper.make_opsetid("", needed)])
    if raised.ir_version < 4:  # Then every weight had to be an input. Now that makes it a default.
        inputs = [
            copied(each) for each in raised.graph.input if each.name not in program.graph.weights
        ]
        del raised.graph.input[:]
        raised.graph.input.extend(inputs)
    raised.ir_version = max(raised.ir_version, least)
    return replace(original, proto=raised), notes


def originals_of(raised: Graph, original: Graph) -> dict[Node, Node]:
    """Return the original of each node, after the opset was raised and functions were inlined.

    That renames values, but keeps the order. Names decide only for an operator that it adds.
    """
    sides: dict[str, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    for side, graph in enumerate((raised, original)):
        for node in graph.walk():
            sides[node.operator][side].append(node)
    by_outputs = {node.outputs: node for node in original.walk()}
    pairs: dict[Node, Node] = {}
    for new, old in sides.values():
        if len(new) == len(old):
            pairs.update(zip(new, old, strict=True))
        else:
            pairs.update((n, by_outputs[n.outputs]) for n in new if n.outputs in by_outputs)
    return pairs


def _first_opset(operator: str, opset: int) -> int:
    """Return the first opset in which an operator on floats has bfloat16, or else 0."""
    for version in range(opset, _FOR_MOST + 1):
        if onnx.defs.has(operator, version):
            constraints = onnx.defs.get_schema(operator, version).type_constraints
            floats = [
                c.allowed_type_strs for c in constraints if "tensor(float16)" in c.allowed_type_strs
            ]
            if all("tensor(bfloat16)" in allowed for allowed in floats):
                return version
    return 0


def _take_nodes(graph: onnx.GraphProto, converted: onnx.GraphProto) -> None:
    """Give a graph the converter's nodes and new weights. The converter drops all notes."""
    notes = {(*node.output,): copied(node) for node in _nodes_in(graph)}
    known = {weight.name for weight in graph.initializer}
    graph.initializer.extend(weight for weight in converted.initializer if weight.name not in known)
    del graph.node[:]
    graph.node.extend(converted.node)
    for node in _nodes_in(graph):
        if (old := notes.get((*node.output,))) and not node.metadata_props:
            node.metadata_props.extend(old.metadata_props)


def _nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for each in graphs_in(graph) for node in each.node)
