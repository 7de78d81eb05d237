import sys

import numpy as np
import pytest

import onnxscope as ox
from benchmarks.miscompilations import WrongFusion
from tests.support.models import chain, floats, looping, normal, parse, single
from tests.view.inspector.support import cells, copy, inspecting, passing, value_of
from tests.view.support import Viewer


def test_a_comparison_opens_on_its_culprit_with_the_sides_as_given():
    viewer = Viewer(ox.compare({"b": [16.0], "y": [-4.0]}, ox.record(chain(), [[4]])))
    assert viewer.inspected == ("head/shift", "b")
    focus = dict(viewer.screen["inspector"]["value"]["closeUp"]["table"]["focus"])
    assert focus == {"actual": "16", "expected": "9", "difference": "7"}


def test_a_wrong_fusion_shows_what_the_optimised_run_gave(register):
    register("npu", WrongFusion(["b"], 2.0))
    sides = [ox.record(chain(), [[4]], device=device) for device in ("npu", "cpu")]
    for order, numbers in ((1, ("6", "3")), (-1, ("3", "6"))):
        viewer = Viewer(ox.compare(*sides[::order]))
        focus = dict(value_of(viewer)["closeUp"]["table"]["focus"])
        assert (viewer.inspected[1], focus["actual"], focus["expected"]) == ("c", *numbers)


def test_the_difference_is_actual_minus_expected_whichever_side_has_the_model():
    trace, dump = ox.record(chain(), [[4] * 9]), {"b": [16.0] * 9}
    for sides, difference in (((trace, dump), -7), ((dump, trace), 7)):
        layer = value_of(Viewer(ox.compare(*sides)))["closeUp"]["picture"]["whole"]
        assert [m["title"] for m in layer["maps"]] == ["actual", "expected", "difference"]
        assert cells(layer, "difference").ravel().tolist() == [difference] * 9


def test_an_expected_value_of_another_shape_is_not_drawn_beside_ours():
    viewer = Viewer(ox.compare(ox.record(chain(), [[4] * 5]), {"b": [16.0] * 7}))
    assert viewer.screen["inspector"]["value"]["closeUp"]["table"]["focus"] == [["value", "9"]]


def test_a_value_on_a_gpu_is_summarised_there(cuda):
    import cupy

    x = normal(900, 1000)
    device = f"cuda:{cupy.cuda.runtime.getDeviceCount() - 1}"
    trace = ox.record(single("Neg", [x])[0], [x], device=device)
    emulator = sys.modules.get("tests.support.cupy_on_cpu")
    if emulator:
        emulator.counters.reset()
    value = Viewer(trace).screen["inspector"]["value"]
    assert dict(value["facts"])["max"] == f"{-x.min():.4g}"
    assert value["closeUp"]["picture"]
    if emulator:
        assert 0 < emulator.counters.bytes_to_host < x.nbytes / 10


def test_the_viewpoint_stays_while_the_shape_does():
    debugger = ox.debug(chain(), [np.arange(1000, dtype=np.float32)])
    viewer = Viewer(debugger)
    viewer.send("focus", [700])
    viewer.send("magnify", [[0, 1], [690, 710]])
    debugger.step()
    close_up = value_of(viewer)["closeUp"]
    assert close_up["table"]["focus"] == [["value", "1400"]]
    assert cells(close_up["picture"]["detail"]).ravel().tolist() == list(range(1380, 1420, 2))


def test_a_sample_gives_way_to_all_elements_on_request():
    x = np.ones((1100, 1000), np.float32)
    x[777, 123] = np.nan
    _, viewer = inspecting(x)
    viewer.send("read_all", "a value that was open before")
    assert value_of(viewer)["sampled"]
    viewer.send("read_all", "x")
    viewer.send("focus", value_of(viewer)["places"]["NaN"])
    value = value_of(viewer)
    assert (value["sampled"], value["closeUp"]["table"]["focus"]) == (False, [["value", "NaN"]])
    assert np.isnan(cells(value["closeUp"]["picture"]["whole"])).sum() == 1


def test_any_item_of_a_sequence_opens():
    _, viewer = inspecting([np.full(n, n) for n in range(100)])
    viewer.send("list_items", 95)
    rows = value_of(viewer)["items"]["rows"]
    assert [row["text"] for row in rows] == [f"i64[{n}]" for n in range(95, 100)]
    viewer.send("open_item", [97, 5])
    value = value_of(viewer)
    assert (value["label"], value["type"], dict(value["facts"])["max"]) == (
        "x[97]",
        "i64[97]",
        "97",
    )
    viewer.send("open_item", [])
    assert "97" in [row["key"] for row in value_of(viewer)["items"]["rows"]]


