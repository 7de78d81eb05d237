from xml.etree import ElementTree

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.debugger.session import cursor_of
from onnxscope.view.controls import transport
from tests.debugger.models import counting_up
from tests.support.models import chain, failing, looping
from tests.view.support import Viewer


def test_the_culprit_is_found_without_moving_the_cursor(debugger):
    viewer = Viewer(debugger)
    viewer.settle()
    assert viewer.screen["controls"]["banner"]["title"] == "Culprit: /norm/Pow (Pow)"
    assert viewer.boxes("culprit") == ["Open norm"]
    assert debugger.position == 0


def test_a_long_move_runs_in_slices_and_can_be_paused(monkeypatch):
    monkeypatch.setattr(transport, "_SLICE_SECONDS", -1)
    debugger = ox.debug(looping(), [[1, 2], 10**15])
    viewer = Viewer(debugger)
    viewer.send("move", "resume")
    viewer.send("proceed")
    viewer.send("move", "pause")
    viewer.send("proceed")
    assert (debugger.position, viewer.screen["controls"]["busy"]) == (2, False)
    assert viewer.screen["graph"]["crumbs"][-1]["label"] == "loop: iteration 0"


def test_a_failed_trace_opens_on_the_node_with_its_operands():
    with pytest.warns(RuntimeWarning):
        viewer = Viewer(ox.record(failing(), [[1, 2, 3]]))
    assert viewer.boxes("failed") == ["block/bad"]
    assert viewer.inspected == ("block/bad", "a")
    assert "not a valid shape" in viewer.screen["controls"]["banner"]["title"]


@pytest.mark.parametrize(("operator", "node"), [("Mul", "double"), ("Identity", "keep")])
def test_the_banner_leads_to_the_iteration_of_a_culprit_in_a_body(operator, node):
    def wrong_at_eight(*operands):
        right = np.prod(np.broadcast_arrays(*operands), axis=0)
        return right + (right[0] == 8)

    inputs = [[1, 2], 5]
    faulty = ox.record(looping(), inputs, new_ops={operator: wrong_at_eight})
    viewer = Viewer(ox.compare(faulty, ox.record(looping(), inputs)))
    viewer.send(*viewer.screen["controls"]["banner"]["goal"])
    assert viewer.screen["graph"]["crumbs"][-1]["label"] == "loop: iteration 2"
    assert viewer.boxes("culprit") == [node]
    assert viewer.screen["inspector"]["value"]["finding"]["verdict"] == "culprit"


def test_any_widget_pauses_a_move_and_so_does_python(monkeypatch):
    monkeypatch.setattr(transport, "_SLICE_SECONDS", -1)
    debugger = ox.debug(looping(), [[1, 2], 10**15])
    first, second = Viewer(debugger), Viewer(debugger)
    for interrupt in (lambda: second.send("move", "pause"), debugger.step):
        first.send("move", "resume")
        assert second.screen["controls"]["activity"].startswith("Running")
        interrupt()
        assert not first.screen["controls"]["moving"]


def test_running_back_and_seeking_ahead_go_in_slices_too(monkeypatch):
    monkeypatch.setattr(transport, "_SLICE_SECONDS", -1)
    debugger = ox.debug(looping(), [[1, 2], 3])
    viewer = Viewer(debugger)
    viewer.send("add_breakpoint", "loop")
    for command, position in ((("seek", 7), 7), (("move", "resume_back"), 1)):
        viewer.send(*command)
        assert viewer.screen["controls"]["moving"]
        viewer.settle()
        assert debugger.position == position
    viewer.send("seek", 6)  # It has been computed, so it needs no slices.
    assert (debugger.position, viewer.screen["controls"]["moving"]) == (6, False)


@pytest.mark.parametrize(("text", "position"), [(" Overflow", 17), ("mismatch", 17), ("norm", 13)])
def test_breakpoints_from_text(debugger, text, position):
    viewer = Viewer(debugger)
    viewer.send("add_breakpoint", text)
    viewer.send("move", "resume")
    viewer.settle()
    assert debugger.position == position


def test_an_edited_run_says_so_and_can_be_compared_with_the_one_before():
    debugger = ox.debug(chain(), [[4]])
    viewer = Viewer(debugger)
    assert viewer.screen["controls"]["edit"] is None
    debugger.goto(2)
    debugger.set_value("b", [49])
    assert viewer.screen["controls"]["edit"] == {
        "summary": "This run is edited: 'b' replaced.",
        "comparing": False,
    }
    viewer.send("compare_with_previous", True)
    viewer.settle()
    controls = viewer.screen["controls"]
    assert controls["position"]["sides"] == "cpu vs the run before the edit"
    assert "it gives 49 where 9 is expected" in controls["banner"]["detail"]
    assert [bar[1] for bar in viewer.screen["timeline"]["bars"]] == [False, True, True, True]
    viewer.send("compare_with_previous", False)
    assert viewer.screen["controls"]["banner"] is None


