import math

import numpy as np
import pytest
from onnx import numpy_helper

import onnxscope as ox
from benchmarks.ort_dumps import faulty_dump, one_element, ort_dump
from onnxscope import example
from tests.support.comparing import culprits, verdicts
from tests.support.models import chain, floats, looping, normal, parse, single

X = {"x": np.abs(normal(500))}


@pytest.fixture(scope="module")
def trace():
    return ox.record(chain(), X)


def test_local_error_is_told_from_inherited(trace):
    dump = faulty_dump(chain(), X, {"b": one_element(trace["b"])})
    for sides in ((trace, dump), (dump, trace)):
        assert verdicts(*sides) == {
            "a": "match",
            "b": "culprit",
            "c": "inherited",
            "y": "inherited",
        }
    _, culprit, inherited, _ = ox.compare(trace, dump).findings
    assert culprit.local_error > 1e-2
    assert culprit.share_off == 1 / 500
    assert culprit.worst_index == (np.abs(trace["b"] - dump["b"]).argmax(),)
    assert inherited.local_error < 1e-6
    assert inherited.total_error > 1e-3


def test_two_faults_give_two_culprits_worst_first(trace):
    assert culprits(trace, faulty_dump(chain(), X, {"a": (1.002, 0), "c": (1.5, 0)})) == ["c", "a"]


@pytest.mark.parametrize("change", [lambda v: v * 1.05, lambda v: v * np.nan, lambda v: v[:7]])
def test_a_dump_edited_afterwards_blames_only_the_edited_value(trace, change):
    dump = ort_dump(chain(), X)
    dump["b"] = change(dump["b"])
    assert verdicts(trace, dump) == {"a": "match", "b": "culprit", "c": "match", "y": "match"}


def test_nan_is_blamed_where_it_is_born_whatever_later_nodes_make_of_it():
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x) b = Relu(a) y = Abs(b) }")
    dump = {"a": floats(np.nan, 2), "b": floats(0, 2), "y": floats(0, 2)}
    comparison = ox.compare(ox.record(model, [[-1, -2]]), dump)
    assert [f.verdict for f in comparison.findings] == ["culprit", "inherited", "inherited"]
    assert "The expected run gives NaN" in comparison.culprits[0].explanation
    assert "it gives nan where this run gives" in comparison.culprits[0].explanation
    assert math.isnan(comparison.findings[1].local_error)


def test_a_sparse_dump_blames_the_end_of_the_region(trace):
    dump = faulty_dump(chain(), X, {"b": (1.1, 0)})
    comparison = ox.compare(trace, {name: dump[name] for name in "acy"})
    assert [f.verdict for f in comparison.findings] == [
        "match",
        "unobserved",
        "culprit",
        "inherited",
    ]
    assert "any node since" in comparison.culprits[0].explanation


def test_a_weight_that_differs_blames_its_reader(trace):
    other = chain()
    other.graph.initializer[1].CopyFrom(numpy_helper.from_array(np.float32(1.5), "one"))
    assert culprits(trace, ort_dump(other, X)) == ["b"]
    (culprit,) = ox.compare(trace, ox.record(other, X)).culprits
    assert (culprit.value, "weight 'one' differs" in culprit.explanation) == ("b", True)


def test_other_inputs_are_nobodys_fault(trace):
    comparison = ox.compare(trace, ox.record(chain(), {"x": X["x"] * 2}))
    assert {finding.verdict for finding in comparison.findings} == {"inherited"}
    assert not comparison.ok
    assert "Inputs that differ: 'x'" in str(comparison)


def test_a_replaced_value_is_blamed_on_either_side(trace):
    changed = ox.record(chain(), X, overrides={"b": trace["b"] * 2})
    assert culprits(changed, trace) == culprits(trace, changed) == ["b"]


def test_against_a_dump_a_loop_is_judged_as_one_node():
    inputs = {"x": floats(1, 2), "trips": np.array(3)}
    dump = faulty_dump(looping(), inputs, {"start": (1.1, 0)})
    assert culprits(ox.record(looping(), inputs), dump) == ["start"]


def test_a_wrong_shape_that_later_nodes_cannot_take():
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x) y = Add(a, x) }")
    comparison = ox.compare(ox.record(model, [[1, 2]]), {"a": normal(3), "y": normal(3)})
    assert [finding.verdict for finding in comparison.findings] == ["culprit", "inherited"]
    assert "f32[2] where f32[3] is expected" in str(comparison)


def test_a_sum_that_cancels_is_not_blamed_for_its_rounding():
    x = normal(4, 4096)
    model, feeds = single("ReduceMean", [x - x.mean(axis=1, keepdims=True), np.array([1])])
    trace, dump = ox.record(model, feeds), ort_dump(model, feeds)
    assert verdicts(trace, dump) == {"y0": "amplified"}
    assert verdicts(trace, {"y0": dump["y0"] + 1e-4}) == {"y0": "culprit"}


