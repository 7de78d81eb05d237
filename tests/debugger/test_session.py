import numpy as np
import pytest

import onnxscope as ox
from tests.debugger.models import nesting
from tests.support.models import chain, failing, floats, looping, parse
from tests.support.runtimes import before_each_call


@pytest.fixture
def flat():
    return ox.debug(chain(), [[4]])


@pytest.fixture
def nested():
    return ox.debug(looping(), [[1, 2], 3])


def where(debugger):
    return debugger.node.name, [frame.iteration for frame in debugger.stack]


def test_it_starts_before_the_first_node(flat):
    assert (flat.node.name, flat.last, flat.done, flat.error) == ("head/double", None, False, None)
    assert set(flat.values) == {"x", "two", "one"}
    assert len(flat.trace.steps) == 0
    with pytest.raises(ox.OnnxScopeError, match="resume"):
        _ = flat.trace.outputs


def test_step_and_back(flat):
    flat.step()
    flat.step()
    assert (flat.last.node.name, flat.node.name, flat.values["b"]) == ("head/shift", "tail/root", 9)
    flat.back()
    assert (flat.last.node.name, "b" in flat.values) == ("head/double", False)


def test_moves_stop_at_both_ends(flat):
    flat.back()
    assert flat.position == 0
    flat.resume()
    flat.step()
    assert (flat.done, flat.node, flat.position, flat.trace.outputs["y"]) == (True, None, 4, -3)
    flat.back()
    assert (flat.done, flat.node.name) == (False, "tail/negate")
    flat.goto(99)
    assert flat.done
    with pytest.raises(ox.InputError, match="whole number"):
        flat.goto(-1)


def test_nothing_is_computed_early_or_twice(dispatched, flat):
    flat.goto(2)
    assert dispatched == ["head/double", "head/shift"]
    flat.restart()
    flat.resume()
    assert len(dispatched) == 4


def test_into_over_and_out_of_a_loop(nested):
    nested.step()
    nested.step()
    assert where(nested) == ("double", [0])
    nested.next()
    nested.next()
    assert where(nested) == ("double", [1])
    assert (nested.values["v"].tolist(), nested.values["two"]) == ([2, 4], 2)
    assert "w" not in nested.values
    nested.finish()
    assert (where(nested), nested.last.node.name) == (("after", []), "loop")
    assert "v" not in nested.values
    nested.goto(1)
    nested.next()
    assert where(nested) == ("after", [])


@pytest.mark.parametrize(
    ("arguments", "stops"),
    [
        ({"name": "tail/root"}, [2]),
        ({"name": "tail/*"}, [2, 3]),
        ({"name": "b"}, [1]),
        ({"op": "Neg"}, [3]),
        ({"name": "*", "op": "Add"}, [1]),
    ],
)
def test_break_at_stops_before_a_node_in_both_directions(flat, arguments, stops):
    flat.break_at(**arguments)
    for move, positions in ((flat.resume, [*stops, 4]), (flat.resume_back, [*stops[::-1], 0])):
        for position in positions:
            move()
            assert flat.position == position


def test_a_name_with_brackets_is_not_a_glob():
    model = chain()
    model.graph.node[2].name = "layer[0]"
    debugger = ox.debug(model, [[4]])
    debugger.break_at("layer[0]")
    debugger.resume()
    assert debugger.position == 2


def test_a_breakpoint_in_a_body_stops_each_iteration_until_it_is_cleared(nested):
    point = nested.break_at("keep")
    other = nested.break_at("after")
    nested.resume()
    nested.resume()
    assert where(nested) == ("keep", [1])
    nested.clear_breakpoints(point)
    assert nested.breakpoints == [other]
    nested.resume()
    assert where(nested) == ("after", [])


def test_a_breakpoint_that_could_never_stop_is_an_error(flat):
    with pytest.raises(ox.InputError, match="Did you mean 'tail/root'"):
        flat.break_at("tail/rot")
    with pytest.raises(ox.InputError, match="no 'Conv' node"):
        flat.break_at(op="Conv")
    with pytest.raises(ox.InputError, match="expected="):
        flat.break_on("mismatch")
    with pytest.raises(ox.InputError, match="not 'weather'"):
        flat.break_on("weather")


@pytest.mark.parametrize(("x", "birthplace"), [(-4, "tail/root"), (np.nan, "head/double")])
def test_break_on_nan_stops_only_where_it_is_born(x, birthplace):
    debugger = ox.debug(chain(), [[x]])
    debugger.break_on("nan")
    debugger.resume()
    assert debugger.last.node.name == birthplace
    debugger.resume()
    assert debugger.done


def test_break_on_a_predicate(nested):
    nested.break_on(lambda step: step.node.name == "double" and step.outputs["w"].max() > 5)
    nested.resume()
    assert nested.last.frames[0].iteration == 1


def test_break_on_mismatch_stops_after_the_culprit():
    debugger = ox.debug(chain(), [[4]], expected={"a": [8], "b": [16], "c": [4], "y": [-4]})
    debugger.break_on("mismatch")
    debugger.resume()
    assert debugger.last.node.name == "head/shift"
    so_far = debugger.comparison
    debugger.resume()
    assert debugger.done
    assert (len(so_far.findings), len(debugger.comparison.findings)) == (2, 4)
    assert "Culprit: head/shift" in repr(debugger)


