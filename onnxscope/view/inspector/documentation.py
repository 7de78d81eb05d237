"""What ONNX says about an operator."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any

from onnx.defs import OpSchema

from onnxscope.model.lowering import plain_attribute
from onnxscope.model.program import Node
from onnxscope.runtime.signature import schema_of
from onnxscope.view.inspector.elements import attribute_text

_Option = OpSchema.FormalParameterOption
_REMARKS = {_Option.Optional: "optional", _Option.Variadic: "any number"}
_FENCED = re.compile(r"^[ \t]*```.*\n", re.MULTILINE)
_SOFT_BREAK = re.compile(r"\n(?![ \t]*([*|-]|\d+[.)]) )[ \t]*")
_LINK = re.compile(r"\[([^\]\n]+)\]\([^)\s]*(?:\.md|://)[^)\s]*\)")
_BOLD = re.compile(r"(?<!\w)\*\*(\w[^*]*)\*\*(?!\w)")


def documentation(node: Node) -> dict[str, Any]:
    """Return the operator's page at the node's opset, or a title that says why there is none."""
    if schema := _schema(node):
        return _page(schema, node.opset)
    if node.function and node.op_type != "Gradient":
        title = f"{node.operator} is a function of this model. ONNX has no documentation of it."
    else:
        title = f"ONNX has no documentation of {node.operator} at opset {node.opset}."
    return {"title": title, "blocks": [], "sections": []}


def formal_names(node: Node) -> tuple[list[str], list[str]]:
    """Return what the documentation calls each of a node's inputs and outputs, or ""."""
    schema = _schema(node)
    if schema is None:
        return [""] * len(node.inputs), [""] * len(node.outputs)
    return _named(schema.inputs, len(node.inputs)), _named(schema.outputs, len(node.outputs))


def _schema(node: Node) -> OpSchema | None:
    if node.function and node.op_type != "Gradient":
        return None
    return schema_of(node.op_type, node.domain, node.opset)


def _named(formals: Sequence[OpSchema.FormalParameter], count: int) -> list[str]:
    names = [formal.name for formal in formals]
    rest = names[-1] if formals and formals[-1].option == _Option.Variadic else ""
    return (names + [rest] * count)[:count]


@cache
def _page(schema: OpSchema, opset: int) -> dict[str, Any]:
    def formals(parameters: Sequence[OpSchema.FormalParameter]) -> list[list[str]]:
        return [[p.name, _REMARKS.get(p.option, ""), _prose(p.description)] for p in parameters]

    attributes = [
        [name, _default(attribute), _prose(attribute.description)]
        for name, attribute in schema.attributes.items()
    ]
    sections = [
        ["Inputs", formals(schema.inputs)],
        ["Outputs", formals(schema.outputs)],
        ["Attributes", attributes],
    ]
    since = f", unchanged since {schema.since_version}" if schema.since_version != opset else ""
    return {
        "title": f"{schema.name} at opset {opset}{since}",
        "blocks": _blocks(schema.doc or "This build of onnx has no description of it."),
        "sections": [section for section in sections if section[1]],
    }


def _default(attribute: OpSchema.Attribute) -> str:
    if attribute.default_value.type:
        return f"default {attribute_text(plain_attribute(attribute.default_value))}"
    return "" if attribute.required else "optional"


def _blocks(markdown: str) -> list[list[str]]:
    """Cut a description into paragraphs that can be wrapped, and code that cannot."""
    blocks = []
    for position, part in enumerate(_FENCED.split(f"{textwrap.dedent(markdown)}\n")):
        for text in filter(str.strip, [part] if position % 2 else re.split(r"\n\s*\n", part)):
            is_code = position % 2 or text.lstrip("\n").startswith(("    ", "|"))
            kept = textwrap.dedent(text).strip("\n")
            blocks.append(["code", kept] if is_code else ["prose", _prose(text)])
    return blocks


def _prose(markdown: str) -> str:
    return _LINK.sub(r"\1", _BOLD.sub(r"\1", _SOFT_BREAK.sub(" ", markdown.strip())))
