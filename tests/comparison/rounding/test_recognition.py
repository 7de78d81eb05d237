"""Coarser arithmetic is named once, is no node's fault, and hides none."""

import itertools
import json
import re

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from onnxscope.runtime.sessions.ort import OrtRuntime
from onnxscope.runtime.sessions.runtime import Runtime
from tests.support.comparing import culprits
from tests.support.models import normal, single, weighted
from tests.support.runtimes import rewriting

f32, DEPTH = np.float32, 8
WEIGHTS = {f"w{i}": normal(128, 128, seed=i) * f32(0.12) for i in range(DEPTH)}
LAYERS = " ".join(f"m{i} = MatMul(r{i}, w{i}) r{i + 1} = Relu(m{i})" for i in range(DEPTH))
DEEP = weighted(f"g (float[32, 128] r0) => (float[32, 128] r{DEPTH}) {{ {LAYERS} }}", **WEIGHTS)
X = normal(32, 128, seed=99)


def tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(f32)


def truncated(x):
    return (x.view(np.uint32) & 0xFFFFE000).view(f32)


def half(x):
    return x.astype(np.float16).astype(f32)


def brain(x):
    return x.astype(ml_dtypes.bfloat16).astype(f32)


def summed_in_half(x, w):
    total = np.zeros((len(x), w.shape[1]), f32)
    for column, row in zip(half(x).T, half(w), strict=True):
        total = half(total + np.outer(column, row))
    return total


# How each multiplies, how it stores a result, and a gain that is a fault there.
DEVICES = {
    "computes its products in TF32": (lambda x, w: tf32(x) @ tf32(w), f32, 1.01),
    "its products in TF32": (lambda x, w: truncated(x) @ truncated(w), f32, 1.01),
    "computes its products in bfloat16": (lambda x, w: brain(x) @ brain(w), f32, 1.06),
    "stores its weights in float16": (lambda x, w: x @ half(w), f32, 1.01),
    "stores its weights in bfloat16": (lambda x, w: x @ brain(w), f32, 1.06),
    "computes in float16": (lambda x, w: half(x) @ half(w), half, 1.01),
    "computes in bfloat16": (lambda x, w: brain(x) @ brain(w), brain, 1.06),
    "computes in float16, and adds up its sums in float16": (summed_in_half, half, 1.1),
}
TF32 = DEVICES["computes its products in TF32"]


def dump(product, stored, gain, faulty=None):
    values, x = {}, X
    for i in range(DEPTH):
        gains = {name: f32(gain if name == faulty else 1) for name in (f"m{i}", f"r{i + 1}")}
        values[f"m{i}"] = m = stored(product(x, WEIGHTS[f"w{i}"]) * gains[f"m{i}"])
        values[f"r{i + 1}"] = x = stored(np.maximum(m, 0) * gains[f"r{i + 1}"])
    return values


@pytest.fixture(scope="module")
def trace():
    return ox.record(DEEP, [X])


def headline(comparison):
    return str(comparison).splitlines()[0]


@pytest.mark.parametrize("words", DEVICES)
def test_it_is_the_headline_and_is_ok_only_if_allowed(trace, words):
    theirs = dump(*DEVICES[words])
    comparison = ox.compare(trace, theirs)
    assert re.fullmatch(
        rf"No faulty node. The other side (computes )?{words}\.", headline(comparison)
    )
    allow = next(name for name in ("tf32", "bfloat16", "float16") if name in words.lower())
    assert not comparison.ok
    assert f"allow={allow!r}" in " ".join(str(comparison).split())
    assert ox.compare(trace, theirs, allow=allow).ok
    assert not ox.compare(trace, theirs, allow="int8").ok
    assert ox.compare(trace, theirs, allow="tf32").ok == (allow == "tf32")


