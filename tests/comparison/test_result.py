import json
import re
import sys

import numpy as np
import pytest

import onnxscope as ox
from tests.support.models import chain, failing, floats, parse

RIGHT = {"a": floats(8), "b": floats(9), "c": floats(3), "y": floats(-3)}
WRONG = RIGHT | {"b": floats(16), "c": floats(4), "y": floats(-4)}


@pytest.fixture
def trace():
    return ox.record(chain(), [[4]])


def test_agreement(trace):
    comparison = ox.compare(trace, RIGHT)
    assert (comparison.ok, comparison.outputs_match, comparison.culprits) == (True, True, [])
    ox.assert_close(trace, RIGHT)


def test_the_report_leads_with_the_answer(trace):
    comparison = ox.compare(trace, WRONG)
    assert (comparison.ok, comparison.outputs_match) == (False, False)
    assert str(comparison).startswith("Culprit: head/shift (Add)\n")
    assert "it gives 9 where 16 is expected" in " ".join(str(comparison).split())
    with pytest.raises(AssertionError, match="Culprit: head/shift"):
        ox.assert_close(trace, WRONG)


def test_the_report_says_what_was_not_compared(trace):
    text = str(ox.compare(trace, {"a": [8], "stranger": [1]}))
    assert "Compared 1 of 4 computed values" in text
    assert "Outputs that only one side holds: 'y'" in text
    assert "not compared: 'stranger'" in text


def test_a_dataframe_has_a_row_for_each_finding(trace):
    frame = ox.compare(trace, WRONG).to_dataframe()
    assert frame.loc[frame.verdict == "culprit", "node"].tolist() == ["head/shift"]
    assert frame.max_abs_error.tolist() == [0, 7, 1, 1]


def test_a_failed_run_on_either_side_is_not_ok():
    with pytest.warns(RuntimeWarning):
        failed = ox.record(failing(), [[1, 2, 3]])
    for sides in ((failed, {"a": floats(1, 2, 3)}), ({"a": floats(1, 2, 3)}, failed)):
        comparison = ox.compare(*sides)
        assert [finding.verdict for finding in comparison.findings] == ["match"]
        assert not comparison.ok
        assert "block/bad" in str(comparison)
    assert "The expected run has not" in str(ox.compare(ox.record(failing(), [[1] * 4]), failed))


@pytest.mark.parametrize(
    ("expected", "options", "cause"),
    [
        ({"other": floats(1)}, {}, "Nothing lines up.*computes 'a'.*other side has 'other'"),
        ({}, {}, "Nothing lines up"),
        ({"x": floats(4)}, {}, "Nothing lines up"),
        ({"y": None}, {}, "Nothing lines up"),
        ([floats(1)], {}, "not list"),
        ({"y": [[1], [1, 2]]}, {}, "'y' to compare is not a rectangular array"),
        ({"y": object()}, {}, "'y' to compare must be an array, not object"),
        ({"y": floats(1).view("V2")}, {}, "'y' to compare holds raw bytes"),
        (RIGHT, {"rtol": -1}, "rtol must be"),
        (RIGHT, {"atol": "small"}, "atol must be"),
    ],
)
def test_bad_input(trace, expected, options, cause):
    with pytest.raises(ox.InputError, match=cause):
        ox.compare(trace, expected, **options)


def test_json_is_strict_and_whole(trace):
    comparison = ox.compare(trace, {"a": floats(8), "c": floats(np.inf)})
    data = json.loads(comparison.to_json(), parse_constant=pytest.fail)
    assert (data["ok"], data["report"]) == (False, str(comparison))
    assert [(row["value"], row["total_error"]) for row in data["findings"]] == [
        ("a", 0),
        ("b", None),
        ("c", "inf"),
        ("y", None),
    ]
    assert [row["node"] for row in data["culprits"]] == ["tail/root"]


