import dataclasses

import pytest
from onnx import helper

from onnxscope.model.loading import load
from tests.support.models import chain, looping, parse


def test_ids_are_unique_where_names_are_not():
    model = looping()
    for node in model.graph.node:
        node.name = ""
    nodes = list(load(model).graph.walk())
    assert len({node.id for node in nodes}) == len({node.label for node in nodes}) == 5


def test_a_node_is_frozen():
    node = load(looping()).graph.nodes[1]
    with pytest.raises(dataclasses.FrozenInstanceError):
        node.name = "other"
    with pytest.raises(TypeError):
        node.attributes["body"] = None


def test_a_node_waits_for_what_its_body_captures():
    model = parse("""g (bool c, float x) => (float y) {
        [choose] y = If(c) <then_branch = t () => (float r) { r = Neg(late) },
                            else_branch = e () => (float s) { s = Identity(x) }>
        [first] late = Abs(x) }""")
    nodes = load(model).graph.nodes
    assert [node.name for node in nodes] == ["first", "choose"]
    assert set(nodes[1].reads) == {"c", "late", "x"}


def test_scope_from_a_name():
    assert [node.scope for node in load(chain()).graph.nodes[1:3]] == [("head",), ("tail",)]


def test_scope_and_source_from_the_dynamo_exporter():
    model = chain()
    stack = (
        'File "/src/net.py", line 12, in forward\n    x = self.fc(x)\n'
        '  File "/lib/torch/nn/modules/linear.py", line 134, in forward\n    return F.linear(x)'
    )
    metadata = {
        "pkg.torch.onnx.name_scopes": "['', 'net', 'net.h.0', 'net.h.0.fc', 'linear']",
        "pkg.torch.onnx.stack_trace": stack,
    }
    helper.set_metadata_props(model.graph.node[0], metadata)
    node = load(model).graph.nodes[0]
    assert node.scope == ("net", "h.0", "fc")
    assert node.source == "net.py:12: x = self.fc(x)"
