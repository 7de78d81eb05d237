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


def test_overloads_nested_calls_and_omitted_arguments():
    model = parse(
        """g (float[2] x) => (float[2] y, float[2] z) <float top = {1}> {
            y = my.f:low<slope = 0.5>(x)
            z = my.f:high(x, top) }
        <domain: "my", overload: "low", opset_import: ["": 20, "my": 1]>
        f <slope> (v) => (w) { u = my.f:high(v)  w = my.leak<by: float = @slope>(u) }
        <domain: "my", overload: "high", opset_import: ["": 20]>
        f (v, limit) => (w) { w = Clip(v, "", limit) }
        <domain: "my", opset_import: ["": 20]>
        leak <by> (v) => (w) {
            yes = Constant<value = bool {1}>()
            w = If(yes) <then_branch = t () => (r) { r = LeakyRelu<alpha: float = @by>(v) },
                         else_branch = e () => (s) { s = Identity(v) }> }""",
        domains=', "my": 1',
    )
    trace = ox.record(model, [floats(-8, 8)])
    assert (trace["y"].tolist(), trace["z"].tolist()) == ([-4, 8], [-8, 1])
    (leak,) = (step for step in trace.steps if step.node.op_type == "LeakyRelu")
    assert [frame.node.op_type for frame in leak.frames] == ["f", "leak", "If"]


def test_a_required_input_that_the_caller_omits():
    model = parse(
        """g (float x) => (float y) { y = my.f(x) }
        <domain: "my", opset_import: ["": 20]> f (a, b) => (c) { c = Add(a, b) }""",
        domains=', "my": 1',
    )
    with pytest.raises(ox.NodeError, match="input B is an empty optional, or was omitted"):
        ox.Evaluator(model).run(None, [1.0])


MAPPING = parse("""g (seq(float[]) xs, seq(float[]) ys, float by) => (seq(float[]) sums) {
    [map] sums = SequenceMap(xs, ys, by) <body = b (x, y, k) => (z) {
        [add] z = Sum(x, y, k) }> }""")


def test_sequence_map_steps_through_each_item(device):
    trace = ox.record(MAPPING, [[[1], [2, 3]], [[10], [20]], 100], device=device)
    assert [item.tolist() for item in trace["sums"]] == [[111], [122, 123]]
    assert [s.frames[0].iteration for s in trace.steps if s.node.name == "add"] == [0, 1]
    assert ox.record(MAPPING, [[], [], 1])["sums"] == []
    with pytest.raises(ox.NodeError, match=r"map .* differ in length: \[0, 1\]"):
        ox.Evaluator(MAPPING).run(None, [[[1]], [], 1])


def test_flex_attention_shows_the_steps_of_its_modifier():
    trace = ox.record(ox.get_test_case("test_flexattention_score_mod"))
    assert {step.frames[0].node.op_type for step in trace.steps[:-1]} == {"FlexAttention"}


def test_a_bare_node_takes_what_its_bodies_capture():
    model = parse("""g (bool c, float x) => (y) {
        y = If(c) <then_branch = t () => (r) { r = Neg(x) }, else_branch = e () => (x) {}> }""")
    evaluator = ox.Evaluator(model.graph.node[0])
    assert [evaluator.run(None, {"c": c, "x": 2})[0] for c in (True, False)] == [-2, 2]
