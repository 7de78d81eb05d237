from onnxscope.view.graph import pane as graph_pane
from tests.view.support import Viewer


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
