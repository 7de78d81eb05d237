from tests.view.support import Viewer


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


def test_clicking_off_one_node_of_a_wider_breakpoint(debugger):
    debugger.break_at(op="Add")
    viewer = Viewer(debugger)
    debugger.resume()
    first = debugger.node
    viewer.send("toggle_breakpoint", first.id)
    debugger.restart()
    debugger.resume()
    assert (first.name, debugger.node.name) == ("/block1/Add", "/block2/Add")
