"""Against ONNX Runtime's CPU kernels, and for what those lack, against the unfused form."""

import ml_dtypes
import numpy as np
import pytest
from onnxruntime.capi._pybind_state import pack_fp4_weights_for_cuda_moe_gemm

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from tests.ops.microsoft.support import assert_agrees, codes, node, ort_run, run, unfused
from tests.support.models import floats, normal
from tests.support.oracle import assert_model_agrees, assert_same

EXPERTS, HIDDEN, INNER = 4, 64, 96
X, LOGITS = normal(2, 3, HIDDEN), normal(6, EXPERTS, seed=1)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
LIMITED = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.5}
TOP_2 = {"k": 2, "normalize_routing_weights": 1}


def layer(outputs, inputs, seed):
    return normal(EXPERTS, outputs, inputs, seed=seed) / 8, normal(EXPERTS, outputs, seed=seed + 1)


GATE, UP, DOWN = layer(INNER, HIDDEN, 2), layer(INNER, HIDDEN, 4), layer(HIDDEN, INNER, 6)
HALVES = [np.concatenate(pair, axis=1) for pair in zip(GATE, UP, strict=True)]
INTERLEAVED = [each[:, np.arange(2 * INNER).reshape(2, -1).T.ravel()] for each in HALVES]


@pytest.mark.parametrize("activation_type", [None, "gelu", "silu", "identity"])
@pytest.mark.parametrize(("k", "normalize"), [(None, None), (2, 0), (3, 1)])
def test_plain_experts(activation_type, k, normalize, device):
    options = {"activation_type": activation_type, "k": k, "normalize_routing_weights": normalize}
    assert_agrees("MoE", [X, LOGITS, *GATE, *DOWN], device, **options)


@pytest.mark.parametrize("options", [{}, LIMITED])
def test_interleaved_swiglu_of_packed_tokens_without_biases(options, device):
    inputs = [X.reshape(6, -1), LOGITS, INTERLEAVED[0], None, DOWN[0]]
    assert_agrees("MoE", inputs, device, **SWIGLU, **TOP_2, **options)


def test_equal_logits_and_the_transposed_shapes_of_older_exporters(device):
    up, down = GATE[0].reshape(EXPERTS, HIDDEN, INNER), DOWN[0].reshape(EXPERTS, INNER, HIDDEN)
    assert_agrees("MoE", [X, np.rint(LOGITS), up, GATE[1], down, DOWN[1]], device, k=2)


def dense(activation, gate=GATE[0], up=UP[0], down=DOWN[0], logits=LOGITS):
    """Run every expert on every token, and mix the top two. `activation` makes h from g and u."""
    text = f"""a = MatMul(x, gate) g = Add(a, gate_bias) b = MatMul(x, up) u = Add(b, up_bias)
        {activation}
        c = MatMul(h, down) each = Add(c, down_bias)
        best, chosen = TopK(logits, two) top = Softmax(best)
        shares = ScatterElements<axis=1>(none, chosen, top)
        y = Einsum<equation="eth,te->th">(each, shares)"""
    (y,) = unfused(
        text,
        gate=gate.mT,
        up=up.mT,
        down=down.mT,
        x=X.reshape(6, -1),
        logits=logits,
        gate_bias=GATE[1][:, None],
        up_bias=UP[1][:, None],
        down_bias=DOWN[1][:, None],
        two=np.array([2]),
        none=0 * logits,
        limit=floats(0.5),
        one=floats(1),
    )
    return [y.reshape(X.shape)]


SILU = "s = Sigmoid(g) t = Mul(g, s)"
CLIPPED = "low = Neg(limit) v = Min(u, limit) w = Max(v, low) l = Add(w, one)"
GEGLU = 't = Gelu<approximate="tanh">(g) h = Mul(t, u)'
AFTERWARDS = {"swiglu_limit": 0.5, "activation_beta": 1.0, "swiglu_limit_after_activation": 1}


@pytest.mark.parametrize(
    ("activation_type", "swiglu_fusion", "options", "activation"),
    [
        ("silu", 0, {}, f"{SILU} h = Mul(t, u)"),
        ("relu2", 0, {}, 'r = Relu(g) h = Einsum<equation="eti,eti,eti->eti">(r, r, u)'),
        ("swiglu", 0, {}, f"{SILU} h = Mul(t, u)"),
        ("swiglu", 2, {}, f"{SILU} h = Mul(t, u)"),
        ("swiglu", 1, AFTERWARDS, f"{SILU} {CLIPPED} m = Min(t, limit) h = Mul(m, l)"),
        ("geglu", 1, {}, GEGLU),
        ("geglu", 2, LIMITED, GEGLU),
    ],
)
def test_gates_that_only_cuda_has(activation_type, swiglu_fusion, options, activation, device):
    layers = [[*GATE, *DOWN, *UP], [*INTERLEAVED, *DOWN], [*HALVES, *DOWN]][swiglu_fusion]
    options = {"activation_type": activation_type, "swiglu_fusion": swiglu_fusion, **options}
    assert_same(run("MoE", [X, LOGITS, *layers], device, **TOP_2, **options), dense(activation))


