"""The main job, on real models, against dumps from ONNX Runtime."""

import numpy as np
import pytest

import onnxscope as ox
from benchmarks.make_models import BUILDERS
from benchmarks.node_agreement import agreements
from benchmarks.ort_dumps import faulty_dump, one_element, ort_dump

FAULTS = {
    "one element off by 5%": one_element,
    "scaled by 1.002": lambda value: (1.002, 0),
    "one NaN": lambda value: one_element(value, np.nan),
}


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


def test_a_clean_dump_has_no_culprit(run):
    path, inputs, trace = run
    dump = ort_dump(path, inputs)
    comparison = ox.compare(trace, dump)
    assert comparison.ok
    assert len(comparison.findings) == len(dump)
    assert max(finding.local_error for finding in comparison.findings) < 1e-5
    for name, output in trace.outputs.items():
        np.testing.assert_allclose(output, dump[name], rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_misbehaving_node_is_the_one_culprit(run, fault):
    path, inputs, trace = run
    computed = [step.node.outputs[0] for step in trace.steps]
    activations = [
        n for n in computed if trace[n].dtype == np.float32 and 999 < trace[n].size < 1e6
    ]
    name = activations[np.random.default_rng(list(fault.encode())).integers(len(activations))]

    dump = faulty_dump(path, inputs, {name: FAULTS[fault](trace[name])})
    debugger = ox.debug(path, inputs, expected=dump)
    debugger.break_on("mismatch")
    debugger.resume()
    assert name in debugger.last.outputs
    debugger.resume()
    assert debugger.done
    assert [finding.value for finding in debugger.comparison.culprits] == [name]


def test_cupy_agrees_with_numpy(run, cuda):
    path, inputs, trace = run
    on_gpu = ox.record(path, inputs, device=cuda)
    products = [step for step in on_gpu.steps if step.node.op_type in ("MatMul", "Conv", "Gemm")]
    assert {step.device for step in products} == {"cuda:0"}
    ox.assert_close(trace, on_gpu)
