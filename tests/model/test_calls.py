import pytest

import onnxscope as ox
from tests.support.models import parse


def calling(*bodies):
    """Return a model that calls f0, and has a function f0, f1, ... for each body."""
    header = '<domain: "my", opset_import: ["": 20, "my": 1]>'
    functions = [f"{header} f{i} (a) => (b) {{ {body} }}" for i, body in enumerate(bodies)]
    main = "g (float x) => (float y) { y = my.f0(x) }"
    return parse("\n".join([main, *functions]), domains=', "my": 1')


def nested(depth):
    return calling(*(f"b = my.f{i + 1}(a)" for i in range(depth - 1)), "b = Neg(a)")


def test_recursion_is_refused_with_its_cycle():
    with pytest.raises(ox.ModelError, match=r"recursive.*'f1' calls 'f2' calls 'f1'"):
        ox.record(calling("b = my.f1(a)", "b = my.f2(a)", "b = my.f1(a)"))


def test_nesting_runs_up_to_the_limit():
    assert ox.record(nested(64), [1.0])["y"] == -1
    for depth in (65, 2000):
        with pytest.raises(ox.ModelError, match="nested over 64 deep"):
            ox.record(nested(depth), [1.0])


def test_calls_that_double_at_each_level_are_refused_before_they_are_expanded():
    doubling = [f"c = my.f{i + 1}(a)  b = my.f{i + 1}(c)" for i in range(50)]
    with pytest.raises(ox.ModelError, match=r"expand to [\d,]+ nodes; the limit is 1,000,000"):
        ox.record(calling(*doubling, "b = Neg(a)"))
