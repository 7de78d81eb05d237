"""Each fold is written out by the operators' definitions, or made by a real optimiser."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import onnxscope as ox
from tests.comparison.alignment.support import computed, matrix, model, renamed, run, vector
from tests.support.comparing import culprits
from tests.support.models import normal

f32 = np.float32
GAIN, SHIFT, MEAN = np.abs(vector(11)) + f32(0.5), vector(12), vector(13) / 5
NORM = {"g": GAIN, "h": SHIFT, "mean": MEAN, "var": np.ones(16, f32)}
W, B, V = matrix(1), vector(2), matrix(3)
HEADS = {"heads": [32, 4, 4], "rows": [32, 16]}
IMAGE = {"image": [2, 16, 4, 4], "rows": [32, 16], "K": normal(16, 16, 3, 3, seed=4) / 12}
SPLIT = "r = Reshape(b, heads) t = Transpose<perm = [0, 2, 1]>(r)"
ATTEND = "s = MatMul({}, {}) p = Softmax(s) o = Reshape(p, rows)"
BATCH_NORM = "n = BatchNormalization<epsilon = 0.0>(a, g, h, mean, var)"


def conv_and_norm(name, wrong):
    kernel = W[:, :, None, None]
    start, end = "i = Reshape(u, image)", "o = Reshape(c, rows)"
    return (
        f"{start} a = Conv(i, W) {BATCH_NORM} p = Pad(n, pads) c = Conv(p, K) {end}",
        {"W": kernel, "pads": [0, 0, 1, 1, 0, 0, 1, 1], **NORM, **IMAGE},
        f"{start} {name} = Conv(i, W, B) c = Conv<pads = [1, 1, 1, 1]>({name}, K) {end}",
        {"W": kernel * GAIN[:, None, None, None] * wrong, "B": SHIFT - MEAN * GAIN, **IMAGE},
    )


def gemm_and_norm(name, wrong):
    return (
        f"a = Gemm(u, W, B) {BATCH_NORM} o = Relu(n)",
        {"W": W, "B": B, **NORM},
        f"{name} = Gemm(u, W, B) o = Relu({name})",
        {"W": W * GAIN * wrong, "B": (B - MEAN) * GAIN + SHIFT},
    )


def scale_after_moves(name, wrong, scale=0.5):
    start = f"a = MatMul(u, W) b = Add(a, B) {SPLIT}"
    flat = np.broadcast_to(f32(scale), (4, 4)).T.ravel()
    return (
        f"{start} m = Mul(t, k) {ATTEND.format('m', 'm')}",
        {"W": W, "B": B, "k": f32(scale), **HEADS},
        f"{start.replace('t =', f'{name} =')} {ATTEND.format(name, name)}",
        {"W": W * flat * wrong, "B": B * flat, **HEADS},
    )


def scale_after_scores(wrong):
    start = f"a = MatMul(u, W) b = Add(a, B) {SPLIT} k = Reshape(u, heads) s = MatMul(t, k)"
    return (
        f"{start} d = Div(s, two) p = Softmax(d) o = Reshape(p, rows)",
        {"W": W, "B": B, "two": f32(2), **HEADS},
        f"{start} p = Softmax(s) o = Reshape(p, rows)",
        {"W": W / 2 * wrong, "B": B / 2, **HEADS},
    )


def scale_before(wrong):
    return (
        "m = Mul(u, g) a = MatMul(m, W) o = Relu(a)",
        {"W": W, "g": GAIN},
        "a = MatMul(u, W) o = Relu(a)",
        {"W": W * GAIN[:, None] * wrong},
    )


def equalised(wrong):
    body = "a = Gemm(u, W, B) r = Relu(a) b = MatMul(r, V) s = Relu(b) o = MatMul(s, U)"
    first, second = GAIN, GAIN[::-1]
    moved = {"V": V / first[:, None] * second, "U": matrix(5) / second[:, None]}
    weights = {"W": W * first * wrong, "B": B * first, **moved}
    return body, {"W": W, "B": B, "V": V, "U": matrix(5)}, body, weights


SEEN_IN_A_DUMP = {
    "conv named as the conv": lambda wrong: conv_and_norm("a", wrong),
    "conv named as the norm": lambda wrong: conv_and_norm("n", wrong),
    "gemm named as the gemm": lambda wrong: gemm_and_norm("a", wrong),
    "gemm named as the norm": lambda wrong: gemm_and_norm("n", wrong),
    "scalar named as the move": lambda wrong: scale_after_moves("t", wrong),
    "scalar named as the Mul": lambda wrong: scale_after_moves("m", wrong),
    "slight scalar": lambda wrong: scale_after_moves("t", wrong, 1.0001),
    "vector named as the move": lambda wrong: scale_after_moves("t", wrong, GAIN[:4]),
    "vector named as the Mul": lambda wrong: scale_after_moves("m", wrong, GAIN[:4]),
    "scores": scale_after_scores,
    "later weight": scale_before,
}
FOLDS = {**SEEN_IN_A_DUMP, "equalised": equalised}


def models(fold, wrong=1, first=1, last=1):
    """Return the original and the folded model, each between two layers that the fold leaves."""

    def whole(body, weights, first=1, last=1):
        ends = {"F": matrix(6) * f32(first), "L": matrix(7) * f32(last)}
        text = f"f = MatMul(x, F) u = Tanh(f) {body} z = Tanh(o) y = MatMul(z, L)"
        return model(text, **ends, **weights)

    parts = FOLDS[fold](f32(wrong))
    return whole(*parts[:2]), whole(*parts[2:], first, last)


def both_orders(original, folded):
    a, b = run(original), run(folded)
    return ox.compare(a, b), ox.compare(b, a)


@pytest.mark.parametrize("rename", [str, "their_{}".format], ids=["same names", "renamed"])
@pytest.mark.parametrize("fold", FOLDS)
def test_a_correct_fold_has_no_culprit_and_no_weight_that_differs(fold, rename):
    original, folded = models(fold)
    for comparison in both_orders(original, renamed(folded, rename)):
        assert comparison.ok, comparison
        assert not comparison.weights


@pytest.mark.parametrize("wrong", [1.01, -1])
@pytest.mark.parametrize("fold", FOLDS)
def test_a_wrong_fold_has_a_culprit(fold, wrong):
    original, folded = models(fold, wrong)
    dump = ox.compare(run(original), computed(run(folded)))
    for comparison in (*both_orders(original, folded), dump):
        found = {finding.value for finding in comparison.culprits}
        assert found
        assert found.isdisjoint("fuy")


@pytest.mark.parametrize("factor", [1.01, -3])
@pytest.mark.parametrize(("layer", "value", "weight"), [("first", "f", "F"), ("last", "y", "L")])
@pytest.mark.parametrize("fold", FOLDS)
def test_a_fault_beside_a_fold_is_the_only_culprit(fold, layer, value, weight, factor):
    original, folded = models(fold, **{layer: factor})
    for comparison in both_orders(original, folded):
        assert [finding.value for finding in comparison.culprits] == [value]
        assert [each.name for each in comparison.weights] == [weight]
    if fold in SEEN_IN_A_DUMP:
        assert culprits(run(original), computed(run(folded))) == [value]


@pytest.mark.parametrize(
    ("fold", "kept"),
    [(fold, kept) for fold in SEEN_IN_A_DUMP for kept in (None, "aby", "by", "abny")]
    + [("scalar named as the move", "ay"), ("scores", "ay")],
)
def test_a_dump_of_a_folded_model_is_sound(fold, kept):
    original, folded = map(run, models(fold))
    dump = {name: folded[name] for name in kept or folded if name in folded}
    comparison = ox.compare(original, dump)
    assert comparison.ok, comparison
    assert not comparison.weights


@pytest.mark.parametrize("fold", SEEN_IN_A_DUMP)
def test_a_dump_of_a_folded_model_is_sound_under_foreign_names(fold):
    original, folded = models(fold)
    comparison = ox.compare(run(original), computed(run(renamed(folded))))
    assert comparison.ok, comparison


@pytest.mark.parametrize("kept", [None, "ay"])
@pytest.mark.parametrize("fold", FOLDS)
def test_a_value_that_was_edited_afterwards_is_no_fold(fold, kept):
    trace = run(models(fold)[0])
    dump = {name: trace[name] for name in kept or computed(trace)}
    assert culprits(trace, dump | {"a": trace["a"] * f32(1.1)}) == ["a"]


@pytest.mark.parametrize("extra", ["", "spare = Neg(x)"])
def test_a_scaled_weight_is_blamed_even_if_a_normalisation_hides_it(extra):
    body = "a = MatMul(x, W) n = LayerNormalization<epsilon = 0.0>(a, g) y = MatMul(n, V)"
    sound, scaled = model(body, W=W, V=V, g=GAIN), model(f"{body} {extra}", W=W * 2, V=V, g=GAIN)
    for comparison in both_orders(sound, scaled):
        assert [finding.value for finding in comparison.culprits] == ["a"]
        assert [weight.name for weight in comparison.weights] == ["W"]


def test_two_faults_that_nearly_cancel_are_two_culprits():
    body = "a = MatMul(x, W) r = Relu(a) y = MatMul(r, V)"
    faulty = model(body, W=W * f32(1.1), V=V * f32(0.925))
    for comparison in both_orders(model(body, W=W, V=V), faulty):
        assert {finding.value for finding in comparison.culprits} == {"a", "y"}
        assert {weight.name for weight in comparison.weights} == {"W", "V"}


@pytest.mark.parametrize("fold", FOLDS)
def test_the_debugger_does_not_stop_at_a_fold(fold):
    original, folded = models(fold, last=2)
    expected = run(folded)
    debugger = ox.debug(original, [expected["x"]], expected=expected)
    debugger.break_on("mismatch")
    debugger.resume()
    assert debugger.last.node.outputs == ("y",)


def test_a_fold_inside_a_function_is_sound():
    def calling(body):
        source = model("y = local.F(x)")
        source.opset_import.add(domain="local", version=1)
        header = '<domain: "local", opset_import: ["": 20]> F (p) => (q)'
        source.functions.append(onnx.parser.parse_function(f"{header} {{ {body} }}"))
        return source

    start = "w = Constant<value_float = {}>() a = Mul(p, w) r = Relu(a)".format
    original = calling(f"{start(3.0)} k = Constant<value_float = 2.0>() m = Mul(r, k) q = Sin(m)")
    assert all(each.ok for each in both_orders(original, calling(f"{start(6.0)} q = Sin(r)")))


def test_a_fold_by_onnx_runtime_is_sound(tmp_path):
    original, _ = models("conv named as the conv")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "folded.onnx")
    onnxruntime.InferenceSession(original.SerializeToString(), options)
    folded = onnx.load(tmp_path / "folded.onnx")
    assert "BatchNormalization" not in {node.op_type for node in folded.graph.node}
    for comparison in both_orders(original, folded):
        assert comparison.ok
        assert not comparison.weights


RELUS = (
    "[a] a = MatMul(x, W) [r] r = Relu(a) [b] b = MatMul(r, V) [s] s = Relu(b) [y] y = MatMul(s, U)"
)


def test_a_relu_that_a_quantizer_dropped_is_not_missing_from_a_sparse_dump(tmp_path):
    original = run(model(RELUS, W=W, V=V, U=matrix(5)))

    class Batches(quantization.CalibrationDataReader):
        def __init__(self):
            self.left = [{"x": original["x"]}]

        def get_next(self):
            return self.left.pop() if self.left else None

    quantization.quantize_static(model(RELUS, W=W, V=V, U=matrix(5)), tmp_path / "q", Batches())
    quantized = run(tmp_path / "q")
    assert quantized["r"].min() < 0
    dump = {name: quantized[name] for name in "rsy"}
    found = {f.value: f for f in ox.compare(original, dump).findings if f.other_name}
    assert {name: f.other_name for name, f in found.items()} == {"a": "r", "b": "s", "y": "y"}
    assert ox.compare(original, dump, rtol=0.1).ok


def test_a_relu_that_is_really_missing_from_a_sparse_dump_is_the_culprit():
    weights = {"W": W, "V": V, "U": matrix(5)}
    faulty = run(model(RELUS.replace("Relu(a)", "Identity(a)"), **weights))
    assert culprits(run(model(RELUS, **weights)), {n: faulty[n] for n in "rsy"}) == ["r"]


def test_a_folded_bias_is_no_weight_that_differs():
    weights = {"W": normal(16, 16, 1, 1), "image": IMAGE["image"]}
    original = model(
        f"i = Reshape(x, image) a = Conv(i, W) {BATCH_NORM} y = Relu(n)", "y", **weights, **NORM
    )
    weights |= {"W": weights["W"] * GAIN[:, None, None, None], "B": SHIFT - MEAN * GAIN}
    folded = model("i = Reshape(x, image) n = Conv(i, W, B) y = Relu(n)", "y", **weights)
    assert not any(each.weights for each in both_orders(original, folded))
