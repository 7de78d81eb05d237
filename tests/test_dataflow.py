from onnxscope.dataflow import Dataflow
from onnxscope.model.loading import load
from tests.support.models import parse

GRAPH = load(
    parse(
        """g (float[N] x, int64 trips) => (y) <float w = {2}> {
            twice = Add(w, w)
            alias = Identity(w)
            size = Size(x)
            noise = RandomNormal<shape = [2]>()
            called = local.First(w, x)
            y = Loop(trips, , w) <body = b (i, go, v) => (go, u) { count = Neg(i) u = Add(v, x) }> }
        <domain: "local", opset_import: ["": 20]>
        First (p, q) => (r) { r = Neg(p) }""",
        domains=', "local": 1',
    )
).graph


def those_with(fact):
    wires = {n: wire for each in Dataflow(GRAPH).wires.values() for n, wire in each.items()}
    names = ("twice", "alias", "size", "noise", "called", "count", "v", "y")
    return [name for name in names if getattr(wires[name], fact)]


def test_data_flows_from_inputs_and_draws_through_loops_but_not_through_shapes():
    assert those_with("from_data") == ["noise", "v", "y"]
    assert those_with("from_shapes") == ["size"]


def test_what_weights_alone_decide_does_not_vary():
    assert those_with("varies") == ["size", "noise", "count", "v", "y"]
    assert those_with("is_constant") == ["alias"]
