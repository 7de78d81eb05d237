import numpy as np
import pytest

import onnxscope as ox
from tests.support.models import floats, normal, parse


def test_an_output_that_is_a_weight_has_to_agree():
    text = "g (float[2] x) => (float[2] y, float[2] w) <float[2] w = {1, %d}> { y = Neg(x) }"
    ours, theirs = (ox.record(parse(text % w), [floats(1, 2)]) for w in (2, 3))
    for other in (theirs, theirs.outputs):
        comparison = ox.compare(ours, other)
        assert not comparison.ok
        assert "Outputs that differ: 'w'." in str(comparison)
    assert ox.compare(ours, ours.outputs).ok


@pytest.fixture(scope="module")
def trace():
    model = parse("g (float[64] x) => (float[64] y) { a = Sin(x) b = Exp(a) y = Neg(b) }")
    return ox.record(model, [normal(64)])


def test_an_output_too_far_off_to_be_paired_by_content_is_not_ok(trace):
    hooks = {"first": trace["a"], "last": normal(64, seed=1)}
    for sides in ((trace, hooks), (hooks, trace)):
        comparison = ox.compare(*sides)
        assert not comparison.ok
        assert not comparison.culprits
        assert "pass names={'last': 'y'}" in str(comparison)
    assert ox.compare(trace, hooks, names={"last": "y"}).culprits[0].value == "y"


@pytest.mark.parametrize("rest", [{}, {"other": normal(7)}])
def test_a_dump_without_an_output_is_not_ok(trace, rest):
    comparison = ox.compare(trace, {"first": trace["a"], "output": trace["a"], **rest})
    assert not comparison.ok
    assert "no output could be compared" in headline(comparison)


def headline(comparison):
    return str(comparison).splitlines()[0]


def test_wrong_labels_under_a_foreign_name_are_not_ok():
    model = parse("""g (float[4, 9] x) => (float[4, 9] p, int64[4] y) {
        p = Softmax(x) y = ArgMax<axis = 1, keepdims = 0>(x) }""")
    trace = ox.record(model, [normal(4, 9)])
    assert ox.compare(trace, {"p": trace["p"], "pred": trace["y"]}).ok
    assert not ox.compare(trace, {"p": trace["p"], "pred": (trace["y"] + 1) % 9}).ok


def test_a_model_of_constants_can_be_compared():
    model = parse("g (float[2] x) => (float[2] y) <float[2] y = {1, 2}> {}")
    assert ox.compare(ox.record(model), ox.record(model, device="ort")).ok


CLIPPED = parse("g (float[2] x) => (float[2] y) { a = Log(x) y = Relu(a) }")


@pytest.mark.parametrize(
    ("x", "theirs", "reservation"),
    [
        ([1, 0.5], {"x": floats(1, 0.25), "y": floats(0, 0)}, "the inputs differ"),
        ([1, -1], {"y": floats(0, np.nan)}, "both sides give NaN in 'y'"),
        ([1, 1], lambda trace: trace, "both sides are the same run"),
        ([1, 1], dict, "both sides are the same run"),
        ([1, 1], lambda _: ox.record(CLIPPED, [[1, 1]]), "the same kernels computed both sides"),
    ],
)
def test_outputs_that_match_are_not_always_called_agreement(x, theirs, reservation):
    trace = ox.record(CLIPPED, [x])
    comparison = ox.compare(trace, theirs(trace) if callable(theirs) else theirs)
    assert headline(comparison) == f"No culprit. The outputs match, but {reservation}."


def test_an_inner_value_that_differs_is_not_called_agreement():
    model = parse("g (float[1] x) => (float[1] y) { a = Abs(x) b = Round(a) y = Sub(b, b) }")
    above = np.nextafter(floats(0.5), 1, dtype=np.float32)
    theirs = {"x": above, "a": above, "b": floats(1), "y": floats(0)}
    comparison = ox.compare(ox.record(model, [[0.5]]), theirs)
    assert (comparison.ok, headline(comparison).endswith("1 inner value differs.")) == (True, True)


def test_a_dump_without_its_inputs_says_so(trace):
    assert "the other side lacks 'x'" in str(ox.compare(trace, trace.outputs))
    assert "No input" not in str(ox.compare(trace, dict(trace)))


def test_an_output_that_is_not_compared_is_no_agreement():
    model = parse(
        "g (float[4, 9] x) => (a, y) { a = Neg(x) y = ArgMax<axis = 1, keepdims = 0>(a) }"
    )
    trace = ox.record(model, [normal(4, 9)])
    assert headline(ox.compare(trace, {"a": -normal(4, 9)})).endswith("'y' could not be compared.")
    labels = ((trace["y"] + 1) % 9).astype(np.float32)
    assert not ox.compare(trace, {"a": -normal(4, 9), "labels": labels}).ok
