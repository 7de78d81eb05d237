import numpy as np
import pytest

import onnxscope as ox
from onnxscope.values import BFLOAT16
from onnxscope.view.panels import values
from onnxscope.view.panels.summary import summary
from tests.support.models import chain, floats, looping, single
from tests.view.panels.support import Tab


def watched(tab):
    return {watch["name"]: watch["summary"] for watch in tab.table["extras"]["watches"]}


def test_the_values_are_those_at_the_cursor_newest_first():
    debugger = ox.debug(looping(), [[1, -2], 3])
    debugger.goto(5)
    tab = Tab(debugger, "Values")
    rows = {row["cells"][0]: row["cells"][1:] for row in tab.table["rows"]}
    assert list(rows) == ["w", "v", "go", "i", "start", "trips", "x", "two"]
    assert rows["w"] == ["Mul", "f32[2]", "[4, 8]", "8 B"]
    assert [rows[name][0] for name in ("v", "start", "two")] == ["input", "outer graph", "weight"]
    debugger.restart()
    assert tab.column("value") == ["trips", "x", "two"]


def test_choosing_a_value_selects_the_node_that_made_it():
    tab = Tab(ox.record(chain(), [floats(4)]), "Values")
    tab.click("value", "c")
    assert (tab.inspected, tab.boxes("selected")) == (("tail/root", "c"), ["tail/root"])


def test_a_model_that_is_only_shown_lists_its_weights_alone():
    tab = Tab(chain(), "Values")
    assert tab.screen["tables"]["tabs"] == [["Values", 0]]
    assert (tab.column("value"), tab.column("content")) == (["two", "one"], ["2", "1"])
    assert Tab(single("Neg", [1.0])[0], "Values").table["empty"] == "This graph has no weights."


def test_a_watch_follows_the_cursor_and_reads_each_value_once(monkeypatch):
    read = []
    monkeypatch.setattr(values, "summary", lambda value: read.append(value) or summary(value))
    debugger = ox.debug(looping(), [[1, -2], 3])
    tab = Tab(debugger, "Values")
    tab.press("value", "x")
    tab.send("watch", "w")
    assert watched(tab) == {"x": "[1, -2]", "w": None}
    debugger.goto(3)
    assert watched(tab)["w"] == "[2, 4]"
    debugger.goto(5)
    tab.send("body", None)
    assert watched(tab)["w"] == "[4, 8]"
    assert len(read) == 3
    tab.press("value", "x")
    assert list(debugger.watches) == ["w"]


def test_a_watched_value_is_summarised_where_it_lies(device):
    model, feeds = single("Sqrt", [np.arange(-3, 17, dtype=np.float32)])
    tab = Tab(ox.record(model, feeds, device=device), "Values")
    tab.send("watch", "y0")
    assert watched(tab) == {"y0": "0 … 4, 3 NaN"}


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.array(np.nan), "NaN"),
        (np.array([[1, 2], [3, 4]]), "[[1, 2], [3, 4]]"),
        (np.zeros((0, 3)), "empty"),
        (np.full(9, np.nan), "9 NaN"),
        (np.arange(9) > 3, "0 … 1"),
        (np.array([-np.inf, *range(9)], np.float16), "0 … 8, 1 inf"),
        (np.arange(9).astype(BFLOAT16), "0 … 8"),
        (np.arange(3000).reshape(100, -1).T, "0 … 2999"),
        (np.ones(2**25, np.int8), "1 … 1 (in a sample)"),
        (np.array(["a\x1b"] * 9, object), r"['a\x1b', 'a\x1b', …]"),
        ([floats(1), floats(2, 3)], "last: [2, 3]"),
        ([], "empty"),
        (None, "empty"),
        ({"cat": 0.5}, "{'cat': 0.5}"),
    ],
)
def test_any_value_has_a_summary(value, text):
    assert summary(value) == text
