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


@pytest.fixture(scope="module", params=["minilm", "resnet50", "distilgpt2"])
def run(request, real_model):
    path, inputs = real_model(request.param)
    return path, inputs, ox.record(path, inputs)


@pytest.mark.parametrize("name", BUILDERS)
def test_each_node_agrees_with_onnx_runtime_on_the_same_inputs(name, real_model):
    path, inputs = real_model(name)
    found = list(agreements(path, inputs))
    assert [each for each in found if each.error > (1e-5 if each.is_float else 0)] == []
    trace = ox.record(path, inputs)
    assert all(np.isfinite(output).all() for output in trace.outputs.values())
    assert {each.node.id for each in found} == {s.node.id for s in trace.steps if not s.frames}
    assert all(step.kernel.startswith("onnxscope.") for step in trace.steps)


@pytest.mark.parametrize("name", BUILDERS)
def test_no_sound_node_is_blamed_whether_the_dump_is_full_or_sparse(name, real_model):
    trace, dump = ox.record(*real_model(name)), ort_dump(*real_model(name))
    for share in (1, 0.05):
        assert ox.compare(trace, sparse(dump, [*trace.outputs], share)).culprits == []


def test_a_clean_dump_of_a_float_model_is_ok(run):
    path, inputs, trace = run
    dump = ort_dump(path, inputs)
    comparison = ox.compare(trace, dump)
    assert comparison.ok
    assert len(comparison.findings) == len(dump)
    assert max(finding.local_error for finding in comparison.findings) < 1e-5
    for name, output in trace.outputs.items():
        np.testing.assert_allclose(output, dump[name], rtol=1e-4, atol=1e-4, strict=True)


def test_each_planted_fault_is_the_one_culprit_and_two_give_two(run):
    path, inputs, trace = run
    saboteur = Saboteur(path, inputs, seed=1)
    for kinds in (*zip(KINDS), PAIRS[0]):
        planted = saboteur.plant(*kinds)
        culprits = ox.compare(trace, planted.dump).culprits
        assert sorted(finding.value for finding in culprits) == sorted(planted.values), kinds


def test_the_debugger_stops_at_the_faulty_node(run):
    path, inputs, _ = run
    planted = Saboteur(path, inputs).plant("one element off by 5%")
    debugger = ox.debug(path, inputs, expected=planted.dump)
    debugger.break_on("mismatch")
    debugger.resume()
    assert planted.values[0] in debugger.last.outputs
    debugger.resume()
    assert debugger.done
    assert [finding.value for finding in debugger.comparison.culprits] == planted.values


@pytest.mark.parametrize("name", BUILDERS)
def test_onnx_runtime_as_a_device_has_no_culprit(name, real_model):
    theirs, ours = (ox.record(*real_model(name), device=device) for device in ("ort", "cpu"))
    assert {step.device for step in theirs.steps} == {"ort:cpu"}
    assert set(theirs) == set(ours)
    assert ox.compare(theirs, ours).culprits == []


def test_cupy_agrees_with_numpy(run, cuda):
    path, inputs, trace = run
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
