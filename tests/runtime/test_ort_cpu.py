"""An operator that ONNX Runtime only has a schema for is refused before anything runs."""

import onnx
import onnxruntime
import pytest
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as bindings

import onnxscope as ox
from onnxscope import backend
from onnxscope.model.loading import load
from onnxscope.ops.registry import KERNELS
from onnxscope.runtime import ort_cpu
from onnxscope.runtime.sessions.ort_providers import ort_schema, ort_schemas
from tests.support.models import floats, normal, single

CUDA_ONLY = single("ComplexMul", [normal(3, 2)] * 2, domain="com.microsoft", opset=1)
ADVICE = r"ComplexMul.* no kernel for it on the CPU.*'ort:cuda'.*without this fusion.*new_ops"
ON_THE_CPU = {(kernel.domain, kernel.op_name) for kernel in bindings.get_all_opkernel_def()}


def bare(schema):
    """Return a model of one node that has the least inputs, without types, and no attribute."""
    inputs = [f"x{i}" for i in range(schema.min_input)]
    node = helper.make_node(schema.name, inputs, ["y"], domain=schema.domain)
    return load(node, opsets={"": 20, schema.domain: schema.since_version})


def test_just_those_without_a_cpu_kernel_are_refused():
    refused, lacking = set(), set()
    for operator, schemas in ort_schemas().items():
        if operator in KERNELS or onnx.defs.has(operator[1], operator[0]):
            continue
        schema = min(schemas, key=lambda schema: schema.since_version)
        if not ort_cpu.runs_on_ort_cpu(bare(schema).graph.nodes[0], schema):
            refused.add(operator)
        if operator not in ON_THE_CPU:
            lacking.add(operator)
    assert refused == lacking
    assert {domain for domain, _ in refused} >= {"", "com.microsoft", "com.ms.internal.nhwc"}


def test_each_entry_point_gives_the_advice(device):
    with pytest.raises(ox.ModelError, match=ADVICE):
        ox.Evaluator(CUDA_ONLY[0], device=device)
    assert not backend.is_compatible(CUDA_ONLY[0])
    with pytest.warns(RuntimeWarning, match=ADVICE):
        assert not ox.record(*CUDA_ONLY, device=device).steps


class Provider:
    """A runtime that has the kernel."""

    def __init__(self, path):
        self.is_probe = onnx.load(path).graph.node[0].op_type == "Add"

    def run(self, outputs, feeds):
        return [sum(feeds.values()) if self.is_probe else floats([7, 7], [7, 7], [7, 7])]


def test_a_runtime_that_has_it_is_not_refused(register):
    register("gpu", Provider)
    (y,) = ox.Evaluator(CUDA_ONLY[0], device="gpu").run(None, CUDA_ONLY[1])
    assert (y == 7).all()
    with pytest.warns(RuntimeWarning, match="moved to gpu"):
        assert (ox.record(*CUDA_ONLY, device=["cpu", "gpu"])["y0"] == 7).all()


def test_a_kernel_in_new_ops_serves():
    trace = ox.record(*CUDA_ONLY, new_ops={"com.microsoft.ComplexMul": lambda a, b: a - b})
    assert not trace["y0"].any()


def test_a_function_body_counts_as_a_kernel():
    assert ("", "Mish") not in ON_THE_CPU
    (node,) = load(single("Mish", [normal(2)])[0]).graph.nodes
    assert ort_cpu.runs_on_ort_cpu(node, ort_schema(node))


def test_a_build_with_other_providers_is_never_asked_for_its_registry(monkeypatch):
    """That kills the process where CUDA's or TensorRT's libraries are missing."""
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.delattr(bindings, "get_all_opkernel_def")
    monkeypatch.setattr(ort_cpu, "_cpu_registry", ort_cpu._cpu_registry.__wrapped__)
    with pytest.raises(ox.ModelError, match=ADVICE):
        ox.Evaluator(CUDA_ONLY[0])
    inverse = single("Inverse", [floats([4])], domain="com.microsoft", opset=1)
    assert ox.record(*inverse)["y0"].tolist() == [[0.25]]
