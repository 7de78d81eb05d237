import numpy as np
import pytest

import onnxscope as ox
from benchmarks.why_accuracy import planted
from tests.support.models import floats, normal, parse, single, weighted

INF, NAN = np.inf, np.nan


def why(op_type, operands, index, output="y0", **options):
    operands = [np.float32(x) if isinstance(x, list) else x for x in operands]
    return ox.record(*single(op_type, operands, **options)).why(output, index)


def places(elements):
    return [(element.name, element.index) for element in elements]


def test_a_product_gives_its_terms_by_size_and_each_leads_to_both_factors(device):
    model = weighted(
        "g (float[1, 3] x) => (y) { [dense] y = Gemm(x, w, b) }",
        w=floats([1], [-4], [0.5]),
        b=floats(2),
    )
    element = ox.record(model, [[[3, 2, 2]]], device=device).why("y", (0, -1))
    assert (element.name, element.index, element.number) == ("y", (0, 0), -2)
    assert (element.node.name, element.frames, element.share) == ("dense", (), 1)
    assert [(t.name, t.index, t.amount, t.share) for t in element.terms] == [
        ("x", (0, 1), -8, 4),
        ("w", (1, 0), -8, 4),
        ("x", (0, 0), 3, -1.5),
        ("w", (0, 0), 3, -1.5),
        ("b", (0,), 2, -1),
        ("x", (0, 2), 1, -0.5),
        ("w", (2, 0), 1, -0.5),
    ]
    first, second = element.terms[:2]
    assert (first.factor, second.factor, element.terms[4].factor) == (second, first, None)
    assert (first.node, first.terms, element.approximate) == (None, (), False)
    assert element.path() == [element, first]


@pytest.mark.parametrize(
    ("op_type", "operands", "index", "options", "terms"),
    [
        ("Where", [np.array([True, False]), [1, 2], [3]], 1, {}, "moved x2[0], chooser x0[1]"),
        (
            "Gather",
            [[[1, 2], [3, 4]], np.array([0, -1])],
            (1, 0),
            {},
            "moved x0[1, 0], chooser x1[1]",
        ),
        ("Max", [[1], [7], [5]], 0, {}, "chosen x1[0], rival x2[0], rival x0[0]"),
        (
            "MaxPool",
            [[[[9, 1, 2, 3]]]],
            (0, 0, 1),
            {"kernel_shape": [2], "strides": [2]},
            "chosen x0[0, 0, 3], rival x0[0, 0, 2]",
        ),
        (
            "TopK",
            [[5, 9, 5], np.array([3])],
            2,
            {"outputs": 2},
            "chosen x0[2], rival x0[0], rival x0[1]",
        ),
        ("ArgMin", [[5, 1, 2]], 0, {}, "chosen x0[1], rival x0[2], rival x0[0]"),
        ("Transpose", [normal(2, 3)], (2, 1), {}, "moved x0[1, 2]"),
        ("Concat", [[1], [2, 3]], 2, {"axis": 0}, "moved x1[1]"),
        ("Pad", [[1], np.array([1, 0])], 0, {}, ""),
    ],
)
def test_what_is_moved_or_chosen(op_type, operands, index, options, terms):
    found = why(op_type, operands, index, **options).terms
    assert ", ".join(f"{term.role} {term.name}{[*term.index]}" for term in found) == terms
    assert [term.share for term in found] == [1, 0, 0][: len(found)]


def test_operands_come_by_influence():
    assert places(why("Pow", [[1.01], [2]], 0).terms) == [("x0", (0,)), ("x1", (0,))]
    assert places(why("Pow", [[100], [2]], 0).terms) == [("x1", (0,)), ("x0", (0,))]
    assert why("And", [np.array([True]), np.array([False])], 0).terms[0].name == "x1"
    assert places(why("Softmax", [[0, 1, 5, 3]], 1).terms) == [("x0", (n,)) for n in (1, 2, 3, 0)]
    row = [[1, 2, 30, 3, 0, 1]]
    terms = why("LayerNormalization", [row, [1] * 6, [0] * 6], (0, 0)).terms
    assert places(terms[:3]) == [("x0", (0, 0)), ("x1", (0,)), ("x0", (0, 2))]