def test_an_endless_run_is_compared_alongside_until_pause():
    debugger = ox.debug(looping(), [[1, 2], 10**15], precision="float16", against="float32")
    viewer = Viewer(debugger)
    while not viewer.screen["controls"]["banner"]["goal"]:
        viewer.send("proceed")
    viewer.send("move", "pause")
    viewer.settle()
    controls = viewer.screen["controls"]
    assert controls["position"]["sides"] == "cpu in float16 vs cpu in float32"
    assert controls["banner"]["title"] == "Culprit: double (Mul) in iteration 14 of loop"
    assert debugger.position == 0


def test_no_all_clear_is_given_before_every_step_is_judged(monkeypatch):
    monkeypatch.setattr(transport, "_FEW", 0)
    trace = ox.record(chain(), [[4]])
    viewer = Viewer(ox.debug(trace, expected=dict(trace)))
    assert viewer.screen["controls"]["banner"]["title"] == "No culprit so far."
    viewer.settle()
    assert viewer.screen["controls"]["banner"]["title"].startswith("No culprit. The outputs match")


def test_notes_on_the_device_stay_when_there_is_worse_news():
    debugger = ox.debug(failing(), [[1, 2, 3]])
    cursor_of(debugger).journal.notes.append("The first device was not available.")
    viewer = Viewer(debugger)
    debugger.resume()
    assert viewer.screen["controls"]["notes"] == ["The first device was not available."]
    assert "failed" in viewer.screen["controls"]["banner"]["title"]
    assert "The first device was not available." in repr(debugger)


def test_notes_say_which_run_they_are_about():
    theirs = ox.record(chain(), device="ort", node_by_node=True)
    viewer = Viewer(ox.debug(chain(), expected=theirs))
    generated, other = viewer.screen["controls"]["notes"]
    assert "generated" in generated
    assert other == f"The other run: {theirs.notes[0]}"


def test_another_model_of_the_same_name_is_not_called_another_run():
    other = chain()
    other.graph.node[-1].op_type = "Abs"
    viewer = Viewer(ox.compare(ox.record(chain(), [[4]]), ox.record(other, [[4]])))
    assert viewer.screen["controls"]["position"]["sides"] == "cpu vs another model on cpu"


def test_with_nothing_to_compare_the_banner_leads_to_the_first_overflow_or_nan():
    viewer = Viewer(ox.record(chain(), [[4]]))
    assert viewer.screen["controls"]["banner"] is None
    viewer = Viewer(ox.record(chain(), [[3e38, -1]]))
    viewer.settle()
    banner = viewer.screen["controls"]["banner"]
    assert banner["title"] == "First overflow: head/double (Mul)"
    assert banner["detail"] == "First NaN: tail/root (Sqrt)"
    viewer.send(*banner["goal"])
    assert viewer.inspected == ("head/double", "a")


def test_a_stop_names_its_condition_and_iteration():
    debugger = ox.debug(looping(), [[1, 2e38], 3])
    debugger.break_on("overflow")
    debugger.resume()
    reason = "Breakpoint at an overflow: after double (Mul) in iteration 0 of loop"
    assert Viewer(debugger).screen["controls"]["position"]["status"] == reason
    assert reason in repr(debugger)


def test_a_run_that_finishes_brings_its_output_into_view():
    viewer = Viewer(ox.debug(chain(), [[4]]))
    viewer.send("move", "resume")
    viewer.settle()
    graph = viewer.screen["graph"]
    spot = ElementTree.fromstring(graph["svg"]).find(f".//*[@data-key='{graph['spotlight']}']")
    assert spot.get("data-target") == '"y"'


def test_the_length_is_open_until_the_last_loop_has_ended():
    debugger = ox.debug(counting_up(), [0, 3])
    viewer, growing = Viewer(debugger), []
    while not debugger.done:
        growing.append(viewer.screen["controls"]["position"]["growing"])
        debugger.step()
    assert growing == [True] * 7 + [False]


def test_a_failure_where_pytorch_went_on_has_its_line_in_the_banner(traced, frozen, tmp_path):
    model = traced.export(module := traced.Rows(), frozen.quiet, tmp_path / "rows.onnx")
    viewer = Viewer(ox.compare(model, ox.capture(module, frozen.quiet[:5])))
    viewer.settle()
    banner = viewer.screen["controls"]["banner"]
    assert "/Reshape (Reshape) failed" in banner["title"]
    assert banner["detail"].startswith(traced.line("h = h.view(len(x), 2, 4)"))
    assert viewer.screen["controls"]["position"]["sides"] == "cpu vs PyTorch"
