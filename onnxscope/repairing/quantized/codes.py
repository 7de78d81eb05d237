"""Recognise quantized operators, and give the codes between them a float form."""

from __future__ import annotations

import re
from collections.abc import Iterator

import onnx
from onnx import helper

from onnxscope.comparison.alignment.side import DEQUANTIZE, may_be_codes
from onnxscope.model.draft import Draft
from onnxscope.model.program import Graph, Node
from onnxscope.repairing.protos import Names, graphs_in, producers_in
from onnxscope.values import HostArray

_QUANTIZED = re.compile(r"Quantize|Integer|NBits|Bnb4|^Q[A-Z]")


def is_quantized(node: Node) -> bool:
    """Whether a node makes codes, or computes on them."""
    return bool(_QUANTIZED.search(node.op_type))


def holds_codes(weight: HostArray) -> bool:
    """Whether a weight is a table of small integers, which a Cast and a Mul can dequantize."""
    return weight.ndim > 1 and may_be_codes(weight)


def quantization_in(graph: Graph) -> int:
    """Count the nodes and weights that show a graph to be quantized."""
    return sum(map(is_quantized, graph.walk())) + sum(map(holds_codes, graph.tensors()))


def with_floats(candidate: Draft) -> Draft:
    """Add a DequantizeLinear for the codes that go straight from one QLinear operator to another.

    Then the value can pair with the original's, and a restored node can read it. Nothing else
    reads these nodes, so `tidy` drops the rest of them.
    """
    draft = candidate.copy()
    names = Names(draft.proto.graph)
    for graph in [*graphs_in(draft.proto.graph)]:
        lacking = producers_in(graph).keys() - {
            node.input[0] for node in graph.node if node.op_type == DEQUANTIZE
        }
        found = {each[0]: each for node in graph.node for each in _scaled_operands(node)}
        graph.node.extend(
            helper.make_node(DEQUANTIZE, operands, [names.fresh(f"{codes}_dequantized")])
            for codes, operands in found.items()
            if codes in lacking
        )
    return draft


def _scaled_operands(node: onnx.NodeProto) -> Iterator[list[str]]:
    """Yield the codes that a QLinear operator reads, each with its scale and zero point."""
    if node.op_type == "QGemm" or node.op_type.startswith("QLinear"):
        places = {"QLinearConcat": range(2, len(node.input), 3), "QLinearWhere": (1, 4)}
        is_binary = len(node.input) > 5
        for place in places.get(node.op_type, (0, 3) if is_binary else (0,)):
            yield node.input[place : place + 3]
