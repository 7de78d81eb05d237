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