def test_a_gated_number_leads_on_to_the_number_and_not_to_the_gate():
    text = "g (float[1] x) => (y) { a = Neg(x) e = Erf(a) gate = Add(e, one) y = Mul(gate, a) }"
    assert ox.record(weighted(text, one=floats(1)), [[-0.3]]).why("y").path()[-1].name == "x"


def test_a_constant_exponent_explains_nothing():
    model = weighted("g (float[1] x) => (y) { y = Pow(x, two) }", two=np.float32(2))
    assert [(t.name, t.share) for t in ox.record(model, [[100]]).why("y").terms] == [
        ("x", 1),
        ("two", 0),
    ]


@pytest.mark.parametrize(
    ("op_type", "operands", "cause"),
    [
        ("MatMul", [[1e9, 0, INF], [1, NAN, 1]], ("x1", (1,))),
        ("MatMul", [[1e9, 0], [1, INF]], ("x1", (1,))),
        ("Div", [[5], [0]], ("x1", (0,))),
        ("Div", [[5], [INF]], ("x1", (0,))),
        ("Softmax", [[-INF, 1, INF]], ("x0", (2,))),
        ("ReduceMax", [[9, NAN]], ("x0", (1,))),
        ("InstanceNormalization", [[[[1, 2, NAN]]], [1], [9]], ("x0", (0, 0, 2))),
        ("Det", [[[1, 2], [NAN, 3]]], ("x0", (1, 0))),
    ],
)
def test_the_cause_of_a_nan_or_an_infinity_comes_first(op_type, operands, cause):
    first = why(op_type, operands, None).terms[0]
    assert (first.name, first.index, first.share) == (*cause, 1)


@pytest.mark.parametrize("divisor", [0, INF])
def test_a_constant_is_the_cause_if_it_is(divisor):
    model = weighted("g (float[1] x) => (y) { y = Div(x, k) }", k=np.float32(divisor))
    assert ox.record(model, [[5]]).why("y").terms[0].name == "k"


def test_of_like_causes_an_elements_own_comes_first():
    assert why("LogSoftmax", [[-INF, 1, -INF]], 2).terms[0].index == (2,)


def test_an_update_comes_with_its_own_index_first():
    terms = why("ScatterElements", [[0, 0, 0], np.array([0, 2]), [5, 6]], 2).terms
    assert places(terms) == [("x2", (1,)), ("x1", (1,)), ("x1", (0,))]


def test_a_nan_weight_over_the_padding_is_a_term():
    element = why("Conv", [[[[1, 2]]], [[[NAN, 1, 1]]]], (0, 0, 0), pads=[1, 1])
    assert (places(element.terms[:1]), element.terms[0].factor) == ([("x1", (0, 0, 0))], None)


def test_a_sum_that_is_not_what_its_terms_give_says_so():
    model = parse("g (float[2] x) => (y) { y = ReduceSum(x) }")
    element = ox.record(model, [[6e4, 5e4]], precision="float16").why("y")
    assert (element.number, element.note) == (INF, "Its terms add up to 109984.")


def test_the_terms_of_a_long_sum_are_made_when_read():
    x = normal(2_000_000)
    terms = why("ReduceSum", [x], 0).terms
    assert (len(terms), terms[0].index, terms[-1].index) == (
        x.size,
        (abs(x).argmax(),),
        (abs(x).argmin(),),
    )
    assert len(repr(terms).splitlines()) < 10


@pytest.mark.parametrize("precision", [None, "float16", "bfloat16", "float64"])
@pytest.mark.parametrize("where", ["cpu", "ort", "file"])
def test_any_device_precision_and_file_gives_the_same_path(where, precision, tmp_path):
    model = weighted(
        "g (float[2, 2] x) => (y) { a = MatMul(x, w) t = Transpose(a) y = Relu(t) }",
        w=floats([1, 1], [2, 8]),
    )
    options = {"device": "ort"} if where == "ort" else {"precision": precision, "memory_limit": 1}
    trace = ox.record(model, [[[1, 2], [3, 4]]], **options)
    if where == "file":
        trace.save(tmp_path / "t.onnxtrace")
        trace = ox.open_trace(tmp_path / "t.onnxtrace")
    path = trace.why("y", (1, 0)).path()
    assert places(path) == [("y", (1, 0)), ("t", (1, 0)), ("a", (0, 1)), ("x", (0, 1))]
    assert [element.number for element in path] == [17, 17, 17, 2]