def test_a_failure_pauses_at_the_node_and_can_be_repaired():
    debugger = ox.debug(failing(), [[1, 2, 3]])
    debugger.resume()
    assert (debugger.done, debugger.node) == (True, debugger.error.node)
    assert debugger.values["a"].tolist() == [1, 2, 3]
    debugger.back()
    assert debugger.error is None
    debugger.step()
    debugger.set_value("shape", [3, 1])
    debugger.resume()
    assert (debugger.error, debugger.trace["y"].shape) == (None, (3, 1))


def test_set_value_starts_a_new_run_and_keeps_the_old(dispatched, flat):
    flat.resume()
    old = flat.trace
    flat.goto(2)
    flat.set_value("b", floats(49))
    assert (flat.position, flat.values["b"]) == (2, 49)
    flat.resume()
    assert (old["y"], flat.trace["y"]) == (-3, -7)
    assert dispatched[4:] == ["tail/root", "tail/negate"]
    assert [f.value for f in ox.compare(flat.trace, old).culprits] == ["b"]


def test_set_value_in_a_body_and_of_an_outer_value(nested):
    nested.goto(4)
    nested.set_value("v", [10, 10])
    nested.set_value("two", 3)
    nested.resume()
    assert nested.trace["history"].tolist() == [[2, 4], [30, 30], [90, 90]]
    nested.restart()
    assert nested.values["two"] == 2


def test_a_refused_set_value_loses_nothing(flat):
    flat.goto(2)
    with pytest.raises(ox.InputError, match="no value 'y'"):
        flat.set_value("y", [1])
    with pytest.raises(ox.InputError, match="dtype float64"):
        flat.set_value("b", np.ones(1))
    flat.resume()
    assert flat.trace["y"] == -3
    with pytest.raises(ox.InputError, match="Go back"):
        flat.set_value("y", [1])


def test_ctrl_c_in_a_kernel_pauses_and_the_run_can_go_on(nested, monkeypatch):
    def interrupt(node, operands):
        if node.name == "double" and operands[0][0] == 2:
            monkeypatch.undo()
            raise KeyboardInterrupt

    before_each_call(monkeypatch, interrupt)
    nested.resume()
    assert where(nested) == ("double", [1])
    nested.resume()
    assert nested.trace["y"].tolist() == [-8, -16]


def test_a_recorded_trace_is_stepped_without_computing(dispatched):
    trace = ox.record(looping(), [[1, 2], 3])
    dispatched.clear()
    debugger = ox.debug(trace)
    debugger.goto(6)
    assert (where(debugger), debugger.values["v"].tolist()) == (("double", [2]), [4, 8])
    assert dispatched == []


def test_a_watched_value_shows_while_it_is_in_scope(nested):
    nested.watch("v")
    nested.watch("start")
    assert dict(nested.watches) == {}
    nested.goto(4)
    assert {n: v.tolist() for n, v in nested.watches.items()} == {"v": [2, 4], "start": [1, 2]}
    nested.unwatch("start")
    assert list(nested.watches) == ["v"]
    with pytest.raises(ox.InputError, match="Did you mean 'history'"):
        nested.watch("histor")
    with pytest.raises(ox.InputError, match="not being watched"):
        nested.unwatch("start")


def test_a_model_without_nodes():
    debugger = ox.debug(parse("g (float x) => (float x) {}"), [1.0])
    debugger.resume()
    assert (debugger.done, debugger.trace.outputs) == (True, {"x": 1})


def test_into_and_out_of_a_function_a_branch_and_a_scan():
    debugger = ox.debug(nesting(), [[1, 2], True])
    debugger.goto(6)
    assert where(debugger) == ("square", [0, 0, 1])
    assert [frame.node.name for frame in debugger.stack] == ["call", "choose", "scan"]
    assert (debugger.values["item"], "x" in debugger.values) == (2, False)
    debugger.finish()
    assert where(debugger) == ("after", [])
    debugger.goto(2)
    debugger.step()
    assert where(debugger) == ("scan", [0, 0])
    debugger.back()
    debugger.next()
    assert (where(debugger), debugger.values["total"]) == (("after", []), np.float32(5.1))


def test_earlier_runs_stay_in_traces_and_keep_pace(flat):
    first = flat.trace
    flat.step()
    flat.set_value("a", [48])
    flat.step()
    flat.set_value("b", [25])
    flat.resume()
    assert [trace["y"] for trace in flat.traces] == [-3, -7, -5]
    assert (flat.traces[0], flat.traces[-1]) == (first, flat.trace)
    assert "This run is edited: 'a', 'b' replaced." in repr(flat)


def test_a_capture_brings_its_inputs_and_a_mismatch_stops_at_its_line(frozen):
    debugger = ox.debug(frozen.model, expected=ox.capture(frozen.module, frozen.loud))
    np.testing.assert_array_equal(debugger.values["x"], frozen.loud.numpy())
    debugger.break_on("mismatch")
    debugger.resume()
    (culprit,) = debugger.comparison.culprits
    assert (culprit.node, culprit.pytorch.source) == (debugger.last.node, frozen.line)