def test_another_dtype_and_a_batch_of_one_are_reported_and_still_compared(trace):
    right = {name: value.astype(np.float64)[None] for name, value in RIGHT.items()}
    comparison = ox.compare(trace, right)
    assert comparison.ok
    assert "dtypes differ in 4 values" in str(comparison)
    assert "batch dimension of 1 in 'a'" in str(comparison)
    assert [f.value for f in ox.compare(trace, right | {"c": np.ones((1, 1))}).culprits] == ["c"]


def test_names_map_theirs_to_ours(trace):
    (culprit,) = ox.compare(trace, {"out": floats(-4)}, names={"out": "y"}).culprits
    assert (culprit.value, culprit.other_name, culprit.matched_by) == ("y", "out", "names")
    with pytest.raises(AssertionError, match="tail/negate"):
        ox.assert_close(trace, {"out": floats(-4)}, names={"out": "y"})


def test_two_models_must_have_each_others_outputs(trace):
    more = chain()
    more.graph.node.add(op_type="Exp", input=["y"], output=["extra"])
    more.graph.output.add(name="extra")
    for sides in ((trace, ox.record(more, [[4]])), (ox.record(more, [[4]]), trace)):
        assert not ox.compare(*sides).ok
        assert "only one side holds: 'extra'" in str(ox.compare(*sides))


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([floats(1, 2), floats(4)], "it gives 3 where 4 is expected"),
        ([floats(1, 2)], "sequence of 2 items where sequence of 1 item"),
        ([floats(1), floats(2, 3)], "differ from the expected ones in their shapes"),
        (floats(1, 2, 3), r"sequence of 2 items where f32\[3\]"),
    ],
)
def test_sequences_are_compared(items, cause):
    model = parse("g (float[3] x) => (y) <int64 n = {2}> { y = SplitToSequence(x, n) }")
    trace = ox.record(model, [[1, 2, 3]])
    assert ox.compare(trace, {"y": [floats(1, 2), floats(3)]}).ok
    (culprit,) = ox.compare(trace, {"y": items}).culprits
    assert re.search(cause, culprit.explanation)


def test_maps_are_compared():
    node = 'y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(x)'
    trace = ox.record(parse(f"g (float[1, 2] x) => (y) {{ {node} }}"), [[[0.1, 0.9]]])
    assert ox.compare(trace, {"y": [{"b": 0.9, "a": 0.1}]}).ok
    assert not ox.compare(trace, {"y": [{"a": 0.9, "b": 0.1}]}).ok
    assert not ox.compare(trace, {"y": [{"a": 0.1, "c": 0.9}]}).ok


def test_many_culprits_are_ranked_in_a_short_report():
    steps = " ".join(f"[n{i}] v{i + 1} = Neg(v{i})" for i in range(40))
    trace = ox.record(parse(f"g (float[1] v0) => (v40) {{ {steps} }}"), [[1]])
    lines = str(ox.compare(trace, {f"v{i}": floats(i) for i in range(1, 41)})).splitlines()
    assert lines[0] == "40 culprits, worst first:"
    assert len(lines) <= 20


def test_progress_shows_on_a_terminal_only_and_is_wiped(trace, monkeypatch, capsys):
    monkeypatch.setattr("onnxscope.progress._PATIENCE", 0)
    ox.compare(trace, RIGHT)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    ox.compare(trace, RIGHT)
    assert re.fullmatch(r"\rComparing \[#{6} {18}\] step 1 of 4.*\r +\r", capsys.readouterr().err)
    monkeypatch.setenv("ONNXSCOPE_PROGRESS", "0")
    ox.compare(trace, RIGHT)
    assert capsys.readouterr().err == ""


def test_a_tuple_of_one_tensor_is_that_tensor(trace):
    comparison = ox.compare(trace, {"y": (floats(-3),)})
    assert comparison.ok
    assert "batch" not in str(comparison)


def test_assert_close_warns_where_passing_proves_nothing(trace):
    with pytest.warns(RuntimeWarning, match="both sides are the same run"):
        ox.assert_close(trace, trace)
    with pytest.warns(RuntimeWarning, match="both sides give NaN in 'y'"):
        ox.assert_close(ox.record(chain(), [[-4]]), {"y": floats(np.nan)})