@pytest.mark.parametrize("faulty", ["m0", "m4", "r5"])
@pytest.mark.parametrize("words", DEVICES)
def test_a_fault_among_such_nodes_is_the_only_culprit(trace, words, faulty):
    comparison = ox.compare(trace, dump(*DEVICES[words], faulty))
    assert [finding.value for finding in comparison.culprits] == [faulty]
    assert words in " ".join(str(comparison).split())


def test_in_tf32_other_nodes_are_held_to_float32(trace):
    assert culprits(trace, dump(*TF32[:2], 1.0002, "r5")) == ["r5"]


@pytest.mark.parametrize("words", [*DEVICES][:7])
def test_the_outputs_alone_show_it(trace, words):
    comparison = ox.compare(trace, {"r8": dump(*DEVICES[words])["r8"]})
    assert headline(comparison).startswith("No faulty node")
    assert words in headline(comparison)


def test_a_small_fault_far_upstream_is_not_taken_for_it(trace):
    weights = WEIGHTS | {"w0": WEIGHTS["w0"] * (1 + normal(128, 128, seed=77) / 1000)}
    x = X
    for weight in weights.values():
        x = np.maximum(x @ weight, 0)
    assert culprits(trace, {"r8": x}) == ["r8"]


@pytest.mark.parametrize("coarse", [lambda x, w: tf32(x) @ tf32(w), lambda x, w: half(x @ w)])
def test_one_node_alone_is_a_fault(trace, coarse):
    theirs = dump(lambda x, w: coarse(x, w) if w is WEIGHTS["w3"] else x @ w, f32, 1)
    (culprit,) = ox.compare(trace, theirs).culprits
    assert (culprit.value, culprit.explanation[:10]) == ("m3", "Here alone")
    assert ox.compare(trace, theirs, allow="float16").ok


def test_products_that_are_all_scaled_are_faults_even_if_tf32_is_allowed(trace):
    theirs = dump(lambda x, w: x @ w * f32(1.0004), f32, 1)
    assert len(culprits(trace, theirs)) == len(culprits(trace, theirs, allow="tf32")) == DEPTH


def test_either_trace_can_be_the_coarse_one(trace, tmp_path):
    coarse = ox.record(DEEP, [X], new_ops={"MatMul": TF32[0]})
    coarse.save(saved := tmp_path / "coarse.onnxtrace")
    for side in (coarse, saved):
        assert "No faulty node. The actual run computes its" in headline(ox.compare(side, trace))
        assert "No faulty node. The expected run computes its" in headline(ox.compare(trace, side))


def test_a_debugger_does_not_stop_at_the_first_product():
    for options in ({"expected": dump(*TF32)}, {"against": {"new_ops": {"MatMul": TF32[0]}}}):
        debugger = ox.debug(DEEP, [X], **options)
        debugger.step()
        assert [finding.verdict for finding in debugger.comparison.findings] == ["match"]


def test_a_sweep_says_why_it_is_not_ok():
    candidate = {"new_ops": {"MatMul": TF32[0]}}
    result = ox.sweep(DEEP, [[X]], candidate=candidate)
    assert (result.ok, result.samples[0].culprit) == (False, None)
    assert "TF32" in str(result)
    assert json.loads(ox.sweep(DEEP, [[X]], candidate=candidate, allow="tf32").to_json())["ok"]


def test_an_input_that_the_device_shows_rounded_is_the_same_input(trace):
    theirs = dump(*DEVICES["computes in float16"]) | {"r0": half(X)}
    assert (
        headline(ox.compare(trace, theirs)) == "No faulty node. The other side computes in float16."
    )


def test_a_model_whose_weights_were_converted_asks_for_it(trace):
    casts = " ".join(f"{name} = Cast<to = 1>({name}_half)" for name in WEIGHTS)
    text = f"g (float[32, 128] r0) => (float[32, 128] r{DEPTH}) {{ {casts} {LAYERS} }}"
    weights = {f"{name}_half": weight.astype(np.float16) for name, weight in WEIGHTS.items()}
    converted = ox.record(weighted(text, **weights), [X])
    assert ox.compare(converted, trace).ok
    assert ox.compare(trace, converted).ok


