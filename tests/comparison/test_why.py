"""In a comparison, `why` follows the difference."""

import numpy as np
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from onnxscope import example
from tests.support.models import branching, floats, looping, parse, weighted

TEXT = """g (float[3] x) => (y) {
    [first] a = Abs(x) [second] b = Exp(a) [third] c = Neg(b) [dense] y = MatMul(c, w) }"""
X, W = [5, 1, 0], floats([1], [2], [3])


def record(x=X, w=W, **options):
    return ox.record(weighted(TEXT, w=w), [x], **options)


def faulty():
    """Exp is wrong in its smallest element, which is the lightest term of y."""
    return record(new_ops={"Exp": lambda x: np.exp(x) + floats(0, 0, 1)})


def places(elements):
    return [(element.name, element.index) for element in elements]


def test_it_leads_to_the_culprit_and_not_to_the_largest_term():
    assert faulty().why("y").terms[0].index == (0,)
    for sides in (
        (faulty(), record()),
        (record(), faulty()),
        (record(), dict(faulty())),
        (dict(record()), faulty()),
    ):
        path = (comparison := ox.compare(*sides)).why("y", 0).path()
        assert places(path) == [("y", (0,)), ("c", (2,)), ("b", (2,))]
        assert (path[-1].node, path[-1].is_culprit) == (comparison.culprits[0].node, True)
        assert (path[-1].number, path[-1].expected) == (sides[0]["b"][2], sides[1]["b"][2])
        assert [term.share for term in path[0].terms] == pytest.approx([1])
        assert "from the culprit, second (Exp)" in str(path[0])


def test_values_that_a_dump_lacks_are_recomputed():
    dump = {name: faulty()[name] for name in ("b", "y")}
    path = ox.compare(record(), dump).why("y").path()
    assert [(e.name, e.number, e.expected) for e in path[1:]] == [("c", -1, -2), ("b", 1, 2)]
    assert "one of 2 nodes, from first (Abs)" in path[-1].note


def test_it_leads_to_an_input_that_differs():
    element = ox.compare(record(), record([5, 1.5, 0])).why("y")
    assert places(element.path())[-1] == ("x", (1,))
    assert "begins in the input x[1]" in str(element)


def test_both_factors_share_a_products_difference():
    model = parse("g (float[1] a, float[1] b) => (y) { y = Mul(a, b) }")
    terms = ox.compare(ox.record(model, [[2], [5]]), ox.record(model, [[1], [3]])).why("y").terms
    assert [(t.name, t.amount) for t in terms] == [("a", 4), ("b", 3)]


def test_a_weight_that_differs_is_the_culprits_first_term():
    element = ox.compare(record(), record(w=floats([1], [2], [4]))).why("y")
    assert (element.path(), places(element.terms)) == ([element], [("w", (2, 0))])
    assert (element.terms[0].number, element.terms[0].expected) == (3, 4)


def test_a_culprit_is_passed_where_it_only_hands_on_anothers_error():
    kernels = {"Exp": lambda x: np.exp(x) + floats(0, 0, 1), "Neg": lambda x: -x + floats(0, 9, 0)}
    comparison = ox.compare(record(), record(new_ops=kernels))
    assert [comparison.why("c", n).path()[-1].node.name for n in (1, 2)] == ["third", "second"]
    assert str(comparison.why("c", 0)).endswith("on both sides.")


def test_another_choice_is_followed_into_what_chose():
    model = parse(
        "g (float[1] x, float[1] k) => (y) { c = Less(x, k) n = Neg(k) y = Where(c, k, n) }"
    )
    path = ox.compare(ox.record(model, [[1], [2]]), ox.record(model, [[3], [2]])).why("y").path()
    assert [element.name for element in path] == ["y", "c", "x"]


@pytest.mark.parametrize(
    ("nodes", "source"),
    [
        ("y = Less(p, q)", ("q", (0,))),
        ("y = ScatterElements(p, at, q)", ("q", (0,))),
        ("a = Slice(at, one, two) b = Add(a, one) y = Slice(p, a, b)", ("at", (1,))),
    ],
)
def test_a_difference_that_does_not_matter_is_passed_over(nodes, source):
    model = weighted(
        f"g (float[3] p, float[3] q, int64[3] at) => (y) {{ {nodes} }}", one=[1], two=[2]
    )
    sides = ([1, 2, 3], [5, 0, 0], [0, 1, 2]), ([1.0000001, 2, 3], [0, 0, 0], [0, 2, 1])
    last = ox.compare(*(ox.record(model, inputs) for inputs in sides)).why("y", 0).path()[-1]
    assert (last.name, last.index) == source


def test_a_value_that_the_other_side_lacks_is_not_said_to_agree():
    with pytest.raises(ox.InputError, match="does not hold 'c'"):
        ox.compare(record(), {"y": faulty()["y"]}).why("c", 2)
    assert ox.compare(record(), {name: faulty()[name] for name in ("b", "y")}).why("c").index == (
        2,
    )


def test_a_node_without_a_rule_is_probed_for_the_difference():
    model, x = parse("g (float[2, 2] x) => (y) { y = Det(x) }"), floats([9, 1], [2, 9])
    element = ox.compare(ox.record(model, [x]), ox.record(model, [floats([9, 1], [3, 9])])).why("y")
    assert (places(element.terms), element.approximate) == ([("x", (1, 0))], True)


def test_a_fault_in_one_iteration():
    def wrong(a, b):
        return a * b + (a == 4)

    sound, other = (ox.record(looping(), [[1, 3], 5], new_ops=k) for k in (None, {"Mul": wrong}))
    last = ox.compare(sound, other).why("y").path()[-1]
    assert (last.node.name, last.index, last.frames[0].iteration) == ("double", (0,), 2)
    assert ox.compare(sound, dict(other)).why("y").path()[-1].node.name == "loop"
    dump = dict(ox.record(looping(), [[1, 4], 5]))
    assert places(ox.compare(sound, dump).why("y").path())[-1] == ("x", (1,))


def test_another_branch_is_followed_into_its_condition():
    runs = (ox.record(branching(), [[4], True, d]) for d in (True, False))
    assert ox.compare(*runs).why("y").path()[-1].name == "d"


def test_an_overflow_that_was_swallowed():
    comparison = ox.compare(ox.record(example.MODEL, example.INPUTS), example.EXPECTED)
    last = comparison.why("logits").path()[-1]
    assert (last.node.name, last.number) == ("/norm/Pow", np.inf)


def test_shapes_that_differ():
    model = parse("g (float[N] x) => (y) { y = Neg(x) }")
    with pytest.raises(ox.InputError, match="do not pair up"):
        ox.compare(ox.record(model, [[1, 2]]), ox.record(model, [[1, 2, 3]])).why("y", 0)


@pytest.mark.parametrize("layer", [0, 4])
def test_the_output_of_minilm_leads_to_a_fault_against_onnx_runtime(layer, real_model):
    path, inputs = real_model("minilm")
    dump, name = (
        ort_dump(path, inputs),
        f"/encoder/layer.{layer}/intermediate/dense/MatMul_output_0",
    )
    comparison = ox.compare(ox.record(path, inputs, overrides={name: dump[name] * 1.05}), dump)
    assert comparison.why("last_hidden_state").path()[-1].name == name
