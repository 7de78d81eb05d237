import numpy as np
import pytest

import onnxscope as ox
from tests.support.comparing import culprits
from tests.support.models import looping, normal, parse

INPUTS = [[1, 2], 4]


def places(findings):
    return [(f.node.name, *(frame.iteration for frame in f.frames)) for f in findings]


def faulty_from(size):
    return {"Mul": lambda a, b: a * b * np.float32(1.1 if a[0] == size else 1)}


def test_a_fault_in_one_iteration_is_named_there():
    faulty = ox.record(looping(), INPUTS, new_ops=faulty_from(4))
    sound = ox.record(looping(), INPUTS)
    for sides in ((faulty, sound), (sound, faulty)):
        comparison = ox.compare(*sides)
        assert places(comparison.culprits) == [("double", 2)]
        doubles = [f.verdict for f in comparison.findings if f.value == "w"]
        assert doubles == ["match", "match", "culprit", "inherited"]
        assert {f.verdict for f in comparison.findings if f.value in ("end", "y")} == {"inherited"}
        assert str(comparison).startswith("Culprit: double (Mul) in iteration 2 of loop\n")
    assert comparison.confirm()[0].error_removed == 1


def test_a_captured_weight_that_differs_blames_its_reader_in_every_iteration():
    other = looping()
    other.graph.initializer[0].float_data[0] = 3
    comparison = ox.compare(ox.record(looping(), INPUTS), ox.record(other, INPUTS))
    assert sorted(places(comparison.culprits)) == [("double", i) for i in range(4)]
    assert "weight 'two' differs" in " ".join(str(comparison).split())
    assert "It is off in 4 runs" in str(comparison)


def test_the_debugger_stops_at_a_culprit_inside_a_body():
    expected = ox.record(looping(), INPUTS)
    debugger = ox.debug(looping(), INPUTS, expected=expected, new_ops=faulty_from(2))
    debugger.break_on("mismatch")
    debugger.resume()
    assert (debugger.last.node.name, debugger.last.frames[0].iteration) == ("double", 1)


def test_an_overflow_is_named_in_the_iteration_where_it_happens():
    inputs = [[1, 1000], 9]
    half = ox.record(looping(), inputs, precision="float16")
    assert places(ox.compare(half, ox.record(looping(), inputs)).culprits) == [("double", 6)]


def test_a_trip_count_that_differs_is_a_finding():
    comparison = ox.compare(ox.record(looping(), INPUTS), ox.record(looping(), [[1, 2], 6]))
    assert not comparison.culprits
    assert {f.verdict for f in comparison.findings if f.node.name == "loop"} == {"discontinuous"}
    assert "loop (Loop): Its trip count differs: it runs 4 iterations where the" in str(comparison)
    assert [f.verdict for f in comparison.findings if f.value == "w"] == ["match"] * 4


@pytest.mark.parametrize("other_branch", ["s = Abs(x)", "s = Neg(x)"])
def test_a_branch_that_differs_is_a_finding_even_if_its_result_does_not(other_branch):
    model = parse(f"""g (bool c, float x) => (y) {{ [choose] y = If(c) <
        then_branch = t () => (r) {{ r = Abs(x) }},
        else_branch = e () => (s) {{ {other_branch} }}> }}""")
    comparison = ox.compare(ox.record(model, [True, 1]), ox.record(model, [False, 1]))
    (finding,) = comparison.findings
    assert (finding.node.name, finding.verdict) == ("choose", "discontinuous")
    assert "takes then_branch where the expected run takes else_branch" in str(comparison)
    assert comparison.outputs_match == ("Abs" in other_branch)


def test_a_function_with_another_attribute_is_blamed_inside():
    text = """g (float[1] x) => (y) {{ [call] y = my.leak<slope = {}>(x) }}
        <domain: "my", opset_import: ["": 20]>
        leak <slope> (v) => (w) {{ [inner] w = LeakyRelu<alpha: float = @slope>(v) }}"""
    one, other = (ox.record(parse(text.format(s), domains=', "my": 1'), [[-1]]) for s in (0.1, 0.2))
    comparison = ox.compare(one, other)
    assert places(comparison.culprits) == [("inner", 0)]
    assert "attribute 'alpha' differs" in comparison.culprits[0].explanation


def branching(p=2, q=3, otherwise="Neg(x)"):
    return parse(f"""g (float[8] x, bool c) => (y) <float p = {{{p}}}, float q = {{{q}}}> {{
        y = If(c) <
            then_branch = t () => (float[8] o) {{ a = Mul(x, p) b = Mul(x, q) o = Add(a, b) }},
            else_branch = e () => (float[8] z) {{ z = {otherwise} }}> }}""")


def test_a_dump_reaches_into_the_branch_that_ran():
    x = normal(8)
    trace = ox.record(branching(), [x, True])
    assert culprits(trace, {"a": x * 5, "b": x * 3, "y": x * 8}) == ["a"]
    assert culprits(trace, {"a": x * 2, "y": x * 8}) == ["y"]
    assert ox.compare(trace, {"a": x * 2, "y": x * 5}).ok
    assert culprits(trace, {"c": np.array(False), "a": x * 9, "y": -x}) == []


def test_confirmation_works_inside_a_branch():
    ours, theirs = (ox.record(branching(*w), [[1] * 8, True]) for w in ((1.99, 1.01), (1, 1)))
    found = ox.compare(ours, theirs).confirm()
    assert [each.error_removed for each in found] == pytest.approx([0.99, 0.01], abs=1e-4)
    assert [each.error_caused for each in found] == pytest.approx([0.99, 0.01], abs=1e-4)


@pytest.mark.parametrize("runtime", ["cpu", "ort"])
def test_a_random_branch_that_was_not_taken_excuses_nothing(runtime):
    trace = ox.record(branching(otherwise="RandomNormalLike(x)"), [normal(8), True], device=runtime)
    assert culprits(trace, {"y": normal(8)}) == ["y"]


def test_a_dropout_that_is_off_inside_a_function_excuses_nothing():
    model = parse(
        """g (float[8] x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 20]> F (p) => (q) { d = Dropout(p) q = Neg(d) }""",
        domains=', "local": 1',
    )
    assert culprits(ox.record(model, [normal(8)]), {"y": normal(8)}) == ["y"]
