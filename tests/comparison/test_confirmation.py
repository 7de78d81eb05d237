import pytest

import onnxscope as ox
from benchmarks.ort_dumps import faulty_dump
from onnxscope import example
from tests.support.models import floats, parse

MODEL = parse("""g (float[2] x) => (float[2] y) {
    a = Abs(x)  b = Relu(x)  unused = Neg(x)  y = Add(a, b) }""")
X = {"x": floats(3, 4)}


def test_each_culprit_gets_its_share_of_the_error():
    dump = faulty_dump(MODEL, X, {"a": (1.3, 0), "b": (1.1, 0), "unused": (9, 0)})
    for sides in ((ox.record(MODEL, X), dump), (dump, ox.record(MODEL, X))):
        shares = {c.finding.value: c.error_removed for c in ox.compare(*sides).confirm()}
        assert shares == pytest.approx({"unused": 0, "a": 0.75, "b": 0.25}, abs=0.06)


def test_against_a_trace_it_also_tells_what_each_node_causes_by_itself():
    changed = ox.record(
        MODEL, X, new_ops={"Abs": lambda x: x * 4, "Add": lambda a, b: a + b + X["x"]}
    )
    confirmations = ox.compare(changed, ox.record(MODEL, X)).confirm()
    assert {c.finding.value: c.error_removed for c in confirmations} == {"a": 0.75, "y": 1}
    assert {c.finding.value: c.error_caused for c in confirmations} == {"a": 0.75, "y": 0.25}


def test_a_second_replaced_value_stays_as_it_is():
    changed = ox.record(MODEL, X, overrides={"a": floats(0, 0), "y": floats(1, 1)})
    confirmations = ox.compare(changed, ox.record(MODEL, X)).confirm()
    assert {c.finding.value: c.error_removed for c in confirmations} == {"a": 0, "y": 1}


def test_an_overflow_is_put_right_in_a_type_that_holds_it():
    comparison = ox.compare(ox.record(example.MODEL, example.INPUTS), example.EXPECTED)
    (confirmation,) = comparison.confirm()
    assert confirmation.error_removed > 0.99
    assert repr(confirmation).startswith("Putting /norm/Pow (Pow) right removes 100% of")


def test_it_needs_an_output():
    comparison = ox.compare(ox.record(MODEL, X), {"a": floats(0, 0)})
    with pytest.raises(ox.InputError, match="an output of each"):
        comparison.confirm()
    with pytest.raises(ox.InputError, match="at least 1"):
        comparison.confirm(0)