def test_a_map_in_a_sequence_lists_its_entries():
    model = single(
        "ZipMap",
        [floats(0.25, 0.75)[None]],
        domain="ai.onnx.ml",
        opset=1,
        classlabels_strings=["a", "b"],
    )
    viewer = Viewer(ox.record(*model))
    viewer.send("open_item", [0])
    rows = value_of(viewer)["items"]["rows"]
    assert [(row["key"], row["text"]) for row in rows] == [("'a'", "0.25"), ("'b'", "0.75")]


@pytest.mark.parametrize(
    ("node", "why"),
    [
        ("y = Optional<type = float[2]>()", "It is an optional that holds nothing."),
        ("y = SequenceEmpty()", "It has no items."),
        ("y = NonZero(x)", "It has no elements."),
    ],
)
def test_an_empty_value_says_so(node, why):
    trace = ox.record(parse(f"g (float[1] x) => (y) {{ {node} }}"), [[0]])
    assert value_of(Viewer(trace))["absent"] == why


def test_setting_an_element_starts_a_new_run(device):
    debugger = ox.debug(chain(), [[4, 12, 24]], device=device)
    debugger.resume()
    before = debugger.trace
    debugger.goto(2)
    viewer = Viewer(debugger)
    viewer.send("value", "b")
    viewer.send("focus", [1])
    viewer.send("set_element", ["b", "100"])
    assert viewer.inspected == ("tail/root", "b")
    assert value_of(viewer)["closeUp"]["table"]["focus"] == [["value", "100"]]
    debugger.resume()
    assert (debugger.trace["y"].tolist(), before["y"].tolist()) == ([-3, -10, -7], [-3, -5, -7])


def test_filling_keeps_the_value_on_screen_though_no_node_reads_it_next():
    debugger = ox.debug(looping(), [[1, 3], 2])
    debugger.goto(3)
    viewer = Viewer(debugger)
    viewer.send("body", None)
    viewer.send("value", "x")
    viewer.send("fill", ["x", "-inf"])
    assert debugger.values["x"].tolist() == [-np.inf] * 2
    assert value_of(viewer)["closeUp"]["table"]["cells"] == [["-inf", "-inf"]]


def test_an_item_of_a_sequence_and_a_string_can_be_set():
    debugger, viewer = inspecting([np.array(["a", "b"], object), np.array(["c", "d"], object)])
    viewer.send("open_item", [1])
    viewer.send("set_element", ["x", "new"])
    assert [item.tolist() for item in debugger.values["x"]] == [["a", "b"], ["new", "d"]]


def test_a_bad_number_changes_nothing_and_says_why():
    debugger, viewer = inspecting(np.zeros(3, np.uint8))
    before = debugger.trace
    viewer.presenter.handle("fill", ["x", "300"])
    assert viewer.screen["controls"]["message"] == "300 does not fit in u8, which holds 0 to 255."
    assert debugger.trace is before


def test_a_tensor_opens_at_its_first_nan():
    x = np.ones((3, 4, 5), np.float32)
    x[0, 0, 1], x[2, 1, 3] = np.inf, np.nan
    assert value_of(Viewer(ox.debug(passing("x"), {"x": x})))["closeUp"]["index"] == [2, 1, 3]


def test_an_index_changes_one_axis_and_is_refused_beyond_its_end():
    _, viewer = inspecting(np.zeros((4, 5, 6)))
    viewer.send("focus", [1, None, None])
    viewer.send("focus", [None, None, 5])
    viewer.presenter.handle("focus", [2, 5, None])
    assert viewer.screen["controls"]["message"] == "Axis 1 goes from 0 to 4, so it has no index 5."
    assert value_of(viewer)["closeUp"]["index"] == [1, 0, 5]


def test_a_list_of_another_length_mends_a_failure():
    model = parse("g (float[2] a, float[3] b) => (y) { n = Neg(a)  y = Add(n, b) }")
    debugger = ox.debug(model, [[1, 2], [10, 20, 30]])
    debugger.resume()
    viewer = Viewer(debugger)
    viewer.send("value", "b")
    viewer.send("focus", [2])
    viewer.send("set_element", ["b", "[10, 20]"])
    assert value_of(viewer)["closeUp"]["table"]["cells"] == [["10", "20"]]
    debugger.resume()
    assert debugger.trace["y"].tolist() == [9, 18]


def test_a_value_that_a_function_cannot_see_is_not_editable():
    model = parse(
        """g (float[1] x) => (float[1] y) { a = Neg(x)  y = local.F(a) }
        <domain: "local", opset_import: ["": 20]> F (x) => (b) { b = Abs(x) }""",
        domains=', "local": 1',
    )
    debugger = ox.debug(model, [[5]])
    debugger.goto(2)
    viewer = Viewer(debugger)
    assert eval(copy(viewer, "x"), {}) == -5
    viewer.send("body", None)
    assert eval(copy(viewer, "x"), {}) == 5
    assert not value_of(viewer)["editable"]
