import numpy as np
import pytest

import onnxscope as ox
from tests.support.comparing import culprits
from tests.support.models import normal, parse

MODEL = parse("g (float[N, C, H, W] x) => (y) { a = Sin(x) y = Exp(a) }")
LAYOUTS = [
    ("channels-last", lambda v: v.transpose(0, 2, 3, 1)),
    ("channels-last", lambda v: v[0].transpose(1, 2, 0)),
    ("channels-last", lambda v: v.transpose(0, 2, 3, 1).ravel()),
    ("channels-first", lambda v: v.transpose(0, 3, 1, 2)),
    ("flattened or squeezed", np.ravel),
    ("flattened or squeezed", lambda v: v.reshape(1, 3, -1, 1)),
    ("broadcast", lambda v: v.repeat(2, axis=0)),
]


@pytest.mark.parametrize(("layout", "laid_out"), LAYOUTS)
def test_values_in_another_layout_are_compared_and_the_report_says_so(layout, laid_out):
    x = normal(1, 3, 5, 7)
    trace, a, y = ox.record(MODEL, [x]), laid_out(np.sin(x)), laid_out(np.exp(np.sin(x)))
    comparison = ox.compare(trace, {"a": a, "y": y})
    assert comparison.ok
    assert f"Compared as {layout} on the other side: 'a', 'y'." in str(comparison)
    assert culprits(trace, {"a": a, "y": y * np.float32(1.1)}) == ["y"]


def test_a_shape_that_fits_both_ways_follows_the_rest_of_the_dump():
    model = parse("g (float[1, 2, 4, 4] x) => (y) { a = Sin(x) y = Concat<axis = 1>(a, x) }")
    trace = ox.record(model, [normal(1, 2, 4, 4)])
    last = {name: trace[name].transpose(0, 2, 3, 1) for name in "ay"}
    assert ox.compare(trace, last).ok
    assert culprits(trace, {"a": trace["a"], "y": last["y"]}) == ["y"]


def test_a_layout_that_the_content_cannot_decide_is_named_as_a_doubt():
    comparison = ox.compare(ox.record(MODEL, [normal(1, 3, 5, 7)]), {"y": normal(105, seed=1)})
    assert not comparison.ok
    assert "does not show if it is flattened or squeezed or channels-last" in str(comparison)


def test_another_arrangement_is_still_a_fault():
    trace = ox.record(parse("g (float[2, 3] x) => (y) { y = Neg(x) }"), [normal(2, 3)])
    for wrong in (trace["y"].T, trace["y"].reshape(3, 2), np.stack([trace["y"], -trace["y"]])):
        assert culprits(trace, {"y": wrong}) == ["y"]


def test_a_module_whose_result_the_export_broadcasts_is_still_compared():
    model = parse("""g (float[2, 1, 8] t, float[9, 8] places, int64[N, 1] i) => (y) {
        ["/wpe/Gather"] p = Gather(places, i)
        h = Add(t, p)
        ["/ln/Softmax"] y = Softmax(h) }""")
    given = [normal(2, 1, 8), normal(9, 8, seed=1)]
    source, export = (ox.record(model, [*given, i]) for i in ([[5], [2]], [[5]]))
    assert culprits(export, {"wpe": source["p"], "ln": source["y"]}) == ["p"]
