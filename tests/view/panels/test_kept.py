import json
import math
from xml.etree import ElementTree

import pytest

import onnxscope as ox
from onnxscope.repairing.report import Point
from onnxscope.repairing.result import outcome_of
from onnxscope.view.presenter import Presenter
from tests.support.models import chain, floats, looping
from tests.view.panels.support import Tab

LARGE = {"x": floats(40_000, 4)}  # In float16, it overflows in head/double.


def repaired(model=None, inputs=LARGE, **options):
    return ox.repair(model or chain(), inputs, candidate="float16", **options)


def marks(svg):
    """Return the figure on each kept box, by the box's tooltip."""
    boxes = (e for e in ElementTree.fromstring(svg) if "ox-kept" in e.get("class", "").split())
    return {e.find("{*}title").text: e.find("{*}g/{*}text").text for e in boxes}


def plot(result):
    drafts = Tab(result, "Kept").table["extras"]["drafts"]
    return json.loads(json.dumps(drafts, allow_nan=False))


def test_the_banner_has_the_headline_and_what_limits_it():
    for result, tone in (repaired(), "good"), (repaired(max_size=10), "bad"):
        banner = Tab(result, "Kept").screen["controls"]["banner"]
        assert banner["tone"] == tone
        assert " ".join(repr(result).split()).startswith("{title} {detail}".format(**banner))
        assert ("size limit" in banner["detail"]) is not result.ok


def test_a_row_selects_its_node_and_the_inspector_says_why():
    tab = Tab(result := repaired(keep_io_types=False), "Kept")
    assert tab.column("node") == result.kept == tab.boxes("kept")
    assert "tail/negate" not in result.kept
    assert tab.screen["graph"]["spotlight"] == "n0"
    tab.click("node", "head/double")
    assert tab.boxes("selected") == ["head/double"]
    reason = tab.selected("kept in float32")
    assert "overflow" in reason
    assert tab.screen["inspector"]["node"]["notes"] == [f"Kept in float32 {reason}."]
    assert ["ox-kept", "kept in float32"] in tab.screen["graph"]["tools"]["legend"]["swatches"]


def test_a_loop_counts_the_kept_nodes_of_its_body():
    tab = Tab(repaired(looping(), {"x": floats(1, 2), "trips": 20}), "Kept")
    inside = {"loop", "double", "keep"}.intersection(tab.column("node"))
    assert marks(tab.screen["graph"]["svg"])["loop"] == f"{len(inside)} kept"
    tab.click("node", "double")
    assert marks(tab.screen["graph"]["svg"])["double"] == "kept"


def test_the_still_picture_has_the_marks_and_names_stay_text():
    model = chain()
    model.graph.node[0].name = "<b>double</b>"
    assert marks(Presenter(repaired(model), print).picture())["<b>double</b>"] == "kept"


def test_nothing_kept_and_one_draft():
    tab = Tab(result := repaired(inputs={"x": floats(4, 12)}), "Kept")
    assert (tab.table["total"], tab.boxes("kept")) == (0, [])
    (point,) = plot(result)["points"]
    assert (point["error"], point["isResult"]) == ("zero", True)


@pytest.mark.parametrize(("limit", "place"), [(40e6, 0.25), (1e12, None), (math.inf, None)])
def test_the_plot_places_sizes_on_a_round_axis(limit, place):
    outcome = outcome_of(result := repaired(max_size=limit))
    outcome.original_size = 90_000_000
    outcome.points = [Point(30_000_000, 0.001, 4, True), Point(23_000_000, math.inf, 0, False)]
    drafts = plot(result)
    assert drafts["ticks"] == [[n / 4, f"{20 * n + 20} MB"] for n in range(5)]
    assert (drafts["original"], drafts["maxError"], drafts["maxSize"]) == (0.875, -2, place)
    assert [[*point.values()] for point in drafts["points"]] == [
        [0.0375, "inf", False, "23 MB, error ∞, 0 nodes kept"],
        [0.125, -3, True, "The result: 30 MB, error 1.0e-3, 4 nodes kept"],
    ]
