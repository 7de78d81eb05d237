import pytest

import onnxscope as ox
from tests.support.models import branching, growing, looping, parse


def route(element):
    return [(e.name, e.index, *(frame.iteration for frame in e.frames)) for e in element.path()]


@pytest.mark.parametrize("device", ["cpu", "ort"])
def test_a_loop_is_crossed_iteration_by_iteration(device):
    trace = ox.record(looping(), [[1, -3], 2], device=device)
    inside = [("w", (1,), 1), ("v", (1,), 1), ("w", (1,), 0), ("v", (1,), 0)]
    before = [("start", (1,)), ("x", (1,))]
    assert route(trace.why("y", 1)) == [("y", (1,)), ("end", (1,)), *inside, *before]
    assert route(trace.why("history", (0, 1))) == [
        ("history", (0, 1)),
        ("kept", (1,), 0),
        *inside[2:],
        *before,
    ]
    assert [e.number for e in trace.why("y", 1).path()] == [-12, 12, 12, 6, 6, 3, 3, -3]


def test_a_loop_without_trips_passes_on_its_operand():
    assert route(ox.record(looping(), [[1, 2], 0]).why("end", 0))[1] == ("start", (0,))


def test_a_value_in_a_loop_is_asked_for_by_its_frames():
    trace = ox.record(looping(), [[1, 2], 3])
    with pytest.raises(ox.InputError, match="for each iteration"):
        trace.why("w", 0)
    step = [step for step in trace.steps if step.node.name == "double"][1]
    assert trace.why("w", 0, frames=step.frames).number == 4
    assert trace.why("i", frames=step.frames).terms == ()
    with pytest.raises(ox.InputError, match="of this run"):
        ox.record(looping(), [[1, 2], 3]).why("w", 0, frames=step.frames)


def test_a_debugger_asks_in_the_iteration_that_it_has_stopped_in():
    debugger = ox.debug(looping(), [[1, 2], 5])
    debugger.break_on(lambda step: step.node.name == "keep" and step.frames[0].iteration == 2)
    debugger.resume()
    assert route(debugger.why("kept", 1))[0] == ("kept", (1,), 2)


def test_a_long_loop_needs_no_recursion():
    assert len(ox.record(looping(), [[0, 0], 3000]).why("y").path()) == 6004


@pytest.mark.parametrize("device", ["cpu", "ort"])
def test_a_branch_gives_its_result_and_the_condition(device):
    trace = ox.record(branching(), [[10], True, False], device=device)
    names = [each[0] for each in route(trace.why("y", 0))]
    assert names == ["y", "chosen", "o", "less", "shifted", "a", "start", "x"]
    assert [(t.name, t.role) for t in trace.why("chosen", 0).terms] == [
        ("o", "moved"),
        ("c", "chooser"),
    ]
    assert trace.why("shifted", 0).number == 17


def test_a_scan_with_its_axes_and_directions():
    model = parse("""g (float[2] start, float[2, 3] x) => (total, rows) {
        total, rows = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [-1],
            scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
            body = b (s, v) => (t, n) { t = Add(s, v) n = Neg(v) }> }""")
    trace = ox.record(model, [[0, 0], [[1, 2, 3], [4, 50, 6]]])
    assert route(trace.why("rows", (1, 0))) == [
        ("rows", (1, 0)),
        ("n", (1,), 2),
        ("v", (1,), 2),
        ("x", (1, 0)),
    ]
    assert route(trace.why("total", 1))[-3:] == [("t", (1,), 1), ("v", (1,), 1), ("x", (1, 1))]


def test_functions_and_sequences():
    text = """g (float[2, 2] x) => (y) {
            s = SplitToSequence<keepdims = 0>(x)
            t = SequenceMap(s) <body = b (v) => (w) { w = local.Flip(v) }>
            y = ConcatFromSequence<axis = 0>(t) }
        <domain: "local", opset_import: ["": 20]> Flip (x) => (y) { y = Neg(x) }"""
    trace = ox.record(parse(text, domains=', "local": 1'), [[[1, 2], [3, 4]]])
    assert route(trace.why("y", 2)) == [
        ("y", (2,)),
        ("t", (1, 0)),
        ("w", (0,), 1),
        ("y", (0,), 1, 0),
        ("x", (0,), 1, 0),
        ("v", (0,), 1),
        ("s", (1, 0)),
        ("x", (1, 0)),
    ]


def test_an_item_of_a_growing_sequence_leads_to_its_iteration():
    steps = route(ox.record(growing(), [[10, 20], 4]).why("y", 5))
    assert steps[-3:] == [("t", (2, 1), 1), ("v", (1,), 1), ("x", (1,))]
