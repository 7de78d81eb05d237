import onnxscope as ox
from tests.support.models import looping
from tests.view.panels.support import Tab, failing_in_a_loop
from tests.view.support import Viewer


def test_choosing_a_frame_shows_its_graph_and_its_values():
    debugger = ox.debug(looping(), [[1, 2], 3])
    debugger.goto(5)
    tab = Tab(debugger, "Stack")
    assert (tab.column("node"), tab.column("iteration")) == (["keep", "loop"], ["1", ""])
    tab.click("node", "loop")
    assert (tab.selected("node"), tab.inspected[0]) == ("loop", "loop")
    tab.send("open_tab", "Values")
    assert tab.column("value") == ["start", "trips", "x", "two"]
    tab.send("open_tab", "Stack")
    tab.click("node", "keep")
    tab.send("open_tab", "Values")
    assert tab.column("value")[0] == "w"


def test_a_failure_opens_the_stack_with_the_path_to_the_inputs():
    debugger = ox.debug(failing_in_a_loop(), [[1, 2, 3], [0, 0, 0], 5])
    viewer = Viewer(debugger)
    debugger.resume()
    assert viewer.screen["tables"]["open"] == "Stack"

    tab = Tab(debugger, "Stack")
    rows = dict(zip(tab.column("node"), tab.column("role"), strict=True))
    assert rows == {"read": "failed", "loop": "inside", "prepare": "fed by", "copy": "fed by"}
    assert tab.row("node", "copy")["cells"][-2:] == ["3", "i64[] = 3"]
    assert tab.table["note"] == "Inputs that the path reads: 'x'."
    pane = tab.presenter._stage.pane
    assert {node.name for node in pane.highlighted} == set(rows)
    tab.click("node", "prepare")
    assert (tab.inspected, bool(debugger.error)) == (("prepare", "table"), True)

    tab.send("highlight_failure")
    assert (pane.highlighted, tab.table["extras"]) == (set(), {"highlighted": False})
    tab.send("highlight_failure")
    debugger.restart()
    assert (pane.highlighted, tab.column("role")) == (set(), ["about to run"])
