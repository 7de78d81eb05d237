import math

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.runtime.engine import Engine
from onnxscope.view.panels.error_plot import BINS
from tests.support.models import chain, floats, parse
from tests.view.panels.support import Tab, counting


def negations(length, faults):
    """Compare a chain of Neg with values that are scaled from some nodes on."""
    nodes = "\n".join(f"[n{n + 1}] v{n + 1} = Neg(v{n})" for n in range(length))
    model = parse(f"long (float[2] v0) => (float[2] v{length}) {{ {nodes} }}")
    value, expected = floats(1, 1), {}
    for n in range(1, length + 1):
        expected[f"v{n}"] = value = -value * np.float32(faults.get(n, 1))
    return ox.compare(ox.record(model, [floats(1, 1)]), expected)


def test_choosing_a_finding_goes_there_past_any_breakpoint(debugger):
    debugger.break_at(op="Conv")
    tab = Tab(debugger, "Findings")
    assert tab.table["jump"]["row"] == 0
    assert (tab.column("verdict")[0], tab.screen["tables"]["tabs"][0]) == (
        "culprit",
        ["Findings", 1],
    )
    tab.send("filter", "pow_output")
    tab.click("verdict", "culprit")
    assert debugger.last.node.name == "/norm/Pow"
    assert tab.inspected == ("/norm/Pow", "/norm/Pow_output_0")


def test_stepping_marks_the_row_of_the_node_about_to_run(debugger):
    tab = Tab(debugger, "Findings")
    debugger.goto(5)
    assert tab.selected("node") == debugger.node.name
    assert tab.table["jump"]["row"] == tab.table["selected"]


def test_the_plot_is_bounded_and_keeps_each_culprit():
    tab = Tab(negations(1500, {333: 1.1, 1200: 2}), "Findings")
    assert tab.column("node")[:2] == ["n1200", "n333"]
    plot = tab.table["extras"]["plot"]
    assert len(plot["points"]) == math.ceil(1500 / 8) <= BINS
    culprits = {i: point for i, point in enumerate(plot["points"]) if point["culprit"]}
    assert {i: point["number"] for i, point in culprits.items()} == {41: 332, 149: 1199}
    # The error is |1 - 1.1| relative to the larger of the two.
    assert culprits[41]["local"] == pytest.approx(math.log10(0.1 / 1.1), abs=0.05)
    assert (plot["points"][0]["total"], plot["points"][0]["tolerance"]) == ("zero", -3)
    tab.send("finding", 332)
    assert (tab.selected("node"), tab.table["extras"]["plot"]["selected"]) == ("n333", 41)


def test_nan_is_on_the_plot_and_a_value_that_was_not_compared_is_a_gap():
    trace = ox.record(chain(), [floats(-4)])
    tab = Tab(ox.compare(trace, {"b": floats(-7), "c": floats(1)}), "Findings")
    totals = [point["total"] for point in tab.table["extras"]["plot"]["points"]]
    assert totals == [None, "zero", "inf", None]


def test_sorting_and_plotting_run_no_node_again(monkeypatch):
    tab = Tab(negations(40, {30: 2}), "Values")
    monkeypatch.delattr(Engine, "evaluate")
    tab.send("open_tab", "Findings")
    tab.send("sort_rows", "local error")
    assert tab.column("node")[0] == "n30"
    assert "–" not in tab.column("local error")


def test_a_finding_in_a_loop_leads_to_its_iteration():
    debugger = ox.debug(counting(), [0, 12], expected=ox.record(counting(), [0, 12]))
    tab = Tab(debugger, "Findings")
    tab.click("inside", "loop[7]")
    assert (tab.crumbs[-1], debugger.values["w"]) == ("loop: iteration 7", 8)
    assert tab.selected("inside") == "loop[7]"


def test_the_most_harmful_culprit_comes_first_and_is_the_banners():
    model = parse("g (float[2] x) => (y) { [idle] unused = Neg(x) [used] y = Abs(x) }")
    tab = Tab(
        ox.compare(ox.record(model, [[1, 2]]), {"unused": floats(9, 9), "y": floats(1.1, 2)}),
        "Findings",
    )
    assert tab.column("node") == ["used", "idle"]
    assert tab.screen["controls"]["banner"]["title"] == "2 culprits. The worst: used (Abs)"


def test_the_rows_and_the_banner_have_the_lines_of_a_capture(traced, frozen):
    tab = Tab(ox.compare(frozen.model, ox.capture(frozen.module, frozen.loud)), "Findings")
    assert tab.column("in PyTorch") == [frozen.line, traced.line("h = self.up(x)")]
    assert tab.screen["controls"]["banner"]["title"].endswith(f", at {frozen.line}")
    assert "in PyTorch" not in Tab(ox.compare(frozen.model, frozen.model), "Findings").titles
