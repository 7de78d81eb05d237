"""Unless ONNXSCOPE_GPU=1, "cuda" here is the real CuPy wheel emulated on the CPU, not a GPU."""

import sys

import numpy as np
import pytest

import onnxscope as ox
from onnxscope import example
from tests.support.models import chain, normal, parse


@pytest.mark.parametrize("name", ["tpu", "cuda:x", "", None])
def test_an_unknown_device(name):
    with pytest.raises(ox.DeviceError, match="Unknown device"):
        ox.record(chain(), device=name)


def test_without_cupy_the_error_names_the_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ox.DeviceError, match="extra cuda12 or cuda13"):
        ox.record(chain(), device="cuda")


def test_a_gpu_that_is_not_there(cuda):
    with pytest.raises(ox.DeviceError, match="no cuda:99"):
        ox.record(chain(), device="CUDA:99")


def test_data_goes_to_the_device_and_shape_arithmetic_stays_on_the_host(cuda):
    model = parse("""g (float[2, 3] x) => (float[6] y) <int64[1] minus = {-1}> {
        a = Relu(x)
        s = Shape(a)
        n = ReduceProd(s)
        y = Reshape(a, n) }""")
    trace = ox.record(model, [normal(2, 3)], device=cuda)
    assert [step.device for step in trace.steps] == ["cuda:0", "cpu", "cpu", "cuda:0"]
    assert type(trace["y"]) is type(trace.steps[0].outputs["a"]) is np.ndarray


def test_a_weight_is_uploaded_once(cuda, monkeypatch):
    import cupy

    model = parse("g (float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }")
    evaluator, uploads, upload = ox.Evaluator(model, device=cuda), [], cupy.asarray
    monkeypatch.setattr(cupy, "asarray", lambda a: uploads.append(a.tolist()) or upload(a))
    for x in (4, 5):
        assert evaluator.run(None, [[x] * 3])[0].tolist() == [x, 2 * x, 3 * x]
    assert uploads.count([1, 2, 3]) == 1


def test_a_fault_in_a_device_kernel_is_blamed_on_its_node(cuda, monkeypatch):
    import cupy

    on_cpu, root = ox.record(chain(), [[4, 12]]), cupy.sqrt
    monkeypatch.setattr(cupy, "sqrt", lambda x: root(x) * 1.01)
    on_gpu = ox.record(chain(), [[4, 12]], device=cuda)
    for sides in ((on_gpu, on_cpu), (on_cpu, on_gpu)):
        assert [finding.node.op_type for finding in ox.compare(*sides).culprits] == ["Sqrt"]


def test_the_widget_shows_values_that_lie_on_the_device(cuda):
    debugger = ox.debug(example.MODEL, example.INPUTS, device=cuda, expected=example.EXPECTED)
    debugger.resume()
    assert ox.show(debugger)._inspector["value"]["facts"][-1][0] == "inf"
