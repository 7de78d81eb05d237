import inspect
import sys

import ml_dtypes
import numpy as np
import pytest

import onnxscope as ox
from onnxscope.runtime import kernels
from onnxscope.runtime.sessions import ort_providers
from tests.support.models import floats, normal, single

INVERSE = single("Inverse", [np.diag(floats(2, 4))], domain="com.microsoft", opset=1)


def test_an_operator_that_only_onnx_runtime_knows(device):
    (step,) = ox.record(*INVERSE, device=device).steps
    assert step.outputs["y0"].tolist() == [[0.5, 0], [0, 0.25]]
    assert (step.kernel, step.device) == ("onnxruntime", "cpu")


def test_attributes_omitted_inputs_and_a_retired_operator_of_the_default_domain():
    trace = ox.record(*single("Affine", [floats(1, 2)], opset=9, alpha=2.0, beta=1.0))
    assert trace["y0"].tolist() == [3, 5]
    quantized = [np.uint8([[2]]), np.uint8([[3]]), np.float32(0.5), np.float32(2), None, None]
    model, feeds = single("MatMulIntegerToFloat", quantized, domain="com.microsoft", opset=1)
    del model.opset_import[1]  # ONNX Runtime does without that import.
    assert ox.record(model, feeds)["y0"].tolist() == [[6]]


def test_its_failure_is_an_error_at_the_node():
    model, feeds = single("Inverse", [normal(2).astype(np.int8)], domain="com.microsoft", opset=1)
    with pytest.raises(ox.NodeError, match=r"Node only .*int8"):
        ox.Evaluator(model).run(None, feeds)


def test_without_onnx_runtime_the_error_says_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime.capi.onnxruntime_pybind11_state", None)
    for module in (kernels, ort_providers):
        monkeypatch.setattr(module, "ort_schemas", inspect.unwrap(ort_providers.ort_schemas))
    with pytest.raises(ox.ModelError, match=r"com\.microsoft\.Inverse\. Install onnxruntime"):
        ox.Evaluator(INVERSE[0])


@pytest.mark.parametrize(("dtype", "lowest"), [(ml_dtypes.uint4, 0), (ml_dtypes.int4, -8)])
def test_a_4_bit_embedding_table_as_onnx_runtimes_quantizer_writes_it(dtype, lowest):
    table = (np.arange(48) * 7 % 15 + lowest).reshape(3, 16)
    scales, zeros, rows = floats([0.5], [2], [4]), np.array([[1], [2], [3]]), np.array([2, 0])
    operands = [table.astype(dtype), rows, scales, zeros.astype(dtype)]
    case = single("GatherBlockQuantized", operands, domain="com.microsoft", opset=1, block_size=16)
    assert ox.record(*case)["y0"].tolist() == ((table - zeros) * scales)[rows].tolist()