def test_the_flat_tail_of_a_sigmoid_is_not_blamed():
    model, feeds = single("Sigmoid", [normal(1000) - 14])
    assert ox.compare(ox.record(model, feeds), ort_dump(model, feeds)).ok


def test_explicit_tolerances_are_those_of_allclose(trace):
    dump = {"a": trace["a"] * 1.01}
    assert culprits(trace, dump, rtol=0.02, atol=0) == []
    assert culprits(trace, dump, rtol=0.005, atol=0) == ["a"]
    assert culprits(trace, dump, rtol=0, atol=1) == []
    assert culprits(trace, {"a": np.nextafter(trace["a"], 99)}, rtol=0, atol=0) == ["a"]


def test_a_float16_overflow_is_one_culprit():
    (culprit,) = ox.compare(ox.record(example.MODEL, example.INPUTS), example.EXPECTED).culprits
    with np.load(example.EXPECTED) as expected:
        too_large = [name for name in expected if np.abs(expected[name]).max() > 65504]
    assert [culprit.value] == too_large
    assert "overflows float16" in culprit.explanation


def test_nodes_behind_an_overflow_are_not_blamed_for_being_too_large_too():
    text = "g ({0}[2] x) => ({0}[2] y) {{ a = Mul(x, x) b = Add(a, a) y = Sqrt(b) }}"
    dump = ort_dump(parse(text.format("float")), {"x": floats(300, 1)})
    trace = ox.record(parse(text.format("float16")), [[300, 1]])
    assert verdicts(trace, dump) == {"a": "culprit", "b": "inherited", "y": "inherited"}


def test_an_input_with_a_default_blames_nobody_once_it_is_given():
    model = parse(
        "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"
    )
    default = ox.record(model, {"x": floats(1, 2)})
    given = ox.record(model, {"x": floats(1, 2), "w": floats(3, 4)})
    for sides in ((default, given), (given, default)):
        assert verdicts(*sides) == {"y": "inherited"}
        assert "Inputs that differ: 'w'." in str(ox.compare(*sides))


def test_a_region_names_the_value_that_the_user_replaced(trace):
    edited = ox.record(chain(), X, overrides={"b": trace["b"] * 2})
    assert "the user replaced 'b'" in ox.compare(edited, trace.outputs).culprits[0].explanation


def test_models_that_differ_only_in_a_body_are_not_called_unchecked():
    text = """g (float[2] x, bool c) => (float[2] y) { a = Exp(x) y = If(c) <
        then_branch = t () => (float[2] p) { p = %s(a) },
        else_branch = e () => (float[2] q) { q = Sin(a) }> }"""
    sides = (ox.record(parse(text % op), [floats(1, 2), np.array(True)]) for op in ("Neg", "Abs"))
    assert verdicts(*sides) == {"a": "match", "p": "culprit", "y": "inherited"}


def test_a_value_replaced_in_a_body_is_blamed_and_not_its_reader():
    inputs = [floats(1, 2), np.int64(3)]
    expected = ox.record(looping(), inputs)
    debugger = ox.debug(looping(), inputs, expected=expected)
    debugger.break_at("keep")
    debugger.resume()
    debugger.set_value("w", floats(9, 9))
    while not debugger.done:
        debugger.resume()
    for comparison in (debugger.comparison, ox.compare(expected, debugger.trace)):
        [culprit] = comparison.culprits
        assert (culprit.value, culprit.frames[0].iteration) == ("w", 0)
        assert "replaced by the user" in culprit.explanation


def test_a_saved_trace_keeps_its_culprit_where_the_node_cannot_run(tmp_path):
    model = parse(
        "g (float[8] x) => (y) { a = Sin(x) b = vendor.Twice(a) y = Neg(b) }",
        domains=', "vendor": 1',
    )
    a = np.nextafter(np.sin(normal(8)), np.float32(9))
    for factor, blamed in ((3, ["b"]), (2, [])):
        new_ops = {"vendor.Twice": lambda v, factor=factor: v * np.float32(factor)}
        ox.record(model, [normal(8)], new_ops=new_ops).save(tmp_path / "run.onnxtrace")
        assert culprits(tmp_path / "run.onnxtrace", {"a": a, "b": 2 * a, "y": -2 * a}) == blamed


def test_another_shape_is_not_called_a_small_difference():
    model = parse("g (float[T] m) => (y) { s = Shape(m) y = ConstantOfShape(s) }")
    assert verdicts(ox.record(model, [[1] * 4]), ox.record(model, [[1] * 5]))["y"] == "inherited"
