import numpy as np
import pytest

import onnxscope as ox
from onnxscope.debugger.breakpoints import before_nodes, from_text
from onnxscope.model.loading import load
from tests.debugger.models import roots
from tests.support.models import looping, parse

LAYERS = parse("""
    layers (float x) => (float y) {
        ["/net/layer.0/attention/Neg"] a = Neg(x)
        ["/net/layer.0/attention/Abs"] b = Abs(a)
        ["/net/layer.0/Neg"] c = Neg(b)
        ["/net/layer.1/Neg"] d = Neg(c)
        ["/net/layer.1/attention/Abs"] e = Abs(d)
        ["/net/layer.10/Abs"] y = Abs(e)
    }""")


def outputs(point):
    return "".join(sorted(node.outputs[0] for node in point.nodes))


@pytest.mark.parametrize(
    ("arguments", "nodes"),
    [
        ({"scope": "net"}, "a"),
        ({"name": "Abs"}, "bey"),
        ({"scope": "/net/layer.1/"}, "d"),
        ({"scope": "net.layer.1.attention"}, "e"),
        ({"scope": "attention"}, "ae"),
        ({"scope": "layer.*"}, "ady"),
        ({"scope": "/net/layer.1/*"}, "e"),
        ({"scope": "layer.0", "op": "Neg"}, "ac"),
        ({"scope": "attention", "name": "*"}, "abe"),
    ],
)
def test_a_scope_stops_at_its_entry_or_narrows_other_matches(arguments, nodes):
    assert outputs(ox.debug(LAYERS).break_at(**arguments)) == nodes


@pytest.mark.parametrize(
    ("text", "nodes"),
    [("Abs", "bey"), ("c", "c"), ("*/layer.1/*", "de"), ("layer.1", "d"), ("scope: net", "a")],
)
def test_text_names_an_operator_a_node_or_a_scope(text, nodes):
    assert outputs(from_text(load(LAYERS).graph, text)) == nodes


def test_a_scope_that_matches_nothing():
    graph = load(LAYERS).graph
    with pytest.raises(ox.InputError, match="Did you mean 'attention'"):
        before_nodes(graph, None, None, "atention")
    with pytest.raises(ox.InputError, match="No node matches all of this: every Neg in layer"):
        before_nodes(graph, None, "Neg", "layer.10")
    with pytest.raises(ox.InputError, match="record no scopes"):
        before_nodes(load(looping()).graph, None, None, "body")


def test_a_breakpoint_on_the_first_node_stops_each_run_once():
    debugger = ox.debug(LAYERS, [1])
    point = debugger.break_at("a")
    for _ in range(2):
        debugger.resume()
        assert (debugger.position, debugger.breakpoints) == (0, [point])
        debugger.set_value("x", 2)
        debugger.resume()
        assert debugger.done
        debugger.restart()


def test_a_breakpoint_is_not_added_twice():
    debugger = ox.debug(LAYERS)
    points = [debugger.break_at("c"), debugger.break_on("nan"), debugger.break_on(print)]
    again = [
        debugger.break_at("/net/layer.0/Neg"),
        debugger.break_on("nan"),
        debugger.break_on(print),
    ]
    assert again == points == debugger.breakpoints
    assert debugger.break_on("overflow") not in points


@pytest.mark.parametrize("text", ["abs", "ABS"])
def test_an_operator_in_another_letter_case_gets_a_hint(text):
    with pytest.raises(ox.InputError, match="Did you mean 'Abs'"):
        from_text(load(LAYERS).graph, text)


@pytest.mark.parametrize(("start", "iteration"), [(30, 4), (2000, 5)])
def test_a_stop_after_the_last_node_of_a_body_has_its_result(start, iteration):
    debugger = ox.debug(roots(), [[start, start]])
    debugger.watch("v2")
    debugger.break_on("nan")
    debugger.resume()
    assert (debugger.last.node.name, debugger.last.frames[-1].iteration) == ("root", iteration)
    assert np.isnan(debugger.watches["v2"]).all()
    debugger.resume()
    assert "'v2' was f32[2] in iteration 5 of loop" in repr(debugger)
