"""Which run of a body is on screen."""

import numpy as np
import pytest

import onnxscope as ox
from tests.debugger.models import nesting, roots
from tests.support.models import parse
from tests.view.panels.support import Tab


def root_of(iteration):
    v = np.float32([400, 30])
    with np.errstate(invalid="ignore"):
        for _ in range(iteration + 1):
            v = np.sqrt(v - 1)
    return v


def shown(tab):
    """The selected value, as the inspector has it."""
    assert tab.screen["inspector"]["value"]["absent"] is None
    return tab.presenter._stage.scene().value(tab.inspected[1])


def find(tab, name):
    node = next(node for node in tab.presenter.program.graph.walk() if node.name == name)
    tab.send("show_node", node.id)


def watch(tab):
    tab.send("open_tab", "Values")
    (only,) = tab.table["extras"]["watches"]
    return only["type"], only["summary"]


@pytest.mark.parametrize("device", ["cpu", "ort"])
def test_a_nan_from_the_last_node_of_a_body_is_shown_in_its_iteration(device):
    tab = Tab(ox.debug(roots(), [[400, 30]], device=device), "Stack")
    tab.send("watch", "v2")
    tab.send("add_breakpoint", "nan")
    tab.send("move", "resume")
    assert (tab.crumbs[-1], tab.inspected) == ("loop: iteration 4", ("root", "v2"))
    np.testing.assert_allclose(shown(tab), root_of(4), rtol=1e-4)
    assert not tab.boxes("current") + tab.boxes("pending")
    assert not tab.screen["inspector"]["value"]["editable"]
    assert (tab.column("role"), tab.column("iteration")) == (["just ran", "inside"], ["4", ""])
    kind, summary = watch(tab)
    assert (kind, "nan" in summary.lower()) == ("f32[2] in loop[4]", True)


def test_a_watch_keeps_the_latest_value_and_leads_to_it():
    debugger = ox.debug(roots(), [[400, 30]])
    debugger.watch("v2")
    tab = Tab(debugger, "Values")
    assert watch(tab) == ("", None)
    for position, iteration in (3, 0), (4, 0), (5, 1), (99, 5), (6, 1):
        debugger.goto(position)
        assert watch(tab)[0] == f"f32[2] in loop[{iteration}]"
    tab.send("show_value", "v2")
    np.testing.assert_array_equal(shown(tab), root_of(1))
    assert debugger.position == 6


def test_the_body_of_a_finished_run_shows_its_last_iteration_or_any_other():
    trace = ox.record(roots(), [[400, 30]])
    tab = Tab(trace, "Stack")
    tab.send("body", [tab.presenter.program.graph.nodes[0].id, 0])
    tab.send("value", "v2")
    assert tab.screen["graph"]["tools"]["iteration"] == [5, 5]
    for iteration in (5, 0, 3):
        if iteration != 5:
            tab.send("iteration", iteration)
        np.testing.assert_array_equal(shown(tab), root_of(iteration))
        assert tab.crumbs[-1] == f"loop: iteration {iteration}"
        assert tab.column("iteration")[0] == str(iteration)


def test_the_last_results_of_a_scan_a_branch_and_a_function_outlast_them():
    tab = Tab(ox.record(nesting(), [[1, 2], True]), "Values")
    for node, value in ("add", "more"), ("scan", "sum"), ("choose", "result"):
        find(tab, node)
        assert (tab.inspected[1], shown(tab)) == (value, pytest.approx(5.1))
    find(tab, "keep")
    assert tab.screen["inspector"]["value"]["absent"] == "Not computed yet."


def test_an_inner_loop_shows_its_run_in_the_chosen_outer_iteration():
    model = parse("""
        nested (float x) => (float y) <int64 three = {3}, float one = {1}> {
            [outer] y = Loop(three, "", x) <
                body = a (int64 i, bool go, float u) => (bool go, float s) {
                [inner] s = Loop(three, "", u) <
                body = b (int64 j, bool on, float v) => (bool on, float w) {
                    [add] w = Add(v, one)
                }>
            }>
        }""")
    tab = Tab(ox.record(model, [0]), "Values")
    find(tab, "inner")
    tab.send("iteration", 1)
    find(tab, "add")
    assert (tab.crumbs[1:], shown(tab)) == (["outer: iteration 1", "inner: iteration 2"], 6)


def test_a_finished_comparison_opens_in_the_iteration_of_its_culprit():
    faulty = {"Sqrt": lambda w: np.sqrt(w) * (2 if 4 < w[1] < 5 else 1)}
    runs = (ox.record(roots(), [[400, 30]], new_ops=ops) for ops in (faulty, None))
    tab = Tab(ox.compare(*runs), "Findings")
    assert (tab.crumbs[-1], tab.boxes("culprit")) == ("loop: iteration 1", ["root"])
