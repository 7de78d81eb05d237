import math
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

import onnxscope as ox
from onnxscope.sweeping.samples import Samples
from onnxscope.sweeping.worker import Summary, Worker
from onnxscope.view.panels.table import WINDOW
from onnxscope.view.wire import to_json
from tests.support.models import chain, failing, floats, looping
from tests.sweeping.support import samples, skewed_root
from tests.view.panels.support import Tab
from tests.view.support import Viewer

SKEWED = {"new_ops": {"Sqrt": skewed_root}}


def caption(tab):
    return tab.screen["controls"]["notes"][0]


def tabs(tab):
    return dict(tab.screen["tables"]["tabs"])


def refusal(tab, number):
    tab.send("choose_row", number)
    return "{title} {detail}".format(**tab.screen["controls"]["banner"])


def test_it_opens_at_the_culprit_of_the_worst_sample():
    tab = Tab(ox.sweep(chain(), samples(), candidate="float16"), "Samples")
    assert [*tabs(tab).items()][:3] == [("Samples", 1), ("Nodes", 1), ("Findings", 1)]
    assert tab.table["rows"][0]["cells"] == ["not ok", "7", "∞", "head/double"]
    assert (tab.selected("sample"), tab.inspected) == ("7", ("head/double", "a"))
    assert caption(tab) == (
        "Sample 7 of the sweep of chain: float16 against cpu. "
        "12 samples: 11 ok, 1 not ok, 0 failed."
    )


def test_another_sample_keeps_the_breakpoints_the_colours_and_the_table():
    tab = Tab(ox.sweep(chain(), samples(), candidate="float16"), "Samples")
    tab.send("add_breakpoint", "Sqrt")
    tab.send("colour", "total error")
    tab.send("sort_rows", "sample")
    for name, culprits in ("3", 0), ("7", 1), ("2", 0):
        tab.click("sample", name)
        assert (tab.selected("sample"), tabs(tab)["Findings"]) == (name, culprits)
        assert caption(tab).startswith(f"Sample {name} ")
    assert tab.column("sample") == [str(index) for index in range(12)]
    assert tab.screen["graph"]["tools"]["colouring"] == "total error"
    tab.send("move", "restart")
    tab.send("move", "resume")
    assert tab.screen["controls"]["position"]["status"].startswith("Breakpoint: before tail/root")


def test_histograms_share_a_log_axis():
    # Sqrt's error is i/(1000 + i): nine times below 1e-2, and once between 0.1 and 1.
    inputs = [[[i]] for i in (*[1.5] * 9, 900, 0)]
    tab = Tab(ox.sweep(chain(), inputs, candidate=SKEWED), "Nodes")
    column = tab.titles.index("local error")
    assert tab.table["columns"][column]["ends"] == ("1e-4", "1")
    root = tab.row("node", "tail/root")["cells"][column]
    exact, *inner, beyond = root["bars"]
    places = [math.floor(10 * (math.log10(i / (1000 + i)) + 4)) for i in (1.5, 900)]
    assert {n: height for n, height in enumerate(inner) if height} == {
        places[0]: 100,
        places[1]: 34,
    }
    assert (exact, beyond, len(inner), root["decades"]) == (34, 0, 40, 4)
    assert root["words"].endswith("max 0.47; exact in 1 of 11")
    assert tab.row("node", "head/shift")["cells"][column]["bars"] == [100, *[0] * 41]
    assert to_json(tab.screen)


def test_an_overflow_lies_beyond_the_axis():
    tab = Tab(ox.sweep(chain(), samples(), candidate="float16"), "Nodes")
    cells = dict(zip(tab.titles, tab.table["rows"][0]["cells"], strict=True))
    assert (cells["node"], cells["blamed"], cells["local max"]) == ("head/double", "1", "∞")
    assert cells["local error"]["bars"][-1] > 0


def test_a_node_opens_its_own_worst_sample():
    options = {"new_ops": {"Sqrt": skewed_root, "Neg": lambda x: -x * (1.01 if x[0] < 2 else 1)}}
    tab = Tab(ox.sweep(chain(), [[[0]], [[100]], [[4]]], candidate=options), "Nodes")
    assert caption(tab).startswith("Sample 1 ")
    assert tab.row("node", "tail/negate")["cells"][-1] == "0"
    tab.click("node", "tail/negate")
    assert caption(tab).startswith("Sample 0 ")
    assert (tab.selected("node"), tab.inspected) == ("tail/negate", ("tail/negate", "y"))


def test_a_node_in_a_loop_opens_in_its_worst_iteration():
    options = {"new_ops": {"Mul": lambda a, b: a * b * (1.5 if a[0] == 4 else 1)}}
    tab = Tab(ox.sweep(looping(), [[[1, 1], 5]], candidate=options), "Nodes")
    tab.click("node", "double")
    assert tab.screen["graph"]["crumbs"][-1]["label"] == "loop: iteration 2"
    assert tab.inspected == ("double", "w")


def test_the_candidate_can_be_another_runtime():
    tab = Tab(ox.sweep(chain(), [[[1]], [[2]]], candidate="ort"), "Nodes")
    tab.click("node", "tail/root")
    assert tab.inspected == ("tail/root", "c")
    assert tab.screen["controls"]["banner"]["tone"] == "good"


