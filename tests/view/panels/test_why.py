from xml.etree import ElementTree

import numpy as np
import pytest

import onnxscope as ox
from onnxscope import example
from onnxscope.view.graph import part as graph_part
from onnxscope.view.panels.table import WINDOW
from onnxscope.view.why import asking
from onnxscope.view.wire import to_json
from tests.support.models import branching, chain, floats, growing, looping, normal, parse
from tests.sweeping.support import samples
from tests.view.panels.support import Tab, counting
from tests.view.support import Viewer


class Asker(Tab):
    def __init__(self, subject, **options):
        Viewer.__init__(self, subject, **options)
        self.settle()

    def ask(self, name, index=None):
        self.send("value", name)
        if index is not None:
            self.send("focus", index)
        self.send("why", [name, None])
        return self

    @property
    def heading(self):
        return self.table["extras"]["why"]

    @property
    def words(self):
        return [row["across"] for row in self.table["rows"] if "across" in row]

    @property
    def focus(self):
        return self.screen["inspector"]["value"]["closeUp"]["index"]

    @property
    def wires(self):
        svg = ElementTree.fromstring(self.screen["graph"]["svg"])
        lit = (e for e in svg if {"ox-wire", "ox-traced"} <= set(e.get("class").split()))
        return sorted(wire.get("data-target").strip('"') for wire in lit)

    def column(self, title):
        at = self.titles.index(title)
        cells = [row["cells"][at] if row["cells"] else "" for row in self.table["rows"]]
        return [cell if isinstance(cell, str) else cell[0] for cell in cells]

    def refusal(self, action, target=None):
        self.presenter.handle(action, target)
        return self.screen["controls"]["message"]


@pytest.fixture(scope="module")
def comparison():
    return ox.compare(ox.record(example.MODEL, example.INPUTS), example.EXPECTED)


def test_it_lists_the_chain_of_the_element_in_focus_and_lights_its_path():
    tab = Asker(ox.record(chain(), [[1, 4]]))
    assert "Why" not in dict(tab.screen["tables"]["tabs"])
    tab.ask("y", [1])
    assert tab.heading["answer"] == "y[1] is -3. Its weightiest terms lead back to the input x[1]."
    assert tab.column("element") == ["y[1]", "c[1]", "b[1]", "a[1]", "x[1]"]
    assert tab.column("number") == ["-3", "3", "9", "8", "4"]
    assert tab.column("share")[3] == "89%"
    assert tab.column("factor")[4] == "× 2 of two"
    assert tab.column("operator")[4] == "input"
    assert tab.wires == ["a", "b", "c", "x", "y"]
    assert tab.refusal("sort_rows", "share") == "This table keeps its order."

    tab.click("element", "x[1]")
    assert (tab.inspected, tab.focus, tab.screen["graph"]["spotlight"]) == ((None, "x"), [1], "i0")
    tab.send("reach", None)
    assert (tab.wires, tab.boxes("traced"), tab.heading["lit"]) == ([], [], False)
    tab.send("light_path", True)
    assert len(tab.boxes("traced")) == 6
    tab.send("close_why")
    assert (tab.wires, tab.screen["tables"]["open"]) == ([], "Values")


def test_a_comparison_follows_the_difference_or_else_the_number(comparison):
    tab, path = Asker(comparison).ask("logits"), comparison.why("logits").path()
    assert tab.heading["answer"].endswith("the culprit, /norm/Pow (Pow).")
    assert tab.words == [path[-1].note]
    for row, element in zip(tab.table["rows"], path, strict=False):
        tab.send("error", "local")
        tab.send("choose_row", row["number"])
        assert (tab.inspected, tab.focus) == ((element.node.label, element.name), [*element.index])
        assert tab.screen["inspector"]["value"]["error"]["drawn"] == "total"
        assert tab.screen["graph"]["spotlight"] == f"n{element.node.id}"
    tab.send("fold")
    tab.send("why_again", False)
    assert (tab.heading["difference"], "expected" in tab.titles) == (False, False)
    tab.click("operator", "weight")
    assert tab.inspected[0] == "/classifier/Gemm"


def test_a_closed_group_is_lit_and_a_node_on_the_path_opens_at_its_element(comparison):
    tab = Asker(comparison).ask("logits")
    tab.send("value", "/norm/Div_output_0")
    assert (tab.focus, tab.selected("element")) == ([3, 67], "/norm/Div_output_0[3, 67]")
    groups = tab.presenter._stage.pane.folding.groups
    tab.send("toggle", next(group.id for group in groups if group.label == "norm"))
    assert "Open norm" in tab.boxes("traced")
    assert tab.wires == ["/norm/Add_1_output_0", "logits"]


