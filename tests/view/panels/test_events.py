import onnxscope as ox
from tests.support.models import chain, floats, looping
from tests.view.panels.support import Tab


def log(tab):
    return [*map(" ".join, zip(tab.column("action"), tab.column("value or node"), strict=True))]


def test_the_log_at_each_position_is_what_a_live_run_had_logged_there():
    debugger, lengths = ox.debug(looping(), [[1, 2], 3]), []
    while not debugger.done:
        lengths.append(len(debugger.trace.events))
        debugger.step()
    tab = Tab(debugger, "Events")
    assert tab.table["total"] == len(debugger.trace.events)
    for position, length in reversed(list(enumerate(lengths))):
        debugger.goto(position)
        assert (tab.table["total"], tab.table["selected"]) == (length, length - 1)


def test_a_replaced_value_and_a_dispatch_are_logged():
    debugger = ox.debug(chain(), [floats(4)])
    debugger.step()
    debugger.set_value("a", [0])
    tab = Tab(debugger, "Events")
    assert log(tab)[2:] == ["add x", "add a", "run_node head/double", "replace a"]
    assert tab.column("type or operator")[3:5] == ["f32[1]", "Mul"]
    assert tab.column("device")[3:5] == ["", "cpu"]
    assert debugger.trace.steps[0].kernel.endswith(tab.column("kernel")[4])


def test_an_event_selects_and_its_button_goes_back():
    debugger = ox.debug(ox.record(chain(), [floats(4)]))
    debugger.resume()
    tab = Tab(debugger, "Events")
    tab.click("value or node", "b")
    assert (tab.inspected, debugger.done) == (("head/shift", "b"), True)
    assert tab.selected("action") == "add"
    tab.send("value", "x")
    assert tab.selected("value or node") == "x"
    tab.send("value", "c")
    assert tab.selected("value or node") == "tail/root"
    tab.press("value or node", "head/double")
    assert (debugger.node.name, log(tab)[-1]) == ("head/shift", "run_node head/double")


def test_an_event_of_a_finished_iteration_shows_it():
    debugger = ox.debug(looping(), [[1, 2], 3])
    debugger.resume()
    tab = Tab(debugger, "Events")
    tab.send("filter", "loop[1]")
    tab.click("value or node", "w")
    assert (tab.crumbs[-1], tab.inspected[1], debugger.done) == ("loop: iteration 1", "w", True)