def test_an_edit_is_gone_when_the_sample_is_opened_again():
    tab = Tab(ox.sweep(chain(), samples(), candidate="float16"), "Samples")
    tab.send("move", "restart")
    tab.send("value", "x")
    tab.send("fill", ["x", "1"])
    assert tab.screen["controls"]["edit"]
    tab.click("sample", "7")
    assert (tab.screen["controls"]["edit"], tabs(tab)["Findings"]) == (None, 1)


def test_it_says_which_inputs_of_a_stream_were_not_kept():
    tab = Tab(ox.sweep(chain(), ([[i]] for i in range(1, 21)), candidate=SKEWED), "Samples")
    assert tab.column("inputs") == [""] * 16 + ["not kept"] * 4
    assert "Sample 0 came from an iterator" in refusal(tab, 19)
    assert tab.selected("sample") == "0"
    tab.send("open_tab", "Nodes")
    exact = tab.row("node", "head/shift")
    assert exact["cells"][-1] == "0, not kept"
    assert "Sample 0 came from an iterator" in refusal(tab, exact["number"])
    assert tab.inspected[0] == "head/shift"


def test_a_failure_shows_its_message_and_opens_at_its_node():
    inputs = [{"x": floats(1, 2, 3, 4)}, {"x": floats(1, 2, 3)}, {"z": floats(1)}]
    tab = Tab(ox.sweep(failing(), inputs, candidate="float16"), "Failures")
    assert (tab.column("sample"), tab.selected("sample")) == (["1", "2"], None)
    assert tab.column("message")[0].startswith(
        "The candidate fails. Node block/bad (Reshape) failed"
    )
    assert "'z'" in refusal(tab, 1)
    tab.click("sample", "1")
    assert tab.screen["controls"]["position"]["status"].startswith("Failed at block/bad")
    tab.send("open_tab", "Samples")
    tab.click("sample", "0")
    assert not tab.screen["graph"]["tools"]["highlighted"]


def test_a_sample_that_cannot_be_read_shows_its_error_and_nothing_of_another_sample():
    tab = Tab(ox.sweep(chain(), [[[1]], {"z": floats(1)}], candidate="ort"), "Failures")
    tab.send("add_breakpoint", "Sqrt")
    assert tab.screen["controls"]["banner"]["tone"] == "good"
    tab.click("sample", "1")
    controls = tab.screen["controls"]
    assert (controls["banner"]["tone"], controls["notes"], controls["position"]) == (
        "bad",
        [],
        None,
    )
    assert controls["banner"]["title"] == "Sample 1 cannot be opened."
    assert controls["banner"]["detail"].count("'z'") == 1
    assert (tab.selected("sample"), tab.boxes("match"), "Findings" in tabs(tab)) == ("1", [], False)
    assert tab.screen["inspector"]["value"]["closeUp"] is None

    tab.send("open_tab", "Samples")
    tab.click("sample", "0")
    assert (tab.screen["controls"]["banner"]["tone"], tabs(tab)["Breakpoints"]) == ("good", 1)


def test_every_sample_fails_in_a_node():
    tab = Tab(ox.sweep(failing(), [[[1, 2, 3]]] * 2, candidate="float16"), "Nodes")
    assert [*tabs(tab).items()][:2] == [("Failures", 2), ("Nodes", 1)]
    tab.click("worst sample", "0")
    assert tab.inspected[0] == "block/bad"


class Losing(ThreadPoolExecutor):
    def submit(self, *_):
        future = Future()
        future.set_exception(RuntimeError("The worker died"))
        return future


def test_a_sample_that_killed_its_worker_runs_only_on_a_click():
    result = ox.sweep(chain(), samples(2), candidate="float16", executor=Losing())
    tab = Tab(result, "Failures")
    assert ([*tabs(tab)], tab.screen["controls"]["position"]) == (["Failures", "Values"], None)
    assert "The worker died" in tab.column("message")[0]
    tab.click("sample", "1")
    assert (tab.selected("sample"), tab.screen["controls"]["position"]["done"]) == ("1", True)


def test_the_tables_show_even_if_the_worst_sample_is_gone(tmp_path):
    np.savez(tmp_path / "only.npz", x=floats(1))
    result = ox.sweep(chain(), tmp_path, candidate="float16")
    (tmp_path / "only.npz").unlink()
    screen = Viewer(result).screen
    assert "only.npz" in screen["controls"]["banner"]["title"]
    assert screen["tables"]["table"]["rows"][0]["cells"][1] == "only.npz"


def test_of_100_000_samples_only_a_window_is_sent(monkeypatch):
    monkeypatch.setattr(Worker, "summary", lambda _, inputs: Summary(ok=True, error=inputs[0]))
    result = ox.sweep(chain(), [[i] for i in range(100_000)], candidate="float16")
    monkeypatch.setattr(Samples, "inputs", lambda _, index: [[index]])
    tab = Tab(result, "Samples")
    assert (tab.table["total"], len(tab.table["rows"])) == (100_000, WINDOW)
    tab.send("scroll_rows", 50_000)
    tab.click("sample", "50001")
    assert caption(tab).startswith("Sample 50001 ")
