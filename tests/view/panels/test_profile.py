from dataclasses import replace

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.recorded import journal_of
from tests.support.models import chain, looping, parse
from tests.view.panels.support import Tab


def timed(trace, **by_operator):
    """Give each step the fields that its operator has here, and else no time."""
    steps = journal_of(trace).steps
    steps[:] = [replace(s, **{"seconds": 0, **by_operator.get(s.node.op_type, {})}) for s in steps]
    return Tab(trace, "Profile")


def figures(tab, name, figure):
    return dict(zip(tab.column(name), tab.column(figure), strict=True))


def test_time_and_memory_add_up_by_node_operator_and_scope():
    trace = ox.record(chain(), [np.ones(500, np.float32)])
    tab = timed(trace, Mul={"seconds": 0.001}, Add={"seconds": 0.004}, Sqrt={"seconds": 0.003})
    assert tab.column("node") == ["head/shift", "tail/root", "head/double", "tail/negate"]
    assert [row["cells"][2] for row in tab.table["rows"][1::2]] == [
        ["3 ms", 0.75, "37.5%"],
        ["–", 0, ""],
    ]
    assert tab.table["note"] == "4 steps took 8 ms on cpu."
    tab.send("group_profile", "operator")
    assert tab.column("operator") == ["Add", "Sqrt", "Mul", "Neg"]
    tab.send("group_profile", "scope")
    assert figures(tab, "scope", "time") == {"head": "5 ms", "tail": "3 ms"}
    assert figures(tab, "scope", "memory") == {"head": "4 kB", "tail": "4 kB"}
    tab.click("scope", "head")
    assert tab.inspected == ("head/shift", "b")
    tab.send("value", "c")
    assert tab.selected("scope") == "tail"


def test_a_loop_does_not_count_its_body_again():
    tab = timed(ox.record(looping(), [[1, 2], 10]), Mul={"seconds": 0.001}, Loop={"seconds": 60})
    assert tab.table["note"] == "23 steps took 10 ms on cpu."
    assert figures(tab, "node", "time")["loop"] == "–"
    # Its final value is the last iteration's. Only the stacked history is new.
    assert figures(tab, "node", "memory")["loop"] == "80 B"
    tab.send("group_profile", "scope")
    assert figures(tab, "scope", "steps") == {"loop": "20", "(no scope)": "3"}


def test_device_compiling_and_note_show_only_where_they_say_something():
    trace = ox.record(chain(), [np.ones(1, np.float32)])
    assert timed(trace).titles == ["node", "operator", "time", "memory"]
    tab = timed(
        trace, Mul={"device": "cuda:0", "compile_seconds": 0.25}, Neg={"note": "No kernel."}
    )
    assert tab.row("node", "head/double")["cells"][4:] == ["250 ms", "cuda:0", ""]
    assert tab.row("node", "tail/negate")["cells"][4:] == ["–", "cpu", "No kernel."]


@pytest.mark.parametrize(("late", "peak"), [("b", "3 kB"), ("a", "4 kB")])
def test_a_value_is_alive_until_its_last_reader(late, peak):
    model = parse(f"""
        living (float[250] x) => (float[250] y) {{
            a = Neg(x)
            b = Neg(a)
            c = Neg(b)
            [wide] d = Add(b, c)
            y = Add(d, {late})
        }}""")
    found = Tab(ox.record(model), "Profile").table["extras"]["peak"]
    assert (found["size"], found["label"]) == (peak, "wide")


def test_the_profile_grows_with_a_live_run_and_frees_each_iteration():
    debugger = ox.debug(looping(), [[1, 2], 3])
    tab = Tab(debugger, "Profile")
    assert tab.table["empty"].startswith("No node has run yet")
    while not debugger.done:
        debugger.step()
    assert figures(tab, "node", "steps")["double"] == "3"
    # The Loop's operand and its two results, or those and the last node's: 8 + 8 + 24 bytes.
    assert tab.table["extras"]["peak"]["size"] == "40 B"
