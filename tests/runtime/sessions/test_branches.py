"""A runtime shows the values inside the branch of an If that ran."""

import numpy as np
import pytest

import onnxscope as ox
from tests.support.comparing import culprits, verdicts
from tests.support.models import branching, parse
from tests.support.runtimes import every_node, rewriting
from tests.trace.file.support import contents, plain, reopened

BOTH = [[-1, 4], True, True]


def computed(trace):
    return {name: trace[name] for step in trace.steps for name in step.outputs}


def finished(debugger):
    debugger.resume()
    return debugger.trace


@pytest.mark.parametrize("conditions", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("run", [ox.record, lambda *a, **k: finished(ox.debug(*a, **k))])
def test_the_steps_are_those_of_our_own_run(conditions, run):
    inputs = [[-1, 4], *conditions]
    theirs, ours = run(branching(), inputs, device="ort"), ox.record(branching(), inputs)
    assert plain(computed(theirs)) == plain(computed(ours))
    assert [(s.node.id, len(s.frames)) for s in theirs.steps] == [
        (s.node.id, len(s.frames)) for s in ours.steps
    ]
    assert {(s.device, s.kernel, s.note) for s in theirs.steps} == {("ort:cpu", "onnxruntime", "")}
    assert theirs.notes == []
    assert set(verdicts(theirs, ours).values()) == {"match"}


def test_each_branch_takes_one_session_in_which_constants_stay_so(register):
    model = parse("""g (float[2] x, bool c) => (float[2] y) <float outer = {2}> {
        three = Constant<value_float = 3.0>()
        y = If(c) <
            then_branch = yes () => (float[2] o) <float inner = {4}> {
                a = Mul(x, outer) b = Add(a, three) o = Mul(b, inner) },
            else_branch = no () => (float[2] z) { z = Neg(x) }> }""")
    seen = []
    register("npu", rewriting(seen.append))
    assert ox.record(model, [[1, 2], True], device="npu")["b"].tolist() == [5, 7]
    (branch,) = (graph for graph in seen if graph.name == "yes")
    assert [value.name for value in branch.input] == ["x"]
    assert [weight.name for weight in branch.initializer] == ["inner", "outer"]
    assert [node.op_type for node in branch.node] == ["Constant", "Mul", "Add", "Mul"]


def test_a_sweep_keeps_the_session_of_each_branch(register):
    seen = []
    register("npu", rewriting(lambda graph: seen.append(graph.name)))
    samples = [[np.ones(n, np.float32), True, n % 2 == 0] for n in range(1, 7)]
    assert ox.sweep(branching(), samples, candidate="npu").ok
    assert [seen.count(name) for name in ("yes", "up", "down", "no")] == [1, 1, 1, 0]


def add_becomes_mul(graph):
    for node in every_node(graph):
        node.op_type = "Mul" if node.op_type == "Add" and len(graph.node) > 1 else node.op_type


def test_a_fault_of_the_runtime_is_blamed_on_the_inner_node(register, tmp_path):
    register("npu", rewriting(add_becomes_mul))
    theirs, ours = ox.record(branching(), BOTH, device="npu"), ox.record(branching(), BOTH)
    saved = reopened(theirs, tmp_path)
    assert (contents(saved), saved["shifted"].tolist()) == (contents(theirs), [6, 24])
    for sides in (
        (theirs, ours),
        (saved, ours),
        (theirs, computed(ours)),
        (computed(theirs), ours),
    ):
        assert culprits(*sides) == culprits(*reversed(sides)) == ["shifted"]
    for options in ({"expected": theirs}, {"device": "npu", "expected": ours}, {"against": "npu"}):
        debugger = ox.debug(branching(), BOTH, **options)
        debugger.break_on("mismatch")
        debugger.resume()
        assert debugger.last.node.name == "add"


def test_an_inner_weight_that_differs_is_blamed_on_its_reader():
    theirs, ours = ox.record(branching(5), BOTH, device="ort"), ox.record(branching(), BOTH)
    assert culprits(theirs, ours) == culprits(ours, theirs) == ["a"]


def test_a_fault_that_shows_only_inside_an_if_stays_and_is_blamed_on_it(register):
    def spoil(graph):
        for node in graph.node:
            if node.name == "outer":
                node.attribute[0].g.node[0].op_type = "Add"

    register("npu", rewriting(spoil))
    theirs = ox.record(branching(), BOTH, device="npu")
    assert theirs["y"].tolist() == [-6, -9]
    assert "outer (If) is one step" in theirs.notes[0]
    assert culprits(theirs, ox.record(branching(), BOTH)) == ["chosen"]
    with pytest.raises(KeyError, match=r"then_branch of outer \(If\), which npu ran as one"):
        theirs["a"]


def test_a_branch_that_is_refused_as_a_model_leaves_its_if_one_step(register):
    def refuse(graph):
        if graph.name == "up":
            raise NotImplementedError("no open sizes")

    register("npu", rewriting(refuse))
    trace = ox.record(branching(), BOTH, device="npu")
    assert [step.node.name for step in trace.steps] == [
        "before",
        "scale",
        "inner",
        "outer",
        "after",
    ]
    assert trace.notes == ["inner (If) is one step, without the values inside it: no open sizes."]


def test_a_loop_in_a_branch_is_one_step_that_a_debugger_enters(tmp_path):
    model = parse("""g (float[2] x, bool c, int64 n) => (float[2] y) { y = If(c) <
        then_branch = yes () => (float[2] o) {
            o = Loop(n, , x) <body = b (int64 i, bool go, float[2] v) => (bool go, float[2] w) {
                w = Add(v, v) }> },
        else_branch = no () => (float[2] z) { z = Neg(x) }> }""")
    inputs = [[1, 2], True, 2]
    assert len(ox.record(model, inputs, device="ort").steps) == 2
    stepped = reopened(finished(ox.debug(model, inputs, device="ort")), tmp_path)
    assert ["ran alone" in step.note for step in stepped.steps] == [True, True, False, False]
    assert [*verdicts(stepped, ox.record(model, inputs))] == ["o", "y"]


def test_a_scan_in_a_branch_is_told_the_shapes_that_it_needs():
    model = parse("""g (float[3, 2] x, float[2] h, bool c) => (float[2] y) { y = If(c) <
        then_branch = yes () => (o) {
            o = Scan<num_scan_inputs = 1, body = b (s, row) => (t) { t = Add(s, row) }>(h, x) },
        else_branch = no () => (float[2] z) { z = Neg(h) }> }""")
    assert ox.record(model, [[[1, 2]] * 3, [0, 1], True], device="ort")["o"].tolist() == [3, 7]


def test_a_branch_can_capture_sequences_and_optionals():
    model = parse("""g (seq(float[2]) s, optional(float[2]) m, bool c) => (int64 y) { y = If(c) <
        then_branch = yes () => (int64 o) { has = OptionalHasElement(m) o = SequenceLength(s) },
        else_branch = no () => (int64 z) { z = Constant<value_int = 7>() }> }""")
    trace = ox.record(model, {"s": [], "m": None, "c": True}, device="ort")
    assert (trace["has"], trace["o"], trace.notes) == (False, 0, [])


@pytest.mark.parametrize(
    ("position", "name", "value"),
    [
        (1, "c", False),
        (2, "p", 7),
        (2, "start", [5, 6]),
        (3, "a", [5, 6]),
        (3, "d", False),
        (4, "three", 1),
        (5, "shifted", [5, 6]),
        (6, "chosen", [5, 6]),
    ],
)
def test_after_an_edit_a_runtime_gives_what_our_kernels_do(position, name, value):
    traces = []
    for device in ("ort", "cpu"):
        debugger = ox.debug(branching(), BOTH, device=device)
        debugger.resume()
        debugger.goto(position)
        debugger.set_value(name, value)
        traces.append(finished(debugger))
    assert plain(computed(traces[0])) == plain(computed(traces[1]))
    assert traces[0].notes == []