def blocked(level):
    text = f"""g (float[8, 256] x) => (float[8, 256] y) {{ y = com.microsoft.MatMulNBits
        <K = 256, N = 256, bits = 4, block_size = 32, accuracy_level = {level}>(x, b, s) }}"""
    random = np.random.default_rng(1)
    codes = random.integers(0, 256, (256, 8, 16), dtype=np.uint8)
    return weighted(text, b=codes, s=(random.random(2048) * 0.01 + 0.01).astype(f32))


def test_int8_activations_are_sound_where_the_model_asks_for_them():
    inputs = {"x": normal(8, 256)}
    theirs = ort_dump(blocked(4), inputs)
    assert ox.compare(ox.record(blocked(4), inputs), theirs).ok
    assert culprits(ox.record(blocked(4), inputs), {"y": theirs["y"] * f32(1.06)}) == ["y"]


def test_int8_activations_that_nothing_asks_for_need_allow():
    x = normal(8, 256)
    blocks = x.reshape(8, 8, 32)
    steps = np.abs(blocks).max(-1, keepdims=True) / 127
    theirs = ort_dump(blocked(0), {"x": (np.rint(blocks / steps) * steps).reshape(x.shape)})
    assert culprits(ox.record(blocked(0), [x]), theirs) == ["y"]
    assert ox.compare(ox.record(blocked(0), [x]), theirs, allow="int8").ok


def test_a_tolerance_that_is_given_is_all_that_counts(trace):
    assert ox.compare(trace, dump(*TF32), rtol=0.01).ok
    assert len(culprits(trace, dump(*TF32), rtol=1e-5)) == DEPTH


def test_allow_is_checked(trace):
    with pytest.raises(ox.InputError, match=r"allow is one of 'tf32'.*not 'fp16'"):
        ox.compare(trace, trace, allow="fp16")


def layers(*sizes, dtype=f32, positive=False):
    """Return a small network, its input and its weights."""
    shapes = enumerate(itertools.pairwise(sizes))
    weights = [normal(*shape, seed=i) / f32(shape[0] ** 0.5) for i, shape in shapes]
    x = normal(4 if sizes[-1] > 2 else 1, sizes[0], seed=50)
    x, *weights = ((np.abs(v) if positive else v).astype(dtype) for v in (x, *weights))
    steps = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(len(weights)))
    kind = "float" if dtype is f32 else "float16"
    text = f"g ({kind}[N, {sizes[0]}] v0) => (v{len(weights)}) {{ {steps} }}"
    return ox.record(weighted(text, **{f"w{i}": w for i, w in enumerate(weights)}), [x]), x, weights


def through(x, weights, product, gains=()):
    values = {}
    for i, weight in enumerate(weights):
        gain = f32(gains[i] if i < len(gains) else 1)
        values[f"v{i + 1}"] = x = (product(x.astype(f32), weight.astype(f32)) * gain).astype(
            x.dtype
        )
    return values


@pytest.mark.parametrize("sizes", [(64, 64), (16, 32, 2), (64, 64, 64)])
def test_a_small_model_shows_it_too(sizes):
    trace, x, weights = layers(*sizes)
    assert "No faulty node" in headline(ox.compare(trace, through(x, weights, TF32[0])))
    assert culprits(trace, through(x, weights, TF32[0], [1.01])) == ["v1"]


@pytest.mark.parametrize(("size", "positive"), [(64, False), (1024, False), (256, True)])
def test_a_float16_model_may_sum_in_float16(size, positive):
    trace, x, weights = layers(size, size, size, dtype=np.float16, positive=positive)
    comparison = ox.compare(trace, through(x, weights, summed_in_half))
    # Sums of positive terms are so alike that their rounding picks another winner.
    assert (comparison.culprits, comparison.ok) == ([], not positive)
    assert "adds up its sums in float16" in headline(comparison)


def test_the_noise_of_such_sums_hides_no_factor():
    trace, x, weights = layers(*[256] * 5, dtype=np.float16)
    assert culprits(trace, through(x, weights, summed_in_half, [1, 1.01])) == ["v2"]