def test_sides_of_other_shapes_get_the_chain_of_our_number():
    tab = Asker(ox.compare(ox.record(chain(), [[1, 4]]), {"y": floats(1, 2, 3)})).ask("y")
    assert tab.heading["difference"] is False
    assert "do not pair up" in tab.table["note"]


def test_other_terms_are_listed_a_few_at_a_time_and_can_be_followed():
    model = parse("g (float[N] x) => (y) { a = Abs(x)  y = ReduceSum<keepdims = 0>(a) }")
    tab = Asker(ox.record(model, [np.arange(1e6, dtype=np.float32)])).ask("y")
    tab.press("element", "y")
    assert tab.column("element")[1:3] == ["a[999999]", "a[999998]"]
    assert tab.words == ["and 999,995 more terms…"]
    tab.send("choose_row", tab.table["rows"][6]["number"])
    assert (tab.words, tab.table["jump"]["row"]) == (["and 999,945 more terms…"], 11)
    tab.click("element", "a[999990]")
    assert tab.focus == [999990]

    late = tab.row("element", "a[999991]")["action"][2:]
    tab.press("element", "a[999990]")
    assert tab.column("element") == ["y", "a[999990]", "x[999990]"]
    assert tab.heading["answer"].startswith("On this way from y, a[999990] is 999990.")
    assert tab.refusal(*late) == "That row is no longer in the table."
    tab.send("why_again", None)
    assert tab.column("element")[1] == "a[999999]"


def test_a_loop_has_a_row_for_each_iteration_until_its_moves_are_shown():
    debugger = ox.debug(looping(), [[1, 3], 4])
    debugger.resume()
    tab = Asker(debugger).ask("history", [1, 1])
    assert tab.column("inside") == ["", "loop[1]", "loop[0]", "", ""]
    assert tab.wires == ["history", "start", "x"]
    tab.click("inside", "loop[0]")
    assert (tab.crumbs[-1], tab.inspected, tab.focus) == ("loop: iteration 0", ("double", "w"), [1])
    assert (tab.wires, debugger.done) == (["v", "w"], True)
    tab.send("iteration", 1)
    assert tab.wires == ["kept", "v", "w"]
    tab.send("iteration", 2)
    assert tab.boxes("traced") == []

    assert tab.heading["moves"] == [3, False]
    tab.send("show_moves", True)
    tab.click("element", "v[1]")
    assert (tab.crumbs[-1], tab.inspected) == ("loop: iteration 1", (None, "v"))


def test_the_path_reaches_what_a_branch_captures():
    tab = Asker(ox.record(branching(), [[5], True, True])).ask("y")
    assert tab.wires == ["chosen", "start", "x", "y"]
    tab.click("node", "scale")
    assert tab.wires == ["a", "o", "start"]


def test_links_inside_a_function_and_a_scan_open_in_their_own_runs():
    model = parse(
        """g (float[3, 2] x, float[2] s) => (y) {
            [scan] end = Scan<num_scan_inputs = 1, body = b (a, item) => (sum) {
                [call] twice = local.Double(item)  sum = Add(a, twice) }>(s, x)
            y = Neg(end) }
        <domain: "local", opset_import: ["": 20]> Double (v) => (w) { [add] w = Add(v, v) }""",
        domains=', "local": 1',
    )
    tab = Asker(ox.record(model, [[[0, 1], [0, 9], [0, 1]], [0, 0]])).ask("y", [1])
    tab.send("show_moves", True)
    for row in tab.table["rows"]:
        tab.send("choose_row", row["number"])
    assert (tab.inspected, tab.focus) == ((None, "x"), [1, 1])
    tab.click("element", "w[1]")
    assert (tab.crumbs[1], tab.wires) == ("scan: iteration 1", ["v", "w"])


def test_a_link_inside_a_loop_that_ran_as_one_selects_the_loop():
    trace = ox.record(looping(), [[1, 3], 2], device="ort")
    tab = Asker(trace).ask("y")
    tab.click("inside", "loop[0]")
    assert tab.inspected[0] == "loop"
    inner = next(element for element in trace.why("y").path() if element.frames)
    assert Asker(inner).column("inside")[0] == "loop[1]"