def test_a_replaced_value_is_where_a_path_ends():
    model = parse("g (float[1] x) => (y) { a = Neg(x) b = Abs(a) y = Add(a, b) }")
    debugger = ox.debug(model, [[1]])
    debugger.goto(2)
    assert places(debugger.why("b", 0).path()) == [("b", (0,)), ("a", (0,)), ("x", (0,))]
    with pytest.raises(ox.InputError, match="'y'"):
        debugger.why("y", 0)
    debugger.set_value("a", [9])
    debugger.resume()
    new, b = debugger.why("y", 0).terms
    assert (new.number, new.terms, b.terms[0].number, b.path()[-1].name) == (9, (), -1, "x")
    assert "in the place of" in new.note


def test_a_name_that_is_used_twice():
    model = parse(
        "g (float[1] x) => (y) { [first] a = Neg(x) b = Abs(a) [again] a = Exp(b) y = Neg(a) }"
    )
    assert [e.node and e.node.name for e in ox.record(model, [[1]]).why("y").path()][1::2] == [
        "again",
        "first",
    ]


def test_strings_sequences_and_maps():
    model = parse(
        """g (float[1, 2] x) => (y, words) <string[2] names = {"a", "b"}> {
            y = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "dog"]>(x)
            top = ArgMax<axis = 1>(x) words = Gather(names, top) }""",
        domains=', "ai.onnx.ml": 3',
    )
    trace = ox.record(model, [[[1, 3]]])
    assert places(trace.why("y", (0, "dog")).path()) == [("y", (0, "dog")), ("x", (0, 1))]
    assert trace.why("y").index == (0, "dog")
    assert [(e.name, e.number) for e in trace.why("words").terms] == [("names", "b"), ("top", 1)]
    with pytest.raises(ox.InputError, match="the keys 'cat', 'dog'"):
        trace.why("y", (0, "cow"))


@pytest.mark.parametrize(
    ("name", "index", "message"),
    [
        ("yy", (0, 0), "no value 'yy' here. Did you mean 'y'"),
        (3, (0, 0), "name of a value, not int"),
        (
            "y",
            (0, 3),
            r"Index 3 is out of range for axis 1 of 'y', which is f32\[2,3\]. Use -3 to 2",
        ),
        ("y", (-3, 0), "Use -2 to 1"),
        ("y", 0, r"its index has 2 numbers, not 1. Try \(0, 0\)"),
        ("y", (0, 0.5), "whole numbers"),
        ("y", (0, slice(None)), "whole numbers"),
        ("none", 0, "has no element"),
        ("a", (0, 0), "'a' was not kept. Add it to keep="),
    ],
)
def test_bad_input(name, index, message):
    model = parse("g (float[2, 3] x, float[0] none) => (y) { a = Neg(x) y = Abs(a) }")
    with pytest.raises(ox.InputError, match=message):
        ox.record(model, keep=[]).why(name, index)


def test_a_path_ends_with_an_error_where_a_value_was_not_kept():
    model = parse("g (float[1] x) => (y) { a = Neg(x) b = Abs(a) y = Neg(b) }")
    element = ox.record(model, [[1]], keep=["b"]).why("y", np.array([0]))
    assert element.terms[0].name == "b"
    with pytest.raises(ox.InputError, match="needs 'a', which the trace did not keep"):
        element.path()
    assert "needs 'a'" in str(element)


@pytest.mark.parametrize("name", ["minilm", "piper", "resnet50"])
def test_any_nan_leads_back_to_the_element_of_the_weight(name, real_model):
    trace, ends = next(planted(*real_model(name), seed=1))
    assert set(ends) == {True}
    assert not trace.health().ok
