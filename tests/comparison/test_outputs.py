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
def test_a_dump_without_the_output_is_still_ok(trace, rest):
    assert ox.compare(trace, {"first": trace["a"], "copy": trace["a"], **rest}).ok
