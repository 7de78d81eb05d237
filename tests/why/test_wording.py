import numpy as np

import onnxscope as ox
from tests.support.models import HOSTILE, counting_up, floats, hostile, weighted

MODEL = weighted(
    """g (float[1, 2] x) => (y) {
        [root] r = Sqrt(x) [turn] t = Identity(r) [dense] y = MatMul(t, w) }""",
    w=floats([1], [1.5]),
)


def test_a_chain_leads_with_the_answer_and_leaves_out_moves():
    assert str(ox.record(MODEL, [[[1, 4]]]).why("y")).splitlines() == [
        "y[0, 0] is 4. Its weightiest terms lead back to the input x[0, 1].",
        "         y[0, 0] = 4  from dense (MatMul)",
        "    75%  r[0, 1] = 2  × 1.5 of w[1, 0]  from root (Sqrt)",
        "   100%  x[0, 1] = 4",
    ]


def test_a_nan_is_said_to_be_born():
    def answer(x):
        return str(ox.record(MODEL, [[x]]).why("y")).splitlines()[0]

    assert answer([-1, 4]) == "y[0, 0] is NaN. It is born at root (Sqrt)."
    assert answer([1, np.nan]) == "y[0, 0] is NaN. It is born in the input x[0, 1]."


def test_a_long_chain_is_short_and_safe():
    lines = str(ox.record(counting_up(100), [[5]]).why("v100")).splitlines()
    assert (len(lines), lines[-1].split()[1]) == (12, "v0[0]")
    assert "91 more steps" in lines[-4]
    text = str(ox.record(hostile(), [[4]]).why("y"))
    assert HOSTILE[:10] in text
    assert all(map(str.isprintable, text.splitlines()))
