import pytest

import onnxscope as ox
from tests.support.models import chain, failing, floats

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