def shares_of(op_type, logits, device, **options):
    """Each expert gives its own unit vector."""
    x, unit = np.zeros((len(logits), 4), np.float32), np.eye(4, dtype=np.float32)
    layer = [np.zeros((4, 4, 4), np.float32)]
    if op_type == "QMoE":
        layer = [np.zeros((4, 4, 2), np.uint8), 0 * unit]
    return run(op_type, [x, logits, *layer, None, *layer, unit], device, k=2, **options)[0]


def test_the_sparse_mixer_shares_only_among_logits_within_two_percent(device):
    logits = floats([1, 3, 2, 0], [100, 99, 50, 97.5], [-2, -1, -2.02, -9])
    first, second, third = 1 / (1 + np.exp([-1, -1.5, -0.02]))
    expected = floats([0, 1, 1, 0], [first, second, 0, 0], [third, 1, 0, 0])
    assert_same(shares_of("MoE", logits, device, use_sparse_mixer=1), expected)


def test_quantized_experts_normalize_only_if_asked(device):
    shares = shares_of("QMoE", np.log(floats([0.1, 0.4, 0.3, 0.2])), device)
    assert_same(shares, floats([0, 0.4, 0.3, 0]))


def test_half_precision_is_computed_in_float32(device):
    halves = [each.astype(np.float16) for each in (X, LOGITS, *GATE, *DOWN)]
    (wide,) = ort_run("MoE", [each.astype(np.float32) for each in halves], **TOP_2)
    assert_same(run("MoE", halves, device, **TOP_2), [wide.astype(np.float16)])


def test_no_tokens(device):
    assert run("MoE", [X[:0], LOGITS[:0], *GATE, *DOWN], device)[0].shape == (0, 3, HIDDEN)


