"""The main job, on real models, against dumps from ONNX Runtime."""

import numpy as np
import pytest

import onnxscope as ox
from benchmarks.blame_accuracy import PAIRS, sparse
from benchmarks.faults import KINDS, Saboteur
from benchmarks.make_models import BUILDERS
from benchmarks.node_agreement import agreements
from benchmarks.ort_dumps import ort_dump
from onnxscope.comparison.confirmation import confirmed
from onnxscope.comparison.result import blame_of

MAIN = ["minilm", "resnet50", "distilgpt2"]
# pytest groups tests by the position of their parameter, so both lists start alike.
EVERY = dict.fromkeys([*MAIN, *BUILDERS])
on_main_models = pytest.mark.parametrize("run", MAIN, indirect=True)
on_every_model = pytest.mark.parametrize("run", EVERY, indirect=True)


@pytest.fixture(scope="module")
def run(request, real_model):
    path, inputs = real_model(request.param)
    if request.param == "kokoro":  # The same nodes on a shorter sound. Benchmarks use all of it.
        inputs["speed"] *= 4
    return path, inputs, ox.record(path, inputs), ort_dump(path, inputs)


@on_every_model
def test_each_node_agrees_with_onnx_runtime_on_the_same_inputs(run):
    path, inputs, trace, dump = run
    found = list(agreements(path, inputs, dump))
    assert [each for each in found if each.error > (1e-5 if each.is_float else 0)] == []
    assert all(np.isfinite(output).all() for output in trace.outputs.values())
    assert {each.node.id for each in found} == {s.node.id for s in trace.steps if not s.frames}
    assert all(step.kernel.startswith("onnxscope.") for step in trace.steps)


@on_every_model
def test_no_sound_node_is_blamed_whether_the_dump_is_full_or_sparse(run):
    _, _, trace, dump = run
    for share in (1, 0.05):
        assert ox.compare(trace, sparse(dump, [*trace.outputs], share)).culprits == []


@on_main_models
def test_a_clean_dump_of_a_float_model_is_ok(run):
    _, _, trace, dump = run
    comparison = ox.compare(trace, dump)
    assert comparison.ok
    assert len(comparison.findings) == len(dump)
    assert max(finding.local_error for finding in comparison.findings) < 1e-5
    for name, output in trace.outputs.items():
        np.testing.assert_allclose(output, dump[name], rtol=1e-4, atol=1e-4, strict=True)


@on_main_models
def test_each_planted_fault_is_the_one_culprit_and_two_give_two(run):
    path, inputs, trace, _ = run
    saboteur = Saboteur(path, inputs, seed=1)
    for kinds in (*zip(KINDS), PAIRS[0]):
        planted = saboteur.plant(*kinds)
        culprits = ox.compare(trace, planted.dump).culprits
        assert sorted(finding.value for finding in culprits) == sorted(planted.values), kinds


@on_main_models
def test_the_debugger_stops_at_the_faulty_node(run):
    path, inputs, *_ = run
    planted = Saboteur(path, inputs).plant("one element off by 5%")
    debugger = ox.debug(path, inputs, expected=planted.dump)
    debugger.break_on("mismatch")
    debugger.resume()
    assert planted.values[0] in debugger.last.outputs
    debugger.resume()
    assert debugger.done
    assert [finding.value for finding in debugger.comparison.culprits] == planted.values


@on_every_model
def test_onnx_runtime_as_a_device_has_no_culprit(run):
    path, inputs, ours, _ = run
    theirs = ox.record(path, inputs, device="ort")
    assert {step.device for step in theirs.steps} == {"ort:cpu"}
    assert set(theirs) == set(ours)
    assert ox.compare(theirs, ours).culprits == []


@on_main_models
def test_cupy_agrees_with_numpy(run, cuda):
    path, inputs, trace, _ = run
    on_gpu = ox.record(path, inputs, device=cuda)
    products = [step for step in on_gpu.steps if step.node.op_type in ("MatMul", "Conv", "Gemm")]
    assert {step.device for step in products} == {"cuda:0"}
    ox.assert_close(trace, on_gpu)


@pytest.mark.parametrize(
    ("quantized", "original", "operators"),
    [
        ("minilm-int8", "minilm", {"DequantizeLinear", "Mul"}),
        ("resnet50-qdq", "resnet50", {"Conv", "DequantizeLinear", "Gemm"}),
    ],
)
def test_substitution_bears_out_the_ranking(quantized, original, operators, real_model):
    comparison = ox.compare(ox.record(*real_model(quantized)), ox.record(*real_model(original)))
    assert {finding.node.op_type for finding in comparison.culprits} == operators
    assert len(comparison.weights) > 30
    assert len(str(comparison).splitlines()) <= 20
    ends = (comparison.culprits[:4], comparison.culprits[-4:])
    top, bottom = ([confirmed(blame_of(comparison), f).error_caused for f in end] for end in ends)
    assert sum(top) > 2 * sum(bottom)


def test_minilm_fused_or_in_float16_is_ok(real_model):
    plain = ox.record(*real_model("minilm"))
    half = ox.record(*real_model("minilm"), precision="float16")
    for converted in (ox.record(*real_model("minilm-fused")), half):
        ox.assert_close(converted, plain)
        ox.assert_close(plain, converted)
