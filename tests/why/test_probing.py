"""The general method, for operators without a rule."""

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.ops.registry import RULES
from onnxscope.ops.terms.query import number_at, tensors_in
from tests.support.models import floats, normal, parse, single
from tests.support.node_cases import cases_by_operator

OWN = parse("g (float[N] x) => (y) { y = own.Mix(x) }", domains=', "own": 1')
KERNELS = {"own.Mix": lambda x: x[::-1] + 3 * np.roll(x, 1)}


def places(element):
    return [(term.name, term.index) for term in element.terms]


def test_it_finds_the_elements_that_matter_and_says_that_it_is_approximate():
    element = ox.record(OWN, [np.ones(1000, "f")], new_ops=KERNELS).why("y", 10)
    assert places(element) == [("x", (9,)), ("x", (989,))]
    assert [term.share for term in element.terms] == pytest.approx([0.75, 0.25])
    assert element.approximate
    assert "approximate" in str(element)


def test_it_finds_the_nan_that_matters_among_others():
    x = np.ones(1000, "f")
    x[[3, 989, 995]] = np.nan
    assert places(ox.record(OWN, [x], new_ops=KERNELS).why("y", 10)) == [("x", (989,))]


def test_a_users_kernel_for_a_standard_operator_does_not_get_its_rule():
    trace = ox.record(*single("Neg", [floats(1, 2)]), new_ops={"Neg": lambda x: x[::-1]})
    assert places(trace.why("y0", 0)) == [("x0", (1,))]


def test_without_the_kernel_it_guesses(tmp_path):
    ox.record(OWN, [[1, 2, 3]], new_ops=KERNELS).save(tmp_path / "t.onnxtrace")
    element = ox.open_trace(tmp_path / "t.onnxtrace").why("y", 1)
    assert (places(element), element.approximate) == ([("x", (1,))], True)


def test_interpolation_gives_its_neighbours():
    trace = ox.record(*single("Resize", [floats(4, 4, 4, 4), None, floats(2)], mode="linear"))
    assert places(trace.why("y0", 3)) == [("x0", (1,)), ("x0", (2,))]


def test_a_large_node_is_run_a_bounded_number_of_times():
    runs = []
    kernels = {"own.Mix": lambda x: runs.append(1) or x.sum(keepdims=True)}
    assert ox.record(OWN, [normal(1 << 21)], new_ops=kernels).why("y").terms
    assert len(runs) < 100


WITHOUT_A_RULE = [name for name in cases_by_operator() if ("", name) not in RULES]


@pytest.mark.parametrize("operator", sorted(WITHOUT_A_RULE))
@pytest.mark.filterwarnings("error")
def test_every_operator_answers(operator):
    case = min(cases_by_operator()[operator], key=lambda case: len(case.model.graph.node))
    trace = ox.record(case)
    for name, value in trace.outputs.items():
        if any(x.size for _, x in tensors_in(value)):
            element = trace.why(name)
            assert name in str(element)
            for term in (term for term in element.terms if not term.frames):
                np.testing.assert_equal(term.number, number_at(trace[term.name], term.index))
