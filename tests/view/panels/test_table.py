import json

import pytest

import onnxscope as ox
from onnxscope.view.panels import events
from onnxscope.view.panels.table import WINDOW
from tests.support.models import HOSTILE, chain, floats, hostile, parse
from tests.view.panels.support import Tab, counting

TRIPS = 100_000
# An iteration adds three inputs and a result, and runs one node. Around them: a weight, two
# inputs, and the Loop's result and run.
EVENTS = 5 * TRIPS + 5


@pytest.fixture(scope="module")
def long_run():
    return ox.record(counting(), [0, TRIPS])


def test_every_row_of_a_long_run_can_be_reached_in_small_messages(long_run):
    tab = Tab(long_run, "Events")
    assert tab.table["total"] == EVENTS
    for middle, first in ((0, 0), (250_000, 250_000 - WINDOW // 2), (10**9, EVENTS - WINDOW)):
        tab.send("scroll_rows", middle)
        assert tab.column("#") == [f"{number:,}" for number in range(first, first + WINDOW)]
        assert len(json.dumps(tab.screen["tables"])) < 30_000


def test_a_step_reads_only_the_rows_in_sight_of_a_sorted_and_filtered_table(long_run, monkeypatch):
    debugger = ox.debug(long_run)
    debugger.goto(TRIPS - 9)
    tab = Tab(debugger, "Events")
    tab.send("filter", "RUN_node add")
    tab.send("sort_rows", "inside")
    tab.send("sort_rows", "inside")
    assert tab.column("inside")[:2] == [f"loop[{TRIPS - 11}]", f"loop[{TRIPS - 12}]"]

    read, original = [], events._subject_text
    monkeypatch.setattr(events, "_subject_text", lambda e: read.append(e) or original(e))
    for move, total in (("step", TRIPS - 9), ("back", TRIPS - 10), ("back", TRIPS - 11)):
        tab.send("move", move)
        assert (tab.table["total"], tab.column("inside")[0]) == (total, f"loop[{total - 1}]")
    assert len(read) < 4 * WINDOW

    tab.send("open_tab", "Stack")
    read.clear()
    tab.send("move", "step")
    assert not read


def test_the_profile_of_a_long_run_has_a_row_for_each_node(long_run):
    tab = Tab(long_run, "Profile")
    assert dict(zip(tab.column("node"), tab.column("steps"), strict=True)) == {
        "add": "100,000",
        "loop": "1",
    }


def test_a_heading_sorts_one_way_then_the_other_then_not():
    model = parse("""
        sizes (float[300] x10, float[2] x9, float[20] X2) => (float[300] y) { y = Neg(x10) }""")
    tab = Tab(ox.record(model), "Values")
    orders = []
    for title in ("value", "value", "value", "size", "size"):
        tab.send("sort_rows", title)
        orders.append(" ".join(name for name in tab.column("value") if name != "y"))
    assert orders == ["X2 x9 x10", "x10 x9 X2", "X2 x9 x10", "x10 X2 x9", "x9 X2 x10"]
    tab.send("sort_rows", "size")
    assert tab.column("value") == ["y", "X2", "x9", "x10"]


def test_each_tab_sorts_by_each_of_its_columns(debugger):
    debugger.break_at(op="Conv")
    debugger.break_on("nan")
    debugger.goto(20)
    tab = Tab(debugger, "Findings")
    for title, _ in tab.screen["tables"]["tabs"]:
        tab.send("open_tab", title)
        numbers = sorted(row["number"] for row in tab.table["rows"])
        for column in tab.titles:
            tab.send("sort_rows", column)
            assert tab.table["sort"][0] == column
            assert sorted(row["number"] for row in tab.table["rows"]) == numbers != []
            json.dumps(tab.screen["tables"], allow_nan=False)


def test_each_tab_has_its_own_filter():
    tab = Tab(ox.record(chain(), [floats(4)]), "Values")
    tab.send("filter", "sqrt")
    assert (tab.column("value"), tab.table["size"]) == (["c"], "1 of 7 values")
    tab.send("open_tab", "Profile")
    assert tab.table["total"] == 4
    tab.send("filter", "nothing")
    assert (tab.table["rows"], tab.table["empty"]) == ([], "No node matches the filter.")


def test_a_selection_elsewhere_brings_its_row_but_scrolling_is_left_alone():
    nodes = "\n".join(f"v{n + 1} = Neg(v{n})" for n in range(500))
    tab = Tab(ox.record(parse(f"long (float v0) => (float v500) {{ {nodes} }}")), "Values")
    jumps = tab.table["jump"]["count"]
    tab.send("value", "v7")
    assert tab.selected("value") == "v7"
    assert tab.table["jump"] == {"row": 493, "count": jumps + 1}
    tab.send("scroll_rows", 200)
    tab.click("value", "v300")
    assert (tab.selected("value"), tab.table["jump"]["count"]) == ("v300", jumps + 1)


def test_no_tab_passes_on_control_characters():
    debugger = ox.debug(hostile(), [floats(4)], expected={HOSTILE: floats(0)})
    debugger.break_at(op="Neg")
    debugger.resume()
    tab = Tab(debugger, "Findings")
    for title, _ in tab.screen["tables"]["tabs"]:
        tab.send("open_tab", title)
        texts = [text for column in tab.titles for text in tab.column(column)]
        assert texts
        assert all(text.isprintable() for text in [*texts, tab.table["note"]])


@pytest.mark.parametrize(
    ("action", "target", "message"),
    [
        ("sort_rows", "colour", "no column 'colour'"),
        ("choose_row", 99, "no longer in the table"),
        ("open_tab", "Findings", "no tab 'Findings'"),
        ("group_profile", "colour", "not 'colour'"),
        ("watch", "nowhere", "no value 'nowhere'"),
    ],
)
def test_a_command_that_cannot_be_followed_says_why(action, target, message):
    tab = Tab(ox.record(chain(), [floats(4)]), "Values")
    tab.presenter.handle(action, target)
    assert message in tab.screen["controls"]["message"]
