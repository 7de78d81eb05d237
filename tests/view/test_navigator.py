import onnxscope as ox
from tests.debugger.models import nesting, roots
from tests.view.support import Viewer


class Walker(Viewer):
    def links(self, way):
        found = self.screen["inspector"]["links"][way]
        return {", ".join(filter(None, (e["label"], e["remark"]))): e["target"] for e in found}

    def follow(self, way, words):
        self.send("follow", self.links(way)[words])
        return self.inspected


def test_links_open_groups_and_lead_back(debugger):
    walker = Walker(debugger)
    walker.send("value", "image")
    assert [*walker.links("from")] == ["image, input"]
    start = walker.follow("from", "image, input")
    assert (start, walker.screen["graph"]["spotlight"]) == ((None, "image"), "i0")
    node, _ = walker.follow("to", "/stem/Conv")
    walker.send("value", "/stem/Conv_output_0")
    assert walker.follow("to", "/block1/Add") == ("/block1/Add", "/stem/Conv_output_0")
    assert (walker.boxes("selected"), walker.screen["inspector"]["links"]["back"]) == (
        ["/block1/Add"],
        node,
    )
    walker.send("go_back")
    walker.send("go_back")
    assert walker.inspected == start
    debugger.step()
    assert walker.screen["inspector"]["links"]["back"] is None


def test_a_carried_value_leads_through_the_iterations():
    walker = Walker(ox.record(roots(), [[400, 30]]))
    assert ([*walker.links("from")], [*walker.links("to")]) == (
        ["loop", "root, in loop"],
        ["y, output"],
    )
    assert walker.follow("from", "root, in loop") == ("root", "v2")
    assert [*walker.links("to")] == ["loop, main graph"]
    walker.send("value", "v")
    assert walker.follow("from", "root, previous iteration") == ("root", "v2")
    assert walker.crumbs[-1] == "loop: iteration 4"
    assert walker.follow("to", "lower, next iteration") == ("lower", "v")
    assert walker.crumbs[-1] == "loop: iteration 5"
    walker.send("go_back")
    assert walker.crumbs[-1] == "loop: iteration 4"
    walker.send("iteration", 0)
    walker.send("value", "v")
    assert [*walker.links("from")] == ["loop, main graph"]
    assert walker.follow("from", "loop, main graph") == ("loop", "x")


def test_links_cross_functions_branches_and_scans_without_a_run():
    walker = Walker(nesting())
    walker.send("value", "x")
    readers = ["call", "choose, in call", "scan, in choose", "square, in scan"]
    assert [*walker.links("to")] == readers
    assert walker.follow("to", "square, in scan") == ("square", "item")
    assert walker.follow("from", "scan, in choose") == ("scan", "items")
    assert walker.follow("from", "call, main graph") == ("call", "x")
    walker.send("go_back")
    walker.send("value", "start")
    assert [*walker.links("from")] == ["zero, in call"]
    assert "keep, in choose" in walker.links("to")
