from xml.etree import ElementTree

import numpy as np
import pytest

import onnxscope as ox
from onnxscope import example
from onnxscope.view import graph_pane, transport
from onnxscope.view.presenter import Presenter
from tests.support.models import chain, failing, looping


class Viewer:
    """Stands in for the browser."""

    def __init__(self, subject):
        self.screen = {}
        self.presenter = Presenter(subject, self.screen.update)
        self.presenter.repaint()

    def send(self, action, target=None):
        self.presenter.handle(action, target)
        assert not self.screen["controls"]["message"]

    def settle(self):
        while self.screen["controls"]["busy"]:
            self.send("proceed")

    def boxes(self, state):
        svg = ElementTree.fromstring(self.screen["graph"]["svg"])
        found = (e for e in svg if {"ox-box", f"ox-{state}"} <= set(e.get("class").split()))
        return [element.find("{*}title").text for element in found]

    @property
    def inspected(self):
        inspector = self.screen["inspector"]
        return inspector["node"] and inspector["node"]["label"], inspector["value"]["name"]


@pytest.fixture
def debugger():
    return ox.debug(example.MODEL, example.INPUTS, expected=example.EXPECTED)


def test_the_culprit_is_found_without_moving_the_cursor(debugger):
    viewer = Viewer(debugger)
    viewer.settle()
    assert viewer.screen["controls"]["banner"]["title"] == "Culprit: /norm/Pow (Pow)"
    assert viewer.boxes("culprit") == ["Open norm"]
    assert debugger.position == 0


def test_choosing_a_finding_goes_there_past_any_breakpoint(debugger):
    debugger.break_at(op="Conv")
    viewer = Viewer(debugger)
    viewer.settle()
    viewer.send("finding", viewer.screen["tables"]["findings"]["rows"][0]["number"])
    viewer.settle()
    assert debugger.last.node.name == "/norm/Pow"
    assert viewer.boxes("culprit") == ["/norm/Pow"]
    assert viewer.inspected == ("/norm/Pow", "/norm/Pow_output_0")
    assert dict(viewer.screen["inspector"]["value"]["closeUp"]["table"]["focus"])["actual"] == "inf"


def test_a_comparison_opens_on_its_culprit_with_the_sides_as_given():
    viewer = Viewer(ox.compare({"b": [16.0], "y": [-4.0]}, ox.record(chain(), [[4]])))
    assert viewer.inspected == ("head/shift", "b")
    focus = dict(viewer.screen["inspector"]["value"]["closeUp"]["table"]["focus"])
    assert focus == {"actual": "16", "expected": "9"}


def test_the_difference_is_actual_minus_expected_whichever_side_has_the_model():
    trace, dump = ox.record(chain(), [[4] * 5]), {"b": [16.0] * 5}
    for sides, difference in (((trace, dump), -7), ((dump, trace), 7)):
        maps = Viewer(ox.compare(*sides)).screen["inspector"]["value"]["closeUp"]["maps"]
        assert [heat_map["title"] for heat_map in maps] == ["actual", "expected", "difference"]
        assert np.frombuffer(maps[2]["cells"], "<f4").tolist() == [difference] * 5


def test_an_expected_value_of_another_shape_is_not_drawn_beside_ours():
    viewer = Viewer(ox.compare(ox.record(chain(), [[4] * 5]), {"b": [16.0] * 7}))
    assert viewer.screen["inspector"]["value"]["closeUp"]["table"]["focus"] == [["actual", "9"]]


def test_the_view_follows_python_and_closes_groups_behind_it(debugger):
    viewer = Viewer(debugger)
    debugger.goto(2)
    assert viewer.boxes("current") == ["/block1/Relu"]
    debugger.goto(6)
    assert "/block1/Relu_1" in viewer.boxes("node"), "the node just run stays in sight"
    debugger.goto(7)
    assert "Open block1" in viewer.boxes("group")


def test_a_group_that_the_user_opened_stays_open(debugger):
    viewer = Viewer(debugger)
    viewer.send("toggle", 3)
    debugger.goto(2)
    assert viewer.boxes("group") == ["Open block2"]


def test_a_step_within_a_group_needs_no_layout(debugger, monkeypatch):
    debugger.goto(1)
    viewer = Viewer(debugger)
    monkeypatch.delattr(graph_pane, "lay_out")
    viewer.send("move", "step")
    assert viewer.boxes("current") == ["/block1/Relu"]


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


def test_clicking_off_one_node_of_a_wider_breakpoint(debugger):
    debugger.break_at(op="Add")
    viewer = Viewer(debugger)
    debugger.resume()
    first = debugger.node
    viewer.send("toggle_breakpoint", first.id)
    debugger.restart()
    debugger.resume()
    assert (first.name, debugger.node.name) == ("/block1/Add", "/block2/Add")


def test_a_failed_trace_opens_on_the_node_with_its_operands():
    with pytest.warns(RuntimeWarning):
        viewer = Viewer(ox.record(failing(), [[1, 2, 3]]))
    assert viewer.boxes("failed") == ["block/bad"]
    assert viewer.inspected == ("block/bad", "a")
    assert "not a valid shape" in viewer.screen["controls"]["banner"]["title"]


def test_a_model_alone_shows_its_weights_and_bodies():
    viewer = Viewer(looping())
    assert viewer.screen["controls"]["position"] is None
    viewer.send("body", [1, 0])
    assert viewer.boxes("node") == ["double", "keep"]
    viewer.send("value", "two")
    assert viewer.screen["inspector"]["value"]["closeUp"]["table"]["focus"] == [["actual", "2"]]


def test_an_error_shows_as_a_message_until_the_next_command(debugger):
    viewer = Viewer(debugger)
    viewer.presenter.handle("add_breakpoint", "/norm/Pwo")
    assert "Did you mean '/norm/Pow'" in viewer.screen["controls"]["message"]
    debugger.break_on(lambda step: 1 / 0)
    viewer.presenter.handle("move", "resume")
    assert viewer.screen["controls"]["message"].startswith("ZeroDivisionError")
    viewer.send("move", "back")


def test_an_error_while_drawing_shows_as_a_message(debugger, monkeypatch):
    viewer = Viewer(debugger)
    monkeypatch.delattr(graph_pane, "lay_out")
    debugger.goto(2)
    assert "lay_out" in viewer.screen["controls"]["message"]
    assert viewer.screen["controls"]["position"]["index"] == 2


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
