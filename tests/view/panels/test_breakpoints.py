import pytest

from tests.view.panels.support import Tab
from tests.view.support import Viewer


def test_breakpoints_are_added_visited_and_removed(debugger):
    tab = Tab(debugger, "Breakpoints")
    tab.send("add_breakpoint", "Add")
    tab.send("add_breakpoint", "nan")
    assert ["Breakpoints", 2] in tab.screen["tables"]["tabs"]
    first, second = tab.column("breakpoint")
    for name in ("/block1/Add", "/block2/Add"):
        tab.click("breakpoint", first)
        assert (tab.inspected[0], tab.selected("breakpoint")) == (name, first)
    tab.press("breakpoint", first)
    assert tab.column("breakpoint") == [second]


def test_clicking_off_one_node_of_a_wider_breakpoint(debugger):
    debugger.break_at(op="Add")
    viewer = Viewer(debugger)
    debugger.resume()
    first = debugger.node
    viewer.send("toggle_breakpoint", first.id)
    debugger.restart()
    debugger.resume()
    assert (first.name, debugger.node.name) == ("/block1/Add", "/block2/Add")


def test_a_cross_that_is_pressed_twice_removes_only_its_own(debugger):
    tab = Tab(debugger, "Breakpoints")
    for text in ("Add", "nan", "Add", "NaN", "Relu"):
        tab.send("add_breakpoint", text)
    first, _, last = (row["action"][2:] for row in tab.table["rows"])
    for command in (first, first, last, last):
        tab.send(*command)
    assert tab.column("breakpoint") == ["when NaN appears"]


def test_a_late_click_does_not_choose_the_row_that_took_the_place(debugger):
    tab = Tab(debugger, "Breakpoints")
    point = debugger.break_at(op="Add")
    debugger.break_at(op="Relu")
    number, before = tab.table["rows"][0]["number"], tab.inspected
    debugger.clear_breakpoints(point)
    tab.presenter.handle("choose_row", number)
    assert tab.screen["controls"]["message"] == "That row is no longer in the table."
    assert tab.inspected == before


@pytest.mark.parametrize("action", ["finding", "event", "visit", "toggle"])
def test_a_number_that_names_nothing_any_more_gets_plain_words(debugger, action):
    viewer = Viewer(debugger)
    viewer.presenter.handle(action, 9999)
    assert "is no longer in the" in viewer.screen["controls"]["message"]
