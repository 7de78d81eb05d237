from onnxscope.view.graph import pane as graph_pane
from tests.support.models import looping
from tests.view.support import Viewer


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


def test_a_model_alone_shows_its_weights_and_bodies():
    viewer = Viewer(looping())
    assert viewer.screen["controls"]["position"] is None
    viewer.send("body", [1, 0])
    assert viewer.boxes("node") == ["double", "keep"]
    viewer.send("value", "two")
    assert viewer.screen["inspector"]["value"]["closeUp"]["table"]["focus"] == [["actual", "2"]]
