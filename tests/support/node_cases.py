"""The cases of ONNX's backend suite whose operators all have a kernel here."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from onnxscope.model.loading import load
from onnxscope.ops.registry import KERNELS

OPERATORS = sorted({*KERNELS, "If", "Loop", "Scan"})

# onnx 1.23 and 1.24 expect different values here under the same specification, so no kernel can
# meet both. ONNX Runtime decides, and agrees with 1.23.
_DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@cache
def cases_by_operator():
    """Leave out the cases that spell an operator out by its function body, where it has one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    found = {operator: [] for operator in OPERATORS}
    for case in cases:
        used = {node.op_type for node in load(case.model).graph.walk()}
        if used <= found.keys() and "_expanded" not in case.name:
            for operator in {node.op_type for node in case.model.graph.node}:
                found[operator].append(case)
    return found


def is_beyond_stated_limits(case):
    """Whether docs/operators.md says that we refuse it."""
    node, (inputs, outputs) = case.model.graph.node[0], case.data_sets[0]
    if node.op_type in ("Cast", "CastLike"):
        dtypes = [_array(value).dtype for value in (*inputs, *outputs)]
        return any(d.kind == "O" or (d.isbuiltin != 1 and d.name != "bfloat16") for d in dtypes)
    if node.op_type == "Scan":
        return case.model.opset_import[0].version < 9
    return "training" in case.name and "zero_ratio" not in case.name


def check(case, device="cpu"):
    evaluator = ox.Evaluator(case.model, device=device)
    for inputs, outputs in case.data_sets:
        if case.name == _DISPUTED:
            outputs = ort_dump(case.model, {"x": inputs[0]}).values()
        results = evaluator.run(None, [_array(value) for value in inputs])
        for result, output in zip(results, outputs, strict=True):
            _assert_same(result, _array(output), case)


def _assert_same(result, expected, case):
    if isinstance(expected, list):
        for pair in zip(result, expected, strict=True):
            _assert_same(*pair, case)
        return
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), case.name
    if expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(result, expected, err_msg=case.name)
    else:
        wide = result.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(*wide, rtol=case.rtol, atol=case.atol, err_msg=case.name)


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if isinstance(value, list) else np.asarray(value)
