import pytest

import onnxscope as ox
from tests.support.models import floats, looping, parse


def test_a_bodys_steps_carry_their_iteration():
    trace = ox.record(looping(), [[-1, 2], 3])
    doubles = [step for step in trace.steps if step.node.name == "double"]
    assert [(s.frames[0].node.name, s.frames[0].iteration) for s in doubles] == [
        ("loop", i) for i in range(3)
    ]
    assert doubles[2].inputs["v"].tolist() == [4, 8]
    assert trace["history"].tolist() == [[2, 4], [4, 8], [8, 16]]
    assert "w" not in trace
    assert [e.frames[0].iteration for e in trace.events if e.name == "w"] == [0, 1, 2]


def test_a_loop_stops_on_its_condition():
    model = parse("""g (float x) => (float y) <bool yes = {1}, float limit = {100}> {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float v) => (bool go, float w) {
            w = Add(v, v)
            go = Less(w, limit) }> }""")
    assert ox.record(model, [3.0])["y"] == 192


def test_each_call_of_a_function_has_its_own_attributes():
    model = parse(
        """g (float[1] x) => (float[1] y) {
            [first] a = my.leak<slope = 0.5>(x)
            [second] y = my.leak(a) }
        <domain: "my", opset_import: ["": 20]>
        leak <slope: float = 0.25> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }""",
        domains=', "my": 1',
    )
    trace = ox.record(model, [floats(-8)])
    assert (trace["a"], trace["y"]) == (-4, -1)
    assert [s.frames[0].node.name for s in trace.steps if s.frames] == ["first", "second"]


def test_a_failure_in_a_body_names_the_inner_node_and_the_iteration():
    model = parse("""g (float[2] x, int64 n) => (float[N] y) {
        [loop] y = Loop(n, "") <body = b (int64 i, bool c) => (bool c, float item) {
            [pick] item = Gather(x, i) }> }""")
    with pytest.raises(ox.NodeError, match=r"(?s)Node pick .*inside loop \(Loop\), iteration 2"):
        ox.Evaluator(model).run(None, [[1, 2], 5])


def test_a_condition_that_is_not_one_value_fails_at_the_if():
    model = parse("""g (bool[2] c) => (bool[2] y) {
        [choose] y = If(c) <then_branch = t () => (bool[2] r) { r = Not(c) },
                            else_branch = e () => (bool[2] s) { s = Not(c) }> }""")
    with pytest.raises(ox.NodeError, match=r"choose .* must be one value"):
        ox.Evaluator(model).run(None, [[True, False]])
