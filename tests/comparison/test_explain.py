import numpy as np
import pytest
from onnx import helper

import onnxscope as ox
from tests.support.models import floats, normal, parse, single


def explanations(kind, x, dump, *, swapped=False):
    model = parse(f"g ({kind}[2] x) => ({kind}[2] y) {{ a = Neg(x) y = Add(a, a) }}")
    sides = ox.record(model, {"x": x}), dump
    comparison = ox.compare(*(sides[::-1] if swapped else sides))
    return {finding.value: finding.explanation for finding in comparison.culprits}


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("int64", np.int64)])
def test_a_recomputed_element_is_told_from_the_one_that_the_run_holds(kind, dtype):
    x, a, y = np.array([[1, 2], [-1, -3], [-2, -7]], dtype)
    found = explanations(kind, x, {"a": a, "y": y})
    assert found["a"].endswith("at [1] it gives -2 where -3 is expected.")
    assert found["y"].endswith(
        "at [1] it gives -6 where -7 is expected. "
        "In the actual run it had other inputs, and gave -4 there."
    )


def test_the_run_is_named_as_the_user_passed_it():
    dump = {"a": floats(-1, -3), "y": floats(-2, -7)}
    assert explanations("float", floats(1, 2), dump, swapped=True)["y"].endswith(
        "at [1] it gives -7 where -6 is expected. "
        "In the expected run it had other inputs, and gave -4 there."
    )


@pytest.mark.parametrize("a", [floats(-5, -2), floats(-1, -2.000002)])
def test_inputs_that_differ_elsewhere_or_by_rounding_go_unmentioned(a):
    found = explanations("float", floats(1, 2), {"a": a, "y": floats(2 * a[0], -7)})
    assert found["y"].endswith("where -7 is expected.")


def test_an_explanation_leads_with_the_cause():
    trace = ox.record(*single("Tanh", [normal(50)]))
    (culprit,) = ox.compare(trace, {"y0": np.tanh(normal(50)) * 2}).culprits
    assert culprit.explanation.startswith("Its result is 0.5 times the expected one. From the same")


def test_a_known_difference_of_onnxruntime_is_named():
    model, feeds = single("Cast", [floats(0.5, 2.5)], to=22, opset=21)
    model.graph.node.append(helper.make_node("Cast", ["y0"], ["y1"], to=1))
    model.graph.output[0].name = "y1"
    sides = ox.record(model, feeds), ox.record(model, feeds, device="ort")
    assert "ONNX Runtime is known to differ" in str(ox.compare(*sides))
