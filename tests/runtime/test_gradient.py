import numpy as np
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from tests.support.models import normal, parse

TRAINING = ', "ai.onnx.preview.training": 1'
FORWARD = """
    p = MatMul(x, w)  q = Add(p, b)  r = Tanh(q)  s = Sigmoid(q)  t = Exp(r)  u = Div(s, t)
    v = Sqrt(t)  k = Log(v)  l = Sub(u, k)  m = Neg(l)  n = Relu(m)  o = Mul(n, q)  z = Mul(o, half)
    y = Identity(z)"""


def model(nodes, outputs="y"):
    inputs = "double[3, 4] x, double[4, 2] w, double[2] b"
    return parse(f"g ({inputs}) => ({outputs}) <double half = {{0.5}}> {{ {nodes} }}", 20, TRAINING)


def test_gradients_match_differences_of_onnx_runtimes_forward_pass():
    feeds = {"x": normal(3, 4), "w": normal(4, 2, seed=1), "b": normal(2, seed=2)}
    feeds = {name: value.astype(float) for name, value in feeds.items()}
    gradient = 'dw, db = ai.onnx.preview.training.Gradient<xs=["w","b"], zs=["x"], y="y">(w, b, x)'
    trace = ox.record(model(f"{FORWARD} {gradient}", "dw, db"), feeds)
    for name in "wb":
        for index in np.ndindex(feeds[name].shape):
            nudge = np.zeros_like(feeds[name])
            nudge[index] = 1e-3
            low, high = (
                ort_dump(model(FORWARD), feeds | {name: feeds[name] + d})["y"].sum()
                for d in (-nudge, nudge)
            )
            assert trace[f"d{name}"][index] == pytest.approx((high - low) / 2e-3, abs=2e-4)
    assert sum(bool(step.frames) for step in trace.steps) == FORWARD.count("=")


def test_an_operator_without_a_rule_is_refused():
    nodes = 'y = Sin(b) d = ai.onnx.preview.training.Gradient<xs=["b"], y="y">(b)'
    with pytest.raises(ox.ModelError, match="cannot differentiate 'Sin'"):
        ox.Evaluator(model(nodes))