def test_allowing_float16_does_not_take_one_node_in_bfloat16_for_such_sums(trace):
    def product(x, w):
        return brain(x) @ brain(w) if w is WEIGHTS["w3"] else half(x) @ half(w)

    assert culprits(trace, dump(product, half, 1), allow="float16") == ["m3"]


def test_one_node_that_asks_for_int8_does_not_do_so_for_another():
    inputs, models = {"x": normal(8, 256)}, [blocked(4), blocked(4)]
    for model, level in zip(models, (0, 4), strict=True):
        model.graph.node.append(blocked(level).graph.node[0])
        model.graph.node[1].input[0], model.graph.node[1].output[0] = "y", "z"
    assert culprits(ox.record(models[0], inputs), ort_dump(models[1], inputs)) == ["z"]


def test_a_paused_debugger_says_what_it_has_found():
    debugger = ox.debug(DEEP, [X], expected=dump(*TF32))
    debugger.step()
    assert "so far. The other side computes its products in TF32." in headline(debugger.comparison)


def test_strings_are_no_specimen():
    trace = ox.record(*single("Identity", [np.array(["a", "b"], object)]))
    assert culprits(trace, {"y0": normal(2)}) == ["y0"]


@pytest.mark.parametrize("is_set", [False, True])
def test_tf32_that_the_user_turned_on_in_cupy_is_asked_for(trace, cuda, monkeypatch, is_set):
    monkeypatch.setenv("CUPY_TF32", str(int(is_set)))
    coarse = ox.record(DEEP, [X], device=cuda, new_ops={"MatMul": TF32[0]})
    for comparison in (ox.compare(coarse, trace), ox.compare(trace, coarse)):
        assert (comparison.culprits, comparison.ok) == ([], is_set)


@pytest.mark.parametrize(
    ("options", "allow"),
    [
        ({}, None),
        ({"use_tf32": 0}, None),
        ({"use_tf32": 1}, "tf32"),
        ({"trt_fp16_enable": True}, "float16"),
        ({"precision": "FP16"}, "float16"),
        ({"trt_bf16_enable": "1"}, "bfloat16"),
    ],
)
def test_so_is_what_the_user_set_in_a_providers_options(options, allow):
    assert OrtRuntime(ox.OrtDevice(options=options)).details().get("allow") == allow


@pytest.mark.parametrize("only_unexposed", [False, True])
def test_a_device_that_states_a_half_type_may_use_it_for_any_node(
    only_unexposed, register, monkeypatch
):
    """OpenVINO chooses node by node, so too few values bear the mark for a survey."""

    def round_one_value(graph):
        nodes = [*graph.node]
        makers = [n for n, node in enumerate(nodes) if node.output[0] == "r4"]
        if makers and not (only_unexposed and len(graph.output) > 1):
            nodes[makers[0]].output[0] = "wide"
            down = helper.make_node("Cast", ["wide"], ["narrow"], to=TensorProto.BFLOAT16)
            up = helper.make_node("Cast", ["narrow"], ["r4"], to=TensorProto.FLOAT)
            graph.node.insert(makers[0] + 1, up)
            graph.node.insert(makers[0] + 1, down)

    register("npu", rewriting(round_one_value))
    ours = ox.record(DEEP, [X])
    assert ox.compare(ox.record(DEEP, [X], device="npu"), ours).culprits

    details = Runtime.details
    stating = {"inference_precision": "bfloat16"}
    monkeypatch.setattr(Runtime, "details", lambda self: details(self) | stating)
    theirs = ox.record(DEEP, [X], device="npu")
    for sides in ((theirs, ours), (ours, theirs)):
        comparison = ox.compare(*sides)
        assert (comparison.ok, comparison.culprits) == (False, []), comparison
        assert "computes in bfloat16" in str(comparison)
        assert ox.compare(*sides, allow="bfloat16").ok
