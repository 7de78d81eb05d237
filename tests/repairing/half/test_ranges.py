import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.repairing.support import checked, in_ort, layers, normal, relative, round_trips, samples
from tests.support.models import parse, weighted


def test_a_model_that_fits_keeps_nothing(tmp_path):
    result, _ = checked(layers([1, 1]), samples(4, 64), tmp_path)
    assert result.kept == []
    assert result.size < 0.55 * result.original_size


def test_an_overflow_is_kept_in_every_layer_and_costs_no_weights(tmp_path):
    result, repaired = checked(layers([1, 1000, 1]), samples(4, 64), tmp_path)
    assert {f"{kind}{n}" for kind in "pr" for n in range(3)} <= {*result.kept}
    assert not {"m0", "m1", "t1", "first"} & {*result.kept}
    assert result.size < 0.55 * result.original_size
    assert not round_trips(repaired)


def test_there_is_room_for_larger_inputs(tmp_path):
    model = parse("g (float[N] x) => (float[N] y) { a = Mul(x, x)  y = Sqrt(a) }")
    _, repaired = checked(model, [{"x": np.linspace(1, 100, 8, dtype=np.float32)}], tmp_path)
    larger = {"x": np.full(8, 280, np.float32)}
    np.testing.assert_allclose(ReferenceEvaluator(repaired).run(None, larger)[0], 280, 1e-3)


def test_an_epsilon_still_guards_inputs_that_the_samples_lack(tmp_path):
    model = parse("""g (float[N] x) => (float[N] y) <float eps = {1e-12}> {
        a = Mul(x, x)  b = Add(a, eps)  c = Sqrt(b)  y = Div(x, c) }""")
    _, repaired = checked(model, [{"x": normal(8) + 5}], tmp_path)
    (y,) = ReferenceEvaluator(repaired).run(None, {"x": np.zeros(8, np.float32)})
    np.testing.assert_array_equal(y, 0)


def test_positions_stay_exact_beyond_the_samples(tmp_path):
    model = weighted(
        """g (int64[N, 1] x) => (float[N, 4] y) {
            p = Cast<to = 1>(x)  angle = Mul(p, rate)  c = Cos(angle)  y = Neg(c) }""",
        rate=np.float32([1, 0.3, 0.1, 0.03]),
    )
    _, repaired = checked(model, [{"x": np.arange(3)[:, None]}], tmp_path)
    late = {"x": np.arange(5001, 5009)[:, None]}
    assert relative(ReferenceEvaluator(repaired).run(None, late)[0], in_ort(model, late)[0]) < 1e-3


def test_a_branch_that_no_sample_takes_is_kept(tmp_path):
    model = parse("""g (float[4] x, bool c) => (float[4] y) { y = If(c) <
        then_branch = a () => (float[4] t) { [taken] t = Neg(x) },
        else_branch = b () => (float[4] e) { [up] u = Exp(x)  [down] e = Log(u) }> }""")
    result, repaired = checked(model, [{"x": normal(4), "c": np.array(True)}], tmp_path)
    assert {"up", "down"} <= {*result.kept}
    assert "no sample takes" in str(result)
    other = {"x": np.full(4, 50, np.float32), "c": np.array(False)}
    np.testing.assert_allclose(ReferenceEvaluator(repaired).run(None, other)[0], 50, 1e-5)


def attention(fill, gain=1):
    return weighted(
        """g (float[4, 4] x, int64[4, 4] keep) => (float[4, 4] y) <float one = {1}> {
            k = Cast<to = 1>(keep)  drop = Sub(one, k)  [mask] bias = Mul(drop, fill)
            s = Mul(x, gain)  [masked] t = Add(s, bias)  y = Softmax(t) }""",
        fill=np.float32(fill),
        gain=np.float32(gain),
    )


@pytest.mark.parametrize("fill", [np.finfo(np.float32).min, -1e9, -1e4])
def test_a_mask_is_made_to_fit_and_a_masked_row_stays_finite(fill, tmp_path):
    keep = np.tril(np.ones((4, 4), np.int64))
    result, repaired = checked(attention(fill), [{"x": normal(4, 4), "keep": keep}], tmp_path)
    assert result.kept == []
    padded = {"x": np.full((4, 4), -50, np.float32), "keep": keep * 0}
    np.testing.assert_allclose(ReferenceEvaluator(repaired).run(None, padded)[0], 0.25)


def test_a_mask_keeps_its_size_beside_large_scores_though_no_sample_has_padding(tmp_path):
    model, x = attention(-1e9, gain=1e5), np.eye(4, dtype=np.float32)
    result, repaired = checked(model, [{"x": x, "keep": np.ones((4, 4), np.int64)}], tmp_path)
    assert {"mask", "masked"} <= {*result.kept}
    (y,) = ReferenceEvaluator(repaired).run(None, {"x": x, "keep": 1 - x.astype(np.int64)})
    np.testing.assert_array_equal(np.diag(y), 0)


@pytest.mark.parametrize("outlier", [-4e4, -7e4])
def test_a_weights_outlier_is_not_taken_for_a_mask(outlier, tmp_path):
    table = normal(100, 4)
    table[7, 0] = outlier
    model = weighted("g (int64[1] i) => (float[1, 4] y) { a = Gather(w, i)  y = Neg(a) }", w=table)
    _, repaired = checked(model, [{"i": np.array([1])}], tmp_path)
    np.testing.assert_allclose(in_ort(repaired, {"i": np.array([7])})[0], -table[7:8], rtol=2**-11)
