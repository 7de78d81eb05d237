"""The verdicts other than culprit and inherited, and their limits."""

import math

import numpy as np
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import faulty_dump, ort_dump
from onnxscope.values import BFLOAT16
from tests.support.comparing import culprits, verdicts
from tests.support.models import chain, floats, normal, parse, single


def above(value, steps=1):
    return np.float32(value) + steps * np.spacing(np.float32(value))


def test_a_sound_node_that_magnifies_rounding_is_amplified_and_its_readers_inherit():
    model = parse("""g (float[1] x) => (float[1] y) <float one = {1}> {
        a = Abs(x)  b = Sub(a, one)  y = Neg(b) }""")
    trace = ox.record(model, [[above(1, 8)]])
    dump = ort_dump(model, inputs := {"x": floats(above(1, 9))}) | inputs
    assert verdicts(trace, dump) == {"a": "match", "b": "amplified", "y": "inherited"}
    assert "No culprit, but the outputs differ.\n  They part at Sub#1" in str(
        ox.compare(trace, dump)
    )


def test_a_small_difference_of_inputs_that_is_magnified_many_times():
    model = parse("g (float[1] x) => (y) <float one = {1}> { a = Abs(x)  y = Sub(a, one) }")
    one, other = (ox.record(model, [[x]]) for x in (1.001, 1.002))
    assert verdicts(one, other) == {"a": "inherited", "y": "amplified"}


@pytest.mark.parametrize(
    "node",
    [
        "Round(a)",
        "Floor(twice)",
        "ArgMax(a)",
        "Cast<to = 7>(twice)",
        "Greater(a, half)",
        "QuantizeLinear(a, one)",
    ],
)
def test_a_step_that_rounding_tips_is_discontinuous(node):
    model = parse(f"""g (float[2] x) => (y) <float half = {{0.5}}, float one = {{1}}> {{
        a = Abs(x)  twice = Add(a, a)  s = {node}  y = Identity(s) }}""")
    x = floats(above(0.5), 0.5 - 2**-24)
    trace, dump = ox.record(model, [x]), ort_dump(model, inputs := {"x": x[::-1].copy()}) | inputs
    found = verdicts(trace, dump)
    assert (found["a"], found["s"], found["y"]) == ("match", "discontinuous", "inherited")
    assert verdicts(trace, {name: dump[name] for name in "xay"})["y"] == "discontinuous"


def test_a_quantizer_may_differ_on_an_edge_but_nowhere_else():
    scale = np.float32(0.1)
    trace = ox.record(*single("QuantizeLinear", [floats(0.35, 0.72), scale]))
    low, high = trace["y0"].tolist()
    assert verdicts(trace, {"y0": np.uint8([7 - low, high])}) == {"y0": "discontinuous"}
    assert verdicts(trace, {"y0": np.uint8([low, high + 1])}) == {"y0": "culprit"}


def test_another_rule_for_true_ties_is_a_fault():
    assert culprits(ox.record(*single("Round", [floats(2.5)])), {"y0": floats(3)}) == ["y0"]


NOISY = parse("""g (float[500] x) => (float[500] y) {
    noise = RandomNormalLike(x)  a = Add(x, noise)  b = Tanh(a)  y = Neg(b) }""")


def test_a_random_node_is_not_blamed_and_hides_no_fault_after_it():
    x = {"x": normal(500)}
    trace, dump = ox.record(NOISY, x), ort_dump(NOISY, x)
    assert list(verdicts(trace, dump).values()) == ["random", *["inherited"] * 3]
    assert verdicts(trace, {"y": dump["y"]})["y"] == "random"
    assert culprits(trace, faulty_dump(NOISY, x, {"b": (1.002, 0)})) == ["b"]
    assert culprits(trace, {"noise": normal(7)}) == ["noise"]


def test_a_random_node_inherits_its_shape():
    model = parse("g (float[N] x) => (y) { a = Neg(x)  y = RandomNormalLike(a) }")
    dump = {"a": normal(5), "y": normal(5, seed=1)}
    assert verdicts(ox.record(model, [normal(4)]), dump) == {"a": "culprit", "y": "random"}


@pytest.mark.parametrize(("training", "verdict"), [(True, "random"), (False, "culprit")])
def test_dropout_is_random_only_in_training(training, verdict):
    trace = ox.record(*single("Dropout", [normal(99), np.float32(0.5), training]))
    assert verdicts(trace, {"y0": np.zeros(99, np.float32)}) == {"y0": verdict}


def test_a_value_that_the_other_side_lacks_is_unobserved():
    comparison = ox.compare(ox.record(chain(), [[4]]), {"y": floats(-3)})
    assert [f.verdict for f in comparison.findings] == [*["unobserved"] * 3, "match"]
    assert math.isnan(comparison.findings[0].total_error)
    assert "Compared 1 of 4 computed values (3 not compared): 1 match." in str(comparison)


def test_a_run_does_not_check_itself():
    one, again = ox.record(chain(), [[4]]), ox.record(chain(), [[4]])
    assert set(verdicts(one, again).values()) == {"unchecked"}
    assert ox.compare(one, again).ok
    assert verdicts(one, ox.record(chain(), [[4]], overrides={"c": [1]}))["a"] == "match"


def test_what_a_gpu_leaves_to_the_host_is_unchecked(cuda):
    model = parse("g (float[2, 2] x) => (y) { a = Neg(x)  y = Det(a) }")
    on_gpu, on_cpu = (ox.record(model, [normal(2, 2)], device=d) for d in (cuda, "cpu"))
    assert verdicts(on_gpu, on_cpu) == {"a": "match", "y": "unchecked"}


