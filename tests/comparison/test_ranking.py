import numpy as np
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import faulty_dump
from tests.support.comparing import culprits
from tests.support.models import normal, weighted


def branches(shares, gains=None):
    """y = the sum of shares[i] * (gains[i] * x @ w[i])"""
    numbers, weights = range(len(shares)), {}
    for i in numbers:
        gain = 1 if gains is None else gains[i]
        weights |= {
            f"w{i}": normal(32, 32, seed=i) * np.float32(gain),
            f"s{i}": np.float32(shares[i]),
        }
    steps = " ".join(f"a{i} = MatMul(x, w{i}) b{i} = Mul(a{i}, s{i})" for i in numbers)
    total = f"y = Sum({', '.join(f'b{i}' for i in numbers)})"
    return weighted(f"g (float[16, 32] x) => (y) {{ {steps} {total} }}", **weights)


@pytest.mark.parametrize("size", [3, 120])
def test_the_order_follows_the_outputs_and_not_the_local_error(size):
    shares = np.random.default_rng(0).permutation(np.geomspace(1, 0.001, size))
    gains, inputs = 1 + 0.01 / shares**0.3, {"x": normal(16, 32, seed=999)}
    worst = [f"a{i}" for i in np.argsort(-shares)]
    sound, faulty = ox.record(branches(shares), inputs), ox.record(branches(shares, gains), inputs)
    dump = faulty_dump(branches(shares), inputs, {f"a{i}": (g, 0) for i, g in enumerate(gains)})
    for sides in ((faulty, sound), (sound, dump)):
        assert set(worst[:3]) <= set(culprits(*sides)[: 5 if size > 3 else 3])
        assert worst.index(culprits(*sides)[-1]) >= size // 4


def test_damage_to_the_scores_counts_in_full_beside_large_boxes():
    model = weighted("""g (float[4, 50] b, float[8, 50] s) => (y) {
        boxes = Abs(b) scores = Sigmoid(s) y = Concat<axis = 0>(boxes, scores) }""")
    inputs = [normal(4, 50) * 400, normal(8, 50)]
    sound = ox.record(model, inputs)
    spoiled = {"boxes": sound["boxes"] * np.float32(1.02), "scores": sound["scores"] / 2}
    comparison = ox.compare(ox.record(model, inputs, overrides=spoiled), sound)
    assert [finding.value for finding in comparison.culprits] == ["scores", "boxes"]
    assert comparison.confirm()[0].error_caused > 0.99


def test_a_culprit_that_no_output_reads_comes_last():
    model = weighted("g (float[4] x) => (y) { unused = Neg(x) y = Abs(x) }")
    inputs = {"x": normal(4)}
    dump = faulty_dump(model, inputs, {"unused": (9, 0), "y": (1.001, 0)})
    assert culprits(ox.record(model, inputs), dump) == ["y", "unused"]


def test_scores_that_were_wiped_out_count_too():
    model = weighted("""g (float[4, 50] b, float[8, 50] s) => (y) {
        boxes = Abs(b) scores = Sigmoid(s) y = Concat<axis = 0>(boxes, scores) }""")
    inputs = {"b": normal(4, 50) * 400, "s": normal(8, 50)}
    dump = faulty_dump(model, inputs, {"boxes": (1.02, 0), "scores": (0, 0)})
    first, _ = ox.compare(ox.record(model, inputs), dump).confirm()
    assert (first.finding.value, first.error_removed > 0.9) == ("scores", True)
