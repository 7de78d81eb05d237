import numpy as np

from onnxscope.repairing.half.rounding import ranked
from tests.repairing.support import checked, normal, samples
from tests.support.models import weighted


def test_the_few_harmful_items_of_many_come_first_after_few_runs():
    harms, runs = {17: 0.5, 600: 0.2, 601: np.inf}, []

    def alone(parts):
        runs.extend(parts)
        return [np.linalg.norm([harms.get(item, 1e-5) for item in part]) for part in parts]

    assert ranked(range(1000), lambda _: 1, alone, 0.01)[:3] == [601, 17, 600]
    assert len(runs) < 60


def test_a_cancellation_is_kept_and_nothing_else(tmp_path):
    model = weighted(
        """g (float[4, 32] x) => (float[4, 32] y) <float k = {500}> {
            a = MatMul(x, v)  b = Tanh(a)  [up] c = Add(b, k)  [down] d = Sub(c, k)
            e = Sin(d)  f = MatMul(e, w)  y = Neg(f) }""",
        v=normal(32, 32) / 6,
        w=normal(32, 32, seed=1) / 6,
    )
    result, _ = checked(model, samples(4, 32), tmp_path)
    assert result.kept == ["up", "down"]
    assert "2 nodes for rounding" in str(result)


def test_of_the_weights_only_the_one_that_must_be_exact_stays(tmp_path):
    offset = normal(32, 32, seed=2) * 1000
    model = weighted(
        """g (float[32, 32] x) => (float[32, 32] y) {
            a = MatMul(x, v)  b = Add(a, phase)  c = Sin(b)  y = MatMul(c, w) }""",
        v=normal(32, 32) / 6,
        phase=offset,
        w=normal(32, 32, seed=1) / 6,
    )
    _, repaired = checked(model, samples(32, 32), tmp_path)
    assert [w.name for w in repaired.graph.initializer if w.data_type == 1] == ["phase"]
