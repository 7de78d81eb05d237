import pytest

import onnxscope as ox
from onnxscope import example
from tests.support.models import chain, failing, looping, normal, parse
from tests.support.runtimes import picky, rewriting
from tests.trace.file.support import plain, reopened


@pytest.mark.filterwarnings("error")
def test_nothing_is_said_where_exposing_changes_nothing():
    assert list(ox.record(chain(), [[4, 12]], device="ort").notes) == []


def finished(debugger):
    debugger.resume()
    return debugger.trace


def test_a_debugger_steps_through_a_body_and_goes_on_from_the_sessions_result(register, tmp_path):
    def spoil(graph):
        for node in graph.node:
            if node.op_type == "Loop":
                node.attribute[0].g.node[0].op_type = "Add"

    register("npu", rewriting(spoil))
    debugger = ox.debug(looping(), [[1, 3], 2], device="npu", against="cpu")
    trace = finished(debugger)
    inner = [step for step in trace.steps if step.node.name == "double"]
    assert [step.outputs["w"].tolist() for step in inner] == [[2, 6], [4, 12]]
    assert all("ran alone" in step.note for step in inner)
    assert trace["y"].tolist() == [-5, -7]
    assert {finding.value for finding in debugger.comparison.culprits} == {"history", "end"}
    saved = ox.compare(reopened(trace, tmp_path), ox.record(looping(), [[1, 3], 2]))
    assert [f.value for f in saved.findings] == [f.value for f in debugger.comparison.findings]


def test_an_inner_node_that_fails_only_alone_does_not_end_the_run(register):
    register("npu", picky("Mul", RuntimeError("not alone")))
    trace = finished(ox.debug(looping(), [[1, 3], 2], device="npu"))
    assert (trace.error, trace["y"].tolist()) == (None, [-4, -12])


@pytest.mark.parametrize(
    ("position", "name", "value"),
    [
        (0, "x", [5, 6]),
        (0, "two", 3),
        (1, "start", [7, 8]),
        (3, "w", [9, 9]),
        (4, "two", 10),
        (6, "end", [1, 2]),
    ],
)
def test_after_an_edit_a_runtime_gives_what_our_kernels_do(position, name, value):
    traces = []
    for device in ("ort", "cpu"):
        debugger = ox.debug(looping(), [[1, 3], 2], device=device)
        debugger.resume()
        debugger.goto(position)
        debugger.set_value(name, value)
        traces.append(finished(debugger))
    assert plain(dict(traces[0])) == plain(dict(traces[1]))
    assert traces[0].notes == []


def test_an_edit_leaves_the_rest_of_the_model_in_one_session():
    """Node by node, the example overflows after the edit, and gives one digit for every image."""
    whole = ox.record(example.MODEL, example.INPUTS, device="ort")
    name = "/stem/Conv_output_0"
    edited = ox.record(example.MODEL, example.INPUTS, device="ort", overrides={name: whole[name]})
    assert edited["logits"].argmax(axis=1).tolist() == [2, 0, 7, 5]


def test_an_override_can_cure_a_model_that_the_runtime_fails_on():
    trace = ox.record(failing(), [[1, 2, 3]], device="ort", overrides={"a": [1, 2, 3, 4]})
    assert (trace["y"].tolist(), trace.notes) == ([[-1, -2], [-3, -4]], [])


def test_ctrl_c_in_a_session_pauses_and_the_run_can_go_on(register):
    interrupts = [KeyboardInterrupt]

    def interrupt(graph):
        if len(graph.node) > 1 and interrupts:
            raise interrupts.pop()

    register("npu", rewriting(interrupt))
    debugger = ox.debug(chain(), [[4]], device="npu")
    debugger.resume()
    assert (debugger.position, finished(debugger)["y"]) == (0, -3)


@pytest.mark.parametrize("node_by_node", [False, True])
def test_a_seed_repeats_the_draws_of_a_runtime(node_by_node):
    model = parse("g (float[4] x) => (float[4] y) { y = RandomNormalLike(x) }")
    evaluator = ox.Evaluator(model, device="ort", seed=3, node_by_node=node_by_node)
    first, second = (evaluator.run(None, [normal(4)])[0].tolist() for _ in range(2))
    assert first == second
