"""Sides that differ in their types, or in the range of those."""

import json

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.trace.saved import read_saved
from tests.support.comparing import culprits, verdicts
from tests.support.models import chain, floats, normal, parse, single


def identity(value):
    return ox.record(*single("Identity", [value]))


def precisions(text, *inputs):
    return [ox.record(parse(text), list(inputs), precision=p) for p in ("float16", None)]


def test_integers_saved_as_floats_must_still_be_equal():
    trace = identity(np.array([30_000, 5, 2**40 + 1]))
    assert ox.compare(trace, {"y0": floats(30_000, 5, 2**40)}).ok
    assert culprits(trace, {"y0": floats(30_001, 5, 2**40)}) == ["y0"]


def test_complex_nan_is_compared_by_position():
    value = np.array([1j, np.nan], np.complex64)
    assert ox.compare(identity(value), {"y0": value.copy()}).ok
    assert not ox.compare(identity(value), {"y0": value[::-1]}).ok


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.complex64])
def test_strings_for_numbers_are_a_culprit_that_can_be_confirmed_and_exported(dtype, tmp_path):
    comparison = ox.compare(identity(np.ones(2, dtype)), {"y0": np.array(["a", "b"])})
    assert comparison.confirm()[0].finding.export(tmp_path).is_dir()


@pytest.mark.filterwarnings("error")
def test_exporting_operands_too_large_for_our_type_does_not_warn(tmp_path):
    dump = dict.fromkeys("cy", np.full(2, 1e300))
    ox.compare(ox.record(chain(), [floats(1, 2)]), dump).findings[-1].export(tmp_path)
    operand = read_saved(tmp_path, inputs=["c"], outputs=None)["c"]
    np.testing.assert_array_equal(operand, floats(np.inf, np.inf), strict=True)


def test_a_numpy_tolerance_reaches_json():
    comparison = ox.compare(identity(floats(1)), {"y0": floats(2)}, rtol=np.float32(0.125))
    assert json.loads(comparison.to_json())["findings"][0]["tolerance"] == 0.125


def test_an_underflow_is_blamed_once_and_confirmed():
    text = "g (float[8] x) => (float[1] y) { p = Mul(x, x) m = ReduceMean(p) y = Sqrt(m) }"
    half, full = precisions(text, normal(8) * 1e-5)
    assert culprits(half, full) == culprits(full, half) == ["p"]
    assert ox.compare(half, full).confirm()[0].error_removed > 0.9


def test_a_division_by_what_underflowed_says_so():
    text = "g (float[2] x) => (float[2] y) { p = Mul(x, x) y = Div(x, p) }"
    half, full = precisions(text, floats(1e-4, 1))
    for sides in ((half, full), (full, half)):
        assert "'p' has underflowed to zero" in ox.compare(*sides).culprits[0].explanation


def test_the_report_says_what_does_not_fit_float16():
    text = "g (float[2] x) => (float[2] y) <float w = {1e6}> { y = Div(x, w) }"
    report = str(ox.compare(*precisions(text, floats(1e5, 1))))
    assert "The input 'x' overflows float16." in report
    assert "'w' (no SQNR)" in report


def test_rounding_that_builds_up_in_a_loop_is_amplified_either_way_round():
    text = """g (float x, int64 n) => (float y) <float one = {1}> {
        y = Loop(n, , x) <body = b (int64 i, bool c, float v) => (bool c, float w) {
            w = Add(v, one)
        }>
    }"""
    half, full = precisions(text, np.float32(2000), np.int64(400))
    assert verdicts(half, full)["y"] == verdicts(full, half)["y"] == "amplified"


@pytest.mark.parametrize("value", [{"a": floats(1), "b": floats(1, 2)}, {1: 1.0, "b": 2.0}])
def test_a_dict_that_is_no_map_is_refused(value):
    with pytest.raises(ox.InputError, match="'y0' to compare is a dict"):
        ox.compare(identity(floats(1)), {"y0": value})
    assert ox.compare(identity(floats(1)), {"y0": floats(1), "unpaired": value}).ok


@pytest.mark.parametrize("value", [{"a": 1.0}, [floats(1), floats(1, 2)]])
def test_a_value_of_another_kind_can_be_exported(value, tmp_path):
    sides = identity(floats(1)), {"y0": value}
    for step, expected in ((1, value), (-1, floats(1))):
        folder = ox.compare(*sides[::step]).culprits[0].export(tmp_path / str(step))
        saved = read_saved(folder, inputs=["x0"], outputs=["y0"])
        assert repr(saved) == repr({"x0": floats(1), "y0": expected})
        # The faulty result does not fit the type that the model gives its output.
        assert not (folder / "actual_0.pb").exists()


@pytest.mark.filterwarnings("error")
def test_an_infinite_input_in_two_precisions_does_not_warn():
    assert ox.compare(*precisions("g (float[2] x) => (y) { y = Neg(x) }", floats(np.inf, 0.1))).ok
