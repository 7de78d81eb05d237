"""Trying the steps of a run that another runtime computed."""

import numpy as np
import pytest

import onnxscope as ox
from tests.support.comparing import culprits
from tests.support.models import normal, weighted
from tests.support.runtimes import rewriting, session_for

LAYERS = " ".join(
    f"m{i} = MatMul(t{i}, w) s{i} = Mul(m{i}, k) t{i + 1} = Tanh(s{i})" for i in range(9)
)
TEXT = f"g (float[8, 300] t0) => (float[8, 300] t9) {{ {LAYERS} }}"
MODEL = weighted(TEXT, w=normal(300, 300) / 16, k=np.float32(0.9), other=np.float32(0.9002))
X = [normal(8, 300, seed=1)]


def test_a_sound_runtime_costs_no_session(register):
    opened = []
    register("npu", lambda path: opened.append(path) or session_for(path))
    sides = ox.record(MODEL, X, device="npu"), ox.record(MODEL, X)
    opened.clear()
    comparison = ox.compare(*sides)
    assert (comparison.ok, opened) == (True, [])
    assert 0 < comparison.findings[-1].local_error < comparison.findings[-1].tolerance


@pytest.mark.parametrize("is_saved", [False, True])
def test_its_slight_fault_is_blamed_behind_rounding(register, tmp_path, is_saved):
    def spoil(graph):
        for node in graph.node:
            if node.output == ["s5"]:
                node.input[1] = "other"

    register("npu", rewriting(spoil))
    faulty = ox.record(MODEL, X, device="npu")
    if is_saved:
        faulty.save(faulty := tmp_path / "npu.onnxtrace")
    assert culprits(faulty, ox.record(MODEL, X)) == culprits(ox.record(MODEL, X), faulty) == ["s5"]


def test_a_branch_that_was_followed_is_not_judged_again_as_a_whole():
    model = weighted(
        """g (float[64, 64] x, bool c) => (float[64, 64] y) { y = If(c) <
        then_branch = t () => (float[64, 64] r) { a = MatMul(x, x) b = Mul(a, k) r = Round(b) },
        else_branch = e () => (float[64, 64] n) { n = Neg(x) }> }""",
        k=np.float32(1e5),
    )
    inputs = [normal(64, 64), np.array(True)]
    assert culprits(ox.record(model, inputs, device="ort"), ox.record(model, inputs)) == []
