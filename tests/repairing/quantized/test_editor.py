from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import QuantType

import onnxscope as ox
from onnxscope.repairing.bench import Bench
from tests.repairing.quantized.support import (
    convolutional,
    dynamic,
    error,
    files,
    inputs,
    model,
    nbits,
    perceptron,
    qdq,
    qoperator,
    saved,
    weight_only,
    zeroed,
)
from tests.support.runtimes import every_node


def optimised(quantize, source, target):
    """Quantize, and let ONNX Runtime fuse the result."""
    quantize(source, plain := target.with_name("plain.onnx"))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    ort.InferenceSession(plain, options)


def anonymous(quantize, source, target):
    """Quantize, and leave no name but those of the inputs and outputs."""
    quantize(source, target)
    proto = onnx.load(target)
    names = {"": "", "x": "x", "y": "y"}
    for each in (*proto.graph.initializer, *proto.graph.value_info):
        each.name = names.setdefault(each.name, f"v{len(names)}")
    for node in proto.graph.node:
        node.name = ""
        for part in (node.input, node.output):
            part[:] = [names.setdefault(name, f"v{len(names)}") for name in part]
    onnx.save(proto, target)


def cast_weights(source, target):
    """Store each matrix as int8, behind a Cast and a Mul."""
    proto = onnx.load(source)
    graph = proto.graph
    for tensor in [each for each in graph.initializer if len(each.dims) == 2]:
        name, weight = tensor.name, numpy_helper.to_array(tensor)
        scale = np.abs(weight).max() / 127
        tensor.CopyFrom(numpy_helper.from_array(np.rint(weight / scale).astype("i1"), f"{name}8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}s"))
        graph.node.insert(0, onnx.helper.make_node("Mul", [f"{name}f", f"{name}s"], [name]))
        graph.node.insert(0, onnx.helper.make_node("Cast", [f"{name}8"], [f"{name}f"], to=1))
    onnx.save(proto, target)


signed = partial(
    qdq,
    activation_type=QuantType.QInt8,
    weight_type=QuantType.QInt8,
    reduce_range=True,
    extra_options={"ActivationSymmetric": True},
)
CASES = {
    "dynamic": (perceptron, dynamic, 0.05),
    "dynamic convolutions": (convolutional, dynamic, 0.05),
    "dynamic, fused": (perceptron, partial(optimised, dynamic), 0.05),
    "dynamic, renamed": (perceptron, partial(anonymous, dynamic), 0.05),
    "qdq": (perceptron, qdq, 0.06),
    "qdq convolutions": (convolutional, qdq, 0.06),
    "qdq with its activations": (convolutional, signed, 0.1),
    "qdq, renamed": (convolutional, partial(anonymous, qdq), 0.06),
    "qoperator": (perceptron, qoperator, 0.06),
    "qoperator convolutions": (convolutional, qoperator, 0.06),
    "qoperator, renamed": (convolutional, partial(anonymous, qoperator), 0.06),
    "nbits": (perceptron, nbits, 0.22),
    "weight-only": (perceptron, weight_only, 0.22),
    "cast weights": (perceptron, cast_weights, 0.05),
}


@pytest.mark.parametrize("case", CASES)
def test_the_node_with_the_outlier_is_put_back(case, tmp_path):
    build, quantize, limit = CASES[case]
    source, target = files(tmp_path, proto := build(), quantize)
    result = ox.repair(source, inputs(proto, 4), candidate=target, max_error=limit)
    path, unseen = saved(result, tmp_path), inputs(proto, 4, seed=1, batch=16)
    assert result.ok
    assert error(path, source, unseen) <= limit < error(target, source, unseen)
    assert next(node.name for node in proto.graph.node if "bad" in node.input) in result.kept
    assert path.stat().st_size < 0.8 * source.stat().st_size
    repaired, candidate = onnx.load(path), onnx.load(target)
    assert repaired.metadata_props == candidate.metadata_props
    assert (repaired.graph.input, repaired.graph.output) == (
        candidate.graph.input,
        candidate.graph.output,
    )


@pytest.mark.parametrize("case", CASES)
def test_putting_everything_back_leaves_no_quantizer(case, tmp_path):
    build, quantize, _ = CASES[case]
    source, target = files(tmp_path, proto := build(), quantize)
    result = ox.repair(source, inputs(proto, 1), candidate=target, max_error=1e-5)
    path = saved(result, tmp_path)
    assert error(path, source, inputs(proto, 1, seed=1)) < 1e-5
    kinds = {node.op_type for node in onnx.load(path).graph.node}
    assert kinds == {node.op_type for node in proto.graph.node}
    assert "gains nothing" in repr(result)