def test_a_fault_beside_a_nan_is_still_seen():
    x = {"x": np.abs(normal(500))}
    gains = np.where(np.arange(500) == 3, np.nan, 1)
    dump = faulty_dump(chain(), x, {"a": (gains, 0), "c": (1.01, 0)})
    assert culprits(ox.record(chain(), x), dump) == ["a", "c"]


def test_nan_out_of_inputs_that_differ_by_rounding_is_a_culprit():
    model = parse("g (float[2] x) => (y) { a = Neg(x)  b = Sqrt(a)  y = Neg(b) }")
    comparison = ox.compare(ox.record(model, [[1e-9, -1]]), ox.record(model, [[-1e-9, -1]]))
    assert [f.verdict for f in comparison.findings] == ["match", "culprit", "inherited"]
    assert "gives NaN" in comparison.culprits[0].explanation


def test_a_region_that_magnifies_its_own_rounding_is_excused_but_a_fault_in_it_is_not():
    model = parse("""g (float[64, 64] x) => (y) <float gain = {1e5}> {
        a = MatMul(x, x)  b = Tanh(a)  c = Mul(b, gain)  y = Sin(c) }""")
    x = {"x": normal(64, 64) / 8}
    trace = ox.record(model, x)
    assert verdicts(trace, {"y": ort_dump(model, x)["y"]})["y"] == "amplified"
    assert culprits(trace, {"y": faulty_dump(model, x, {"y": (5, 9)})["y"]}) == ["y"]


def test_a_mask_does_not_pass_for_rounding_noise():
    model = parse("""g (float[8, 8] x, float[8] keep) => (y)
        <float one = {1}, float low = {-3e38}> {
        scores = MatMul(x, x)  power = Pow(keep, one)  hidden = Sub(one, power)
        mask = Mul(hidden, low)  masked = Add(scores, mask)  y = Softmax(masked) }""")
    x = {"x": normal(8, 8), "keep": floats(*[1] * 6, 0, 0)}
    dump = faulty_dump(model, x, {"scores": (1.002, 0)})
    assert culprits(ox.record(model, x), {"y": dump["y"]}) == ["y"]


def test_half_precision_is_blamed_for_an_underflow_but_not_for_a_mask_or_an_epsilon():
    model = parse("""g (float[2] x) => (y, masked) {
        low = Constant<value = float {-3.4e38}>()  eps = Constant<value = float {1e-12}>()
        a = Add(x, eps)  masked = Add(a, low)  y = Mul(a, a) }""")
    half, full = (ox.record(model, [[1e-4, 2e-4]], precision=p) for p in ("float16", None))
    for sides in ((half, full), (full, half)):
        assert culprits(*sides) == ["y"]
    assert "underflows float16" in str(ox.compare(half, full))


def test_a_test_for_nan_that_never_fires_is_a_culprit():
    model = parse("g (float[3] x) => (y) { l = Log(x) z = IsNaN(l) y = Where(z, x, l) }")
    trace = ox.record(model, [floats(-1, 2, 3)])
    assert culprits(trace, {"l": trace["l"], "z": np.zeros(3, bool), "y": trace["l"]}) == ["z"]


def test_a_reader_of_nan_is_not_blamed_for_it_and_its_birth_is_told():
    """A tipped Round changes a length, and only our run then meets 0/0."""
    model = parse("""g (float x) => (q, s, z) <float k = {0.5}, float end = {3}, float one = {1}> {
        a = Mul(x, k) d = Round(a) t = Range(d, end, one) [birth] r = Div(t, t)
        q, s, z = DynamicQuantizeLinear(r) }""")
    dump = ort_dump(model, {"x": np.asarray(above(1))})
    comparison = ox.compare(ox.record(model, [np.float32(1)]), dump)
    assert comparison.culprits == []
    assert "Only the actual run has NaN or infinity, from birth (Div) on." in str(comparison)


def test_an_input_differs_even_in_elements_that_are_small_beside_the_rest():
    model = parse("g (float[2] x) => (y) { y = ReduceMax(x) }")
    comparison = ox.compare(ox.record(model, [[1e9, 1]]), ox.record(model, [[1e9, 2]]))
    assert str(comparison).startswith("No culprit. The outputs match, but the inputs differ.")


def test_a_few_elements_may_stray_in_a_reference_that_is_allowed_to_be_coarser():
    def sides(strays):
        """In bfloat16, adding 512 and taking it away again leaves nothing of a 1."""
        x, shift = np.ones(4000, np.float32), np.zeros(4000, np.float32)
        shift[-strays:] = 512
        x[0] = 2
        model = parse("""g (float[N] x, float[N] shift) => (float[N] y) {
            a = Add(x, shift)  y = Sub(a, shift) }""")
        a = (x + shift).astype(BFLOAT16)
        return ox.record(model, [x, shift]), {"a": a, "y": a - shift.astype(BFLOAT16)}

    trace, coarse = sides(strays=2)
    assert ox.compare(trace, coarse, allow="bfloat16").ok
    assert not ox.compare(trace, coarse).ok
    assert not ox.compare(coarse, trace, allow="bfloat16").ok  # Now the result is what strays.
    assert not ox.compare(*sides(strays=8), allow="bfloat16").ok


def test_noise_that_is_turned_off_is_not_where_the_outputs_part():
    model = parse("""g (float[1] x) => (float[1] y) <float one = {1}, float zero = {0}> {
        noise = RandomUniformLike(x)  quiet = Mul(noise, zero)
        a = Abs(x)  [near] b = Sub(a, one)  y = Add(b, quiet) }""")
    dump = ort_dump(model, inputs := {"x": floats(above(1, 9))}) | inputs
    assert "They part at near" in str(ox.compare(ox.record(model, [[above(1, 8)]]), dump))
