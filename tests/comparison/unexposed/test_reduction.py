import pytest

from onnxscope.comparison.unexposed.reduction import fewest, fewest_nodes, repeats_of
from onnxscope.model.loading import load
from tests.support.models import counting_up, parse

FORKED = """g (float[2] x) => (float[2] y) {
    a = Neg(x) b = Abs(x) c = Exp(a) d = Relu(b) e = Add(c, d) f = Neg(e) g = Exp(f)
    y = Add(g, a) }"""


def names(nodes):
    return sorted(node.outputs[0] for node in nodes)


@pytest.mark.parametrize("needed", ["a", "ac", "ce", "de", "ace", "cde", "ay", "bdef"])
def test_only_the_nodes_that_it_takes_are_left(needed):
    nodes = load(parse(FORKED)).graph.nodes
    assert names(fewest_nodes(nodes, lambda some: {*needed} <= {*names(some)})) == [*needed]


def test_nodes_that_never_show_it_give_none():
    assert fewest_nodes(load(counting_up(9)).graph.nodes, lambda some: False) is None


def test_the_fewest_items_are_the_earliest_that_suffice():
    assert sorted(fewest(range(50), lambda some: {7, 31} <= {*some} or 40 in some)) == [7, 31]
    assert fewest(range(50), lambda some: False) == []


def test_repeats_have_the_same_operators_and_wiring():
    graph = load(parse(FORKED)).graph
    assert [*map(names, repeats_of(graph, [graph.producers[name] for name in "ac"]))] == [
        ["f", "g"]
    ]
    assert repeats_of(graph, [graph.producers[name] for name in "de"]) == []
