from onnxscope.view.controls.banner import Banner
from onnxscope.view.controls.part import Controls
from onnxscope.view.graph import pane as graph_pane
from onnxscope.view.presenter import Presenter
from tests.view.support import Viewer


def test_an_error_shows_as_a_message_until_the_next_command(debugger):
    viewer = Viewer(debugger)
    viewer.presenter.handle("add_breakpoint", "/norm/Pwo")
    assert "Did you mean '/norm/Pow'" in viewer.screen["controls"]["message"]
    debugger.break_on(lambda step: 1 / 0)
    viewer.presenter.handle("move", "resume")
    assert viewer.screen["controls"]["message"].startswith("ZeroDivisionError")
    viewer.presenter.handle("scroll_rows", 0)
    assert "<lambda> holds> after /stem/Conv" in viewer.screen["controls"]["message"]
    viewer.send("move", "back")


def test_an_error_while_drawing_shows_as_a_message(debugger, monkeypatch):
    viewer = Viewer(debugger)
    monkeypatch.delattr(graph_pane, "lay_out")
    debugger.goto(2)
    assert "lay_out" in viewer.screen["controls"]["message"]
    assert viewer.screen["controls"]["position"]["index"] == 2


def test_an_error_in_the_controls_leaves_them_whole_and_goes_with_its_cause(debugger, monkeypatch):
    viewer = Viewer(debugger)
    keys = viewer.screen["controls"].keys()
    monkeypatch.delattr(Banner, "render")
    debugger.step()
    assert "render" in viewer.screen["controls"]["message"]
    assert viewer.screen["controls"]["position"]["index"] == 1
    monkeypatch.delattr(Controls, "render")
    debugger.step()
    assert viewer.screen["controls"].keys() == keys
    monkeypatch.undo()
    debugger.step()
    assert not viewer.screen["controls"]["message"]


def test_a_screen_that_cannot_be_sent_shows_as_a_message(debugger):
    def publish(screen):
        if "graph" in screen:
            raise ValueError("not JSON")
        sent.append(screen["controls"]["message"])

    sent = []
    Presenter(debugger, publish).repaint()
    assert sent == ["ValueError: not JSON"]


def test_a_command_that_changes_nothing_is_still_answered(debugger):
    viewer = Viewer(debugger)
    before = viewer.screen["controls"]
    viewer.send("dismiss")
    assert viewer.screen["controls"] != before