def test_items_of_sequences_and_numbers_of_maps():
    tab = Asker(ox.record(growing(), [[1, 2], 3]))
    tab.send("value", "items")
    tab.send("open_item", [2])
    tab.ask("items", [1])
    tab.send("value", "y")
    tab.click("element", "items[2, 1]")
    assert (tab.screen["inspector"]["value"]["label"], tab.focus) == ("items[2]", [1])

    zipping = f"""g (float[1, 20] x) => (y) {{
        y = ai.onnx.ml.ZipMap<classlabels_int64s = {[*range(5, 25)]}>(x) }}"""
    tab = Asker(ox.record(parse(zipping, domains=', "ai.onnx.ml": 1'), [normal(1, 20)]))
    tab.send("open_item", [0])
    tab.send("why", ["y", 15])
    tab.click("element", "y[0, 20]")
    assert tab.screen["inspector"]["value"]["items"]["first"] == 12


def test_a_long_chain_comes_in_slices_and_in_windows(monkeypatch):
    monkeypatch.setattr(asking, "_FIRST_SLICE", 0)
    monkeypatch.setattr(graph_part, "_SLICE", 0.01)
    tab = Asker(ox.record(counting(), [5, 1000])).ask("y")
    assert tab.heading["answer"].startswith("Following y")
    while (backlog := tab.screen["graph"]["backlog"]) is not None:
        tab.send("fill_in", backlog)
    assert tab.heading["answer"].endswith("the input x.")
    assert (tab.table["total"], len(tab.table["rows"])) == (1002, WINDOW)
    assert len(to_json(tab.screen["tables"])) < 40_000


def test_a_chain_goes_while_the_screen_shows_another_moment_or_run():
    debugger = ox.debug(chain(), [[4]])
    debugger.resume()
    tab = Asker(debugger).ask("y")
    debugger.back()
    assert (tab.table["rows"], tab.wires) == ([], [])
    assert tab.heading["again"] == "Go there"
    tab.send("why_again")
    assert (tab.column("number")[0], debugger.done) == ("-3", True)

    debugger.back()
    debugger.set_value("c", floats(7))
    assert "has not been computed" in tab.refusal("why_again")
    debugger.resume()
    assert (tab.table["rows"], tab.wires, tab.heading["again"]) == ([], [], "Ask again")
    tab.send("why_again")
    assert tab.column("number")[:2] == ["-7", "7"]
    assert "put there" in tab.words[0]


def test_a_link_whose_value_was_replaced_after_it_was_read_says_so():
    debugger = ox.debug(chain(), [[4]])
    debugger.break_at("tail/negate")
    debugger.resume()
    debugger.set_value("a", floats(100))
    tab = Asker(debugger).ask("c")
    assert "has changed since" in tab.refusal("choose_row", tab.row("element", "a[0]")["number"])


def test_another_sample_of_a_sweep_needs_another_question():
    tab = Asker(ox.sweep(chain(), samples(), candidate="float16")).ask("y")
    assert "culprit" in tab.heading["answer"]
    tab.send("open_tab", "Samples")
    tab.send("choose_row", tab.table["rows"][1]["number"])
    tab.send("open_tab", "Why")
    assert (tab.table["rows"], tab.wires) == ([], [])
    tab.send("why_again")
    assert tab.table["rows"]


def test_a_sealed_trace_answers_and_a_model_alone_is_not_asked():
    assert len(Asker(ox.record(chain(), [[4]]), sealed=True).ask("y").table["rows"]) == 5
    tab = Asker(chain())
    tab.send("value", "two")
    assert not tab.screen["inspector"]["value"]["explains"]


def test_a_value_that_was_not_kept_ends_the_chain():
    tab = Asker(ox.record(chain(), [[4]], keep=["y", "c"])).ask("y")
    assert tab.column("element") == ["y[0]", "c[0]"]
    assert "did not keep" in tab.heading["answer"]


def test_an_element_shows_with_its_chain_open(comparison):
    element = comparison.why("logits", (1, 2))
    tab = Asker(element)
    assert (tab.screen["tables"]["open"], tab.focus) == ("Why", [1, 2])
    assert tab.heading["difference"] is True
    data, _ = element._repr_mimebundle_()
    assert data["text/plain"] == repr(element)
    assert 'ox-traced"' in data["image/svg+xml"]


def test_an_element_of_a_paused_debugger_leaves_that_where_it_is():
    debugger = ox.debug(chain(), [[4]])
    debugger.step()
    tab = Asker(debugger.why("a"))
    assert tab.column("element") == ["a[0]", "x[0]"]
    tab.presenter.handle("move", "resume")
    assert debugger.node.name == "head/shift"
    debugger.resume()
    assert debugger.values["y"] == -3
