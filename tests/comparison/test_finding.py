import numpy as np
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import quantize_dynamic

import onnxscope as ox
from tests.support.models import chain, floats, normal, parse, weighted


def test_a_region_is_reported_as_one():
    comparison = ox.compare(ox.record(chain(), [[4]]), {"a": floats(8), "y": floats(-4)})
    (culprit,) = comparison.culprits
    assert [node.name for node in culprit.region] == ["head/shift", "tail/root", "tail/negate"]
    assert str(comparison).startswith("Culprit: one of 3 nodes, from head/shift (Add) to tail/neg")
    assert "head/shift (Add), tail/root (Sqrt), tail/negate (Neg)." in culprit.explanation
    assert culprit.other_node is None


def test_a_constant_is_no_suspect():
    model = parse("g (float[1] x) => (y) { k = Constant<value = float {2}>() [mul] y = Mul(x, k) }")
    (culprit,) = ox.compare(ox.record(model, [[4]]), {"y": floats(9)}).culprits
    assert culprit.region == [culprit.node]


def test_a_quantized_culprit_knows_its_float_node(tmp_path):
    model = parse("g (float[4, 64] x) => (float[4, 64] y) { [fc] a = MatMul(x, w) y = Tanh(a) }")
    model.graph.initializer.append(numpy_helper.from_array(normal(64, 64), "w"))
    inputs = [normal(4, 64, seed=1)]
    original = ox.record(model, inputs)
    quantize_dynamic(model, tmp_path / "q.onnx")
    comparison = ox.compare(ox.record(tmp_path / "q.onnx", inputs), original)
    assert comparison.culprits[0].other_node.name == "fc"


def test_a_node_in_training_mode_is_named():
    dropout = parse("""g (float[64] x) => (y) <float p = {0.1}, bool on = {1}> {
        [drop] d = Dropout(x, p, on) y = Tanh(d) }""")
    text = str(ox.compare(ox.record(dropout, [normal(64)]), {"y": np.tanh(normal(64))}))
    assert "drop (Dropout) is in training mode" in " ".join(text.split())
    norm = parse("""g (float[8, 1] x) => (y) <float[1] one = {1}, float[1] zero = {0}> {
        [bn] y, m, v = BatchNormalization<training_mode = 1>(x, one, zero, zero, one) }""")
    (culprit,) = ox.compare(ox.record(norm, [normal(8, 1)]), {"y": normal(8, 1)}).culprits
    assert "bn (BatchNormalization) is in training mode" in culprit.explanation


def test_the_local_error_of_a_quantized_step_says_how_coarse_it_is():
    errors = []
    for step in (0.01, 0.1):
        text = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = MatMul(d, w)"
        weights = {"s": np.float32(step), "z": np.int16(0), "w": normal(64, 64)}
        trace = ox.record(
            weighted(f"g (float[64, 64] x) => (y) {{ {text} }}", **weights),
            [x := normal(64, 64, seed=1)],
        )
        errors.append(ox.compare(trace, {"y": x @ normal(64, 64)}).culprits[0].local_error)
    # Each input is off by up to half a step, beside a size of 1.
    assert errors == pytest.approx([0.01, 0.1], rel=0.5)