@pytest.mark.parametrize("quantize", [dynamic, qdq, qoperator, nbits])
def test_kept_can_be_excluded_from_quantizing(quantize, tmp_path):
    source, target = files(tmp_path, proto := perceptron(), quantize)
    limit = 0.22 if quantize is nbits else 0.06
    result = ox.repair(source, inputs(proto, 4), candidate=target, max_error=limit)
    quantize(source, again := tmp_path / "again.onnx", nodes_to_exclude=result.kept)
    assert error(again, source, inputs(proto, 4, seed=1)) <= limit


@pytest.mark.parametrize("quantize", [qdq, qoperator])
def test_a_node_between_quantizers_runs_in_float32(quantize, tmp_path):
    """ONNX Runtime would quantize its weight again, outlier and all."""
    source, target = files(tmp_path, proto := convolutional(), quantize)
    result = ox.repair(source, inputs(proto, 2), candidate=target, max_error=0.06)
    assert {"node_e", "node_f"} <= {*result.kept}
    assert {"node_c", "node_g"}.isdisjoint(result.kept)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    ort.InferenceSession(saved(result, tmp_path), options)
    weights = onnx.load(options.optimized_model_filepath).graph.initializer
    floats = [w.dims for w in weights if w.data_type == onnx.TensorProto.FLOAT]
    assert floats.count([16, 16, 3, 3]) == 1


def test_a_size_limit_skips_what_does_not_fit(tmp_path):
    source, target = files(tmp_path, proto := perceptron(), dynamic)
    limit = target.stat().st_size + 7000  # The square weights cost 12 kB each.
    result = ox.repair(source, inputs(proto, 2), candidate=target, max_size=limit)
    assert not result.ok
    assert result.kept
    assert "node_c" not in result.kept
    assert saved(result, tmp_path).stat().st_size <= limit


def test_a_candidate_that_meets_the_goal_is_unchanged(tmp_path):
    source, target = files(tmp_path, proto := convolutional(), qoperator)
    result = ox.repair(source, inputs(proto, 1), candidate=target, max_error=2)
    assert result.kept == []
    assert onnx.load(saved(result, tmp_path)).graph.node == onnx.load(target).graph.node