def quantized(bits=4, block=None, has_zero_points=False, dtype=np.float32):
    """Return QMoE's inputs up to the zero points, for interleaved SwiGLU."""
    layers, zero_points = [], []
    for bias, inputs in ((INTERLEAVED[1], HIDDEN), (DOWN[1], INNER)):
        grid = (*bias.shape, inputs // block) if block else bias.shape
        scales = (1 + np.abs(normal(*grid))) / 2 ** (bits + 2)
        weights = codes(np.uint8, *bias.shape, inputs * bits // 8)
        layers += [weights, scales.astype(dtype), bias.astype(dtype)]
        packed = codes(np.uint8, *grid[:-1], -(-grid[-1] * bits // 8), seed=1)
        zero_points.append(packed if has_zero_points else None)
    return [X.astype(dtype), LOGITS.astype(dtype), *layers, None, None, None, *zero_points, None]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("block", [None, 32])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_integers(bits, block, has_zero_points, device):
    options = {"expert_weight_bits": bits, "block_size": block, **SWIGLU, **LIMITED, **TOP_2}
    assert_agrees("QMoE", quantized(bits, block, has_zero_points), device, **options)


def test_integers_of_three_bits(device):
    options = {"expert_weight_bits": 3, "block_size": 32, "weights_prepacked": 0}
    inputs = quantized(3, 32, dtype=np.float16)
    case = node("QMoE", inputs, weights_from=2, **options, **SWIGLU, **TOP_2)
    assert_model_agrees(*case, device)


@pytest.mark.parametrize("normalize", [0, 1])
def test_shares_that_are_given(normalize, device):
    inputs = [*quantized(), np.abs(normal(6, EXPERTS, seed=9))]
    assert_agrees("QMoE", inputs, device, k=2, normalize_routing_weights=normalize, **SWIGLU)


@pytest.mark.parametrize(
    ("quant_type", "block", "dtype"),
    [("fp4", 32, ml_dtypes.float8_e8m0fnu), ("nvfp4", 16, ml_dtypes.float8_e4m3fn)],
)
def test_float4_in_both_layouts(quant_type, block, dtype, device):
    inputs = [*quantized(4, block), None, floats(1, 2, 3, 4) / 2, floats(2, 1, 1, 3) / 2]
    inputs[3], inputs[6] = inputs[3].astype(dtype), inputs[6].astype(dtype)
    options = {"quant_type": quant_type, "block_size": block, "k": 2, **SWIGLU}
    prepacked = node("QMoE", inputs, weights_from=2, weights_prepacked=1, **options)
    assert_model_agrees(*prepacked, device)
    for position in (2, 5):
        _, n, half = inputs[position].shape
        turned = [pack_fp4_weights_for_cuda_moe_gemm(w, n, 2 * half) for w in inputs[position]]
        inputs[position] = np.reshape(turned, (EXPERTS, 2 * half, n // 2))
    assert_same(run("QMoE", inputs, device, **options), [*ort_dump(*prepacked).values()])


def test_float8_in_square_blocks_and_a_third_layer(device):
    layers, real = [], []
    for weights, bias in (GATE, DOWN, UP):
        small = weights.astype(ml_dtypes.float8_e4m3fn)
        scales = np.abs(normal(EXPERTS, *(-(-size // 64) for size in weights.shape[1:])))
        each = np.kron(scales, np.ones((64, 64), np.float32))[tuple(map(slice, weights.shape))]
        layers, real = [*layers, small, scales, bias], [*real, small.astype(np.float32) * each]
    options = {"quant_type": "fp8", "block_size": 64, "activation_type": "silu", **TOP_2}
    expected = dense(f"{SILU} h = Mul(t, u)", real[0], real[2], real[1])
    assert_same(run("QMoE", [X, LOGITS, *layers], device, **options), expected)


def test_float8_with_one_scale_for_each_expert(device):
    up, down = (weights.astype(ml_dtypes.float8_e4m3fn) for weights in (GATE[0], DOWN[0]))
    scales = floats(1, 2, 0.5, 3)
    inputs = [X, LOGITS, up, None, GATE[1], down, None, DOWN[1], *[None] * 7, scales, scales[::-1]]
    up, down = up * scales[:, None, None], down * scales[::-1, None, None]
    expected = ort_run("MoE", [X, LOGITS, up, GATE[1], down, DOWN[1]], k=2)
    assert_same(run("QMoE", inputs, device, quant_type="fp8", k=2), expected)


def test_each_layer_can_have_its_own_width(device):
    narrow, wide = quantized(4), quantized(8)
    pairs = np.stack([narrow[2] & 15, narrow[2] >> 4], -1).reshape(EXPERTS, -1, HIDDEN)
    widened = [*narrow[:2], pairs + np.uint8(120), *narrow[3:5], *wide[5:]]
    expected = ort_run("QMoE", widened, expert_weight_bits=8, **SWIGLU, **TOP_2)
    mixed = run("QMoE", narrow[:5] + wide[5:], device, fc2_expert_weight_bits=8, **SWIGLU, **TOP_2)
    assert_same(mixed, expected)


def test_integers_that_are_tiled_for_a_provider_are_left_to_onnx_runtime(monkeypatch):
    case = node("QMoE", quantized(4, 32), weights_prepacked=1, block_size=32, **SWIGLU)
    monkeypatch.setattr("onnxscope.runtime.sessions.ort_providers.ort_schemas", dict)
    with pytest.raises(ox.ModelError, match=r"no kernel for .*QMoE .* with weights_prepacked=1"):
        ox.Evaluator(case[0])


@pytest.mark.parametrize(
    ("changes", "attributes", "message"),
    [
        ({}, {"k": 5}, "k must be from 1 to the 4 experts"),
        ({}, {"use_sparse_mixer": 1}, "use_sparse_mixer needs k=2"),
        ({}, {"activation_type": "tanh"}, "activation_type is 'tanh', not one of"),
        ({}, {"swiglu_fusion": 3}, "swiglu_fusion is 3"),
        ({}, {"swiglu_fusion": 0}, "either fc3_experts_weights, or a swiglu_fusion"),
        ({}, {"quant_type": "nf4"}, "quant_type is 'nf4'"),
        ({}, {"quant_type": "wfp4afp8"}, "does not round activations to float8"),
        ({}, {"fc2_expert_weight_bits": 5}, "fc2_expert_weight_bits is 5"),
        ({}, {"block_size": 32}, r"fc1_scales must have shape \(4, 192, 2\)"),
        ({1: LOGITS[:2]}, {}, r"router_probs must have shape \(6, any\)"),
        ({2: codes(np.uint8, 4, 96, 32)}, {}, r"fc1_experts_weights must have shape \(4, 192, 32"),
        ({6: None}, {}, "lacks the input 'fc2_scales'"),
    ],
)
def test_invalid(changes, attributes, message):
    inputs = dict(enumerate(quantized())) | changes
    with pytest.raises(ox.NodeError, match=message):
        run("QMoE", list(inputs.values()), **SWIGLU | attributes)
