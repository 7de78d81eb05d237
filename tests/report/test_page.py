"""What a report's file holds. tests/browser/test_report.py opens it."""

import base64
import json
import re
import zlib

import numpy as np
import pytest

import onnxscope as ox
from onnxscope import example
from onnxscope.report import contents, drawings, tabs, why
from tests.support.models import chain, floats, looping, normal, parse


class Report:
    def __init__(self, subject, path):
        ox.show(subject).save(path)
        self.html = path.read_text("utf-8")
        packed = base64.b64decode(re.search(r'id="archive">(.*?)<', self.html)[1])
        *self.pieces, self.contents = map(json.loads, zlib.decompress(packed).splitlines())

    def value(self, name, sheet=0):
        values = self.contents["sheets"][sheet]["values"]
        return next(self.pieces[piece] for known, _, piece in values if known == name)

    @property
    def answer(self):
        tables = (t["table"] for t in self.contents["tables"] if t["title"] == "Why")
        return next((table["extras"]["why"]["answer"] for table in tables), None)


@pytest.fixture
def report(tmp_path):
    return lambda subject: Report(subject, tmp_path / "report.html")


def test_only_the_culprits_neighbourhood_and_the_ends_are_shown_up_close(report):
    trace = ox.record(example.MODEL, example.INPUTS)
    saved = report(ox.compare(trace, example.EXPECTED))
    for name in ("/norm/Pow_output_0", "/norm/Sub_output_0"):
        actual, _, _ = saved.value(name)["closeUp"]["picture"]["detail"]["maps"]
        cells = np.frombuffer(base64.b64decode(actual["cells"]["$bytes"]), actual["type"])
        assert set(cells) <= set(trace[name].ravel().astype(cells.dtype))
    (reader,) = (s for s in trace.steps if "/norm/Pow_output_0" in s.inputs)
    producer = next(s for s in trace.steps if "/norm/Sub_output_0" in s.outputs)
    assert all(saved.value(name)["closeUp"] for name in (*reader.outputs, *producer.inputs))
    elsewhere = saved.value("/norm/Div_output_0")
    assert elsewhere["closeUp"] is None
    assert float(dict(elsewhere["facts"])["max"]) == pytest.approx(
        trace[elsewhere["name"]].max(), 1e-3
    )


def test_a_debugger_finds_its_culprit_and_stays_where_it_is(report):
    debugger = ox.debug(example.MODEL, example.INPUTS, expected=example.EXPECTED)
    debugger.step()
    node = debugger.node
    assert "/norm/Pow" in report(debugger).contents["controls"]["banner"]["title"]
    assert debugger.node is node


def test_a_debugger_with_nothing_to_compare_runs_no_further(report):
    debugger = ox.debug(chain(), [[4]])
    debugger.step()
    saved = report(debugger)
    assert len(debugger.trace.steps) == 1
    assert saved.value("a")["closeUp"]["table"]["cells"] == [["8"]]
    assert saved.value("b")["absent"] == "Not computed yet."


def test_a_body_shows_the_iteration_that_overflows(report):
    saved = report(ox.record(looping(), [[1, 3e37], 6]))
    assert saved.value("w", sheet=1)["label"] == "w in loop[3]"
    assert saved.value("kept", sheet=1)["closeUp"]["table"]["cells"] == [["16", "inf"]]


def test_what_exceeds_the_limits_is_left_out_but_never_the_culprit(report, monkeypatch):
    monkeypatch.setattr(drawings, "_MOST", 2)
    monkeypatch.setattr(contents, "_MOST_NODES", 3)
    monkeypatch.setattr(tabs, "MOST_ROWS", 4)
    comparison = ox.compare(ox.record(example.MODEL, example.INPUTS), example.EXPECTED)
    saved = report(comparison).contents
    assert len(saved["sheets"][0]["drawings"]) == 2
    assert len(saved["nodes"]) == 3
    assert comparison.culprits[0].node.id in [node["id"] for node in saved["nodes"]]
    findings = saved["tables"][0]
    assert [row["cells"][0] for row in findings["rows"]] == ["culprit", *["inherited"] * 3]
    assert "first 4 rows" in findings["table"]["note"]


def test_a_failure_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "report.html").write_text("earlier")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ox.InputError, match="No space left"):
        ox.show(chain()).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_minilm_with_many_culprits_is_under_5_mb(real_model, report):
    path, inputs = real_model("minilm")
    trace = ox.record(path, inputs)
    wrong = {name: value * 1.05 if "MatMul" in name else value for name, value in trace.items()}
    comparison = ox.compare(trace, wrong)
    saved = report(comparison)
    assert len(comparison.culprits) >= 12
    assert len(saved.html.encode()) < 5_000_000
    assert all(node["piece"] is not None for node in saved.contents["nodes"])
    worst = comparison.culprits[0]
    assert all(saved.value(name)["closeUp"] for name in (worst.value, *worst.node.inputs))


def test_the_chain_is_of_the_worst_output_or_else_of_a_culprit_or_a_nan(report):
    model = parse("g (float[2] x) => (z, y) { a = Neg(x)  y = Relu(a)  z = Sqrt(x) }")
    trace = ox.record(model, [[1, 4]])

    def answer(**theirs):
        return report(ox.compare(trace, {**trace, **theirs})).answer

    assert answer(y=floats(0, 9), z=floats(1, 2.1)).startswith("y[1] is 0 where 9")
    assert answer(a=floats(-5, -4)).startswith("a[0] is -1 where -5")
    assert answer(z=floats(1, 2.0000002)).startswith("z[1] is 2 where 2.0000002")
    assert answer(z=floats(1, 2, 3)) is answer() is report(trace).answer is None
    assert report(ox.record(model, [[1, -4]])).answer.startswith("z[1] is NaN. It is born at")
    assert report(trace.why("z", 0)).answer.startswith("z[0] is 1.")


def test_a_link_without_room_for_its_heat_map_still_has_its_numbers(report, monkeypatch):
    monkeypatch.setattr(why, "_FOR_HEAT_MAPS", -1)
    saved = report(ox.record(chain(), [np.abs(normal(500))]).why("y", 321))
    close_ups = [saved.pieces[place["own"][1]]["closeUp"] for _, place in saved.contents["links"]]
    assert {(*close_up["index"], close_up["picture"]) for close_up in close_ups} == {(321, None)}