def test_an_interrupted_ranking_returns_the_candidate(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    source, target = files(tmp_path, proto := perceptron(), dynamic)
    monkeypatch.setattr(Bench, "errors", interrupt)
    with pytest.warns(match="interrupted"):
        result = ox.repair(source, inputs(proto, 1), candidate=target)
    assert (result.ok, result.kept) == (False, [])


@pytest.mark.parametrize("four_bits", [False, True])
def test_an_embedding_is_put_back(four_bits, tmp_path):
    proto = model(
        """lookup (int64[N] x) => (float[N, 64] y) {
            a = Gather(table, x)  b = Mul(a, gain)  y = MatMul(b, last)
        }""",
        table=(20, 32),
        gain=(32,),
        last=(32, 64),
    )
    table = numpy_helper.to_array(proto.graph.initializer[0]).copy()
    table[:, 0] = 20
    proto.graph.initializer[0].CopyFrom(numpy_helper.from_array(table, "table"))
    quantize = partial(nbits, op_types_to_quantize=("MatMul", "Gather")) if four_bits else dynamic
    source, target = files(tmp_path, zeroed(proto, "gain", 0), quantize)
    samples, limit = [{"x": np.arange(20)}], 0.15 if four_bits else 0.05
    result = ox.repair(source, samples, candidate=target, max_error=limit)
    assert result.kept == ["node_a"]
    assert error(saved(result, tmp_path), source, samples) <= limit < error(target, source, samples)


BODIES = {
    "If": """y = If(go) <
        then_branch = a () => (float[N, 32] c) { b = MatMul(h, bad)  c = MatMul(b, last) },
        else_branch = b () => (float[N, 32] d) { d = MatMul(h, last) }>""",
    "Loop": """y = Loop(two, go, h) <body = a (int64 i, bool on, float[N, 32] s)
        => (bool more, float[N, 32] c) {
            more = Identity(on)  b = MatMul(h, bad)  m = MatMul(s, last)  c = Add(b, m)
        }>""",
}


def nested(folder, condition, body):
    """Return a model with a body, and the files of it and of its quantized copy."""
    proto = model(
        f"""nested (float[N, 32] x) => (float[N, 32] y) {{
            {condition}
            h = MatMul(x, first)
            {body}
        }}""",
        first=(32, 32),
        bad=(32, 32),
        last=(32, 32),
    )
    zeroed(proto, "first", np.s_[:, 0])
    return proto, *files(folder, proto, dynamic, extra_options={"EnableSubgraph": True})


@pytest.mark.parametrize("kind", BODIES)
def test_one_node_of_a_body_is_put_back(kind, tmp_path):
    condition = "two = Constant<value = int64 {2}>()  n = Size(x)  go = Greater(n, two)"
    proto, source, target = nested(tmp_path, condition, BODIES[kind])
    result = ox.repair(source, inputs(proto, 2), candidate=target, max_error=0.04)
    path, unseen = saved(result, tmp_path), inputs(proto, 2, seed=1)
    assert result.kept == ["node_b"]
    assert error(path, source, unseen) <= 0.04 < error(target, source, unseen)
    assert sum(node.op_type == "MatMul" for node in every_node(onnx.load(path).graph)) == 1


def test_a_branch_that_the_first_sample_skips_is_repaired(tmp_path):
    condition = "row = Constant<value = int64 {32}>()  n = Size(x)  go = Greater(n, row)"
    proto, source, target = nested(tmp_path, condition, BODIES["If"])
    samples = inputs(proto, 1, batch=1) + inputs(proto, 1)
    result = ox.repair(source, samples, candidate=target, max_error=0.04)
    assert result.kept == ["node_b"]
    assert error(saved(result, tmp_path), source, samples) <= 0.04


def test_a_candidate_that_was_optimised_first_is_repaired(tmp_path):
    """The optimiser folds the normalisation into the weight."""

    def prepared(source, target):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(target)
        ort.InferenceSession(source, options)
        anonymous(qdq, target, target)

    proto = model(
        """normalised (float[N, 4, 8, 8] x) => (float[N, 16, 4, 4] y) {
            a = Conv(x, first)  spread = Exp(noise)
            b = BatchNormalization(a, spread, shift, mean, spread)  c = Relu(b)
            y = Conv(c, last)
        }""",
        first=(16, 4, 3, 3),
        noise=(16,),
        shift=(16,),
        mean=(16,),
        last=(16, 16, 3, 3),
    )
    source, target = files(tmp_path, proto, prepared)
    limit = target.stat().st_size + 4000  # The last weight costs 7 kB.
    result = ox.repair(source, inputs(proto, 1), candidate=target, max_error=0, max_size=limit)
    assert result.kept == ["node_a", "node_spread", "node_b", "node_c"]
    unseen = inputs(proto, 1, seed=1)
    assert error(saved(result, tmp_path), source, unseen) < error(target, source, unseen)


def test_restored_nodes_follow_the_opset_of_the_candidate(tmp_path):
    """From opset 18, ReduceMean takes its axes as an input."""

    def raised(source, target):
        onnx.save(onnx.version_converter.convert_version(onnx.load(source), 21), target)
        qdq(target, target)

    proto = model(
        """mean (float[N, 4, 32] x) => (float[N, 1, 16] y) {
            a = MatMul(x, first)  b = ReduceMean<axes=[1]>(a)  y = MatMul(b, last)
        }""",
        first=(32, 32),
        last=(32, 16),
    )
    source, target = files(tmp_path, proto, raised)
    result = ox.repair(source, inputs(proto, 1), candidate=target, max_error=1e-5)
    assert result.kept == ["node_a", "node_b", "node_y"]
    assert error(saved(result, tmp_path), source, inputs(proto, 1)) < 1e-5


def test_external_weights_stay_external_and_no_source_is_overwritten(tmp_path):
    proto = perceptron(width=128)
    source, target = files(tmp_path, proto, dynamic, use_external_data_format=True)
    result = ox.repair(source, inputs(proto, 1), candidate=target, max_error=0.05)
    assert error(saved(result, tmp_path), source, inputs(proto, 1)) <= 0.05
    assert (tmp_path / "repaired.onnx.data").exists()
    for path in (source, target, tmp_path / "quantized.onnx.data"):
        with pytest.raises(ox.InputError, match="made from that file"):
            result.save(path)


def test_an_executor_gives_the_same_repair(tmp_path):
    source, target = files(tmp_path, proto := convolutional(), qdq)
    repair = partial(ox.repair, source, inputs(proto, 2), candidate=target, max_error=0.06)
    with ThreadPoolExecutor(2) as executor:
        assert repair(executor=executor).to_json() == repair().to_json()
