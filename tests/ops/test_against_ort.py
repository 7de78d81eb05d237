"""What ONNX's cases leave out: old opsets, empty and 0-d tensors, NaN. On both devices."""

import itertools

import numpy as np
import pytest

from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees

I64 = np.int64
ODD = floats(np.nan, np.inf, -np.inf, 0, -0.0, 1e-30, -3, 100)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_clamps(step, device):
    ends = (-(2**63), -9, -5, -1, 0, 2, 5, 9)
    for start, end in itertools.product((*ends, 2**63 - 1), ends):
        numbers = [np.array([n], I64) for n in (start, end, 0, step)]
        assert_agrees("Slice", [normal(5), *numbers], device)


@pytest.mark.parametrize("op_type", ["Erf", "Tanh", "Exp", "Log", "Sqrt", "IsNaN", "Neg", "Abs"])
@pytest.mark.parametrize(
    "x",
    [ODD, np.float32(0.5), normal(0, 3), normal(4, 6).T[::2]],
    ids=["odd", "0-d", "empty", "view"],
)
def test_unary(op_type, x, device):
    assert_agrees(op_type, [x], device)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("Softmax", [normal(2, 3, 4)], {"opset": 11}),
        ("Softmax", [normal(2, 0)], {}),
        ("Softmax", [floats(-np.inf, 0, 1e30)], {}),
        ("LogSoftmax", [normal(2, 3, 4)], {"opset": 11, "axis": -2}),
        ("ReduceMean", [normal(2, 3, 4)], {"opset": 11, "axes": [-1, 0], "keepdims": 0}),
        ("ReduceMean", [np.array([[-7, 2], [4, 5]], np.int32)], {"opset": 13, "axes": [1]}),
        ("ReduceSum", [np.float32(2)], {}),
        ("ReduceSum", [np.ones(5, np.int32)], {"keepdims": 0}),
        ("Unsqueeze", [np.int64(3)], {"opset": 11, "axes": [0, -1]}),
        ("Squeeze", [normal(1, 3, 1)], {"opset": 11}),
        ("Squeeze", [normal(1, 3, 1)], {"opset": 11, "axes": [-1]}),
        ("Slice", [normal(4, 5)], {"opset": 9, "starts": [1], "ends": [-1], "axes": [1]}),
        ("Split", [normal(2, 6)], {"opset": 11, "outputs": 2, "split": [1, 5], "axis": -1}),
        ("Clip", [normal(9)], {"opset": 9, "min": -0.5}),
        ("Clip", [normal(9), None, np.float32(0)], {}),
        ("Pad", [normal(3, 4)], {"opset": 9, "pads": [1, 0, 0, 2], "value": 3.0}),
        ("Pad", [normal(3, 4), np.array([1, -1, -2, 2], I64)], {}),
        ("Gather", [np.array([4, 5, 6], I64), np.int64(-1)], {}),
        ("Gather", [normal(3, 4), np.zeros((0, 2), I64)], {"axis": 1}),
        ("GatherND", [normal(2, 3), np.array([1, -1], I64)], {}),
        (
            "GatherND",
            [normal(2, 3, 4), np.array([[[1], [2]], [[0], [-1]]], I64)],
            {"batch_dims": 1},
        ),
        ("GatherElements", [normal(3, 4), np.array([[0, -1]], I64)], {}),
        ("Div", [np.array([7, -7, 7, -7, 6], I64), np.array([2, 2, -2, -2, -3], I64)], {}),
        ("Pow", [normal(4), np.full((1, 1), 2, np.float32)], {}),
        ("Pow", [normal(4), np.float32(3)], {}),
        ("Pow", [normal(4), np.array([0, 1, 2, 5], I64)], {}),
        ("Cast", [floats(-2.7, 2.7, 0)], {"to": 7}),
        ("Cast", [ODD], {"to": 9}),
        ("MatMul", [normal(3), normal(2, 3, 4)], {}),
        ("MatMul", [normal(2, 0, 3), normal(3, 4)], {}),
        ("MatMul", [normal(3), normal(3)], {}),
        ("Gemm", [normal(3, 2), normal(4, 3), normal(4)], {"opset": 9, "transA": 1, "transB": 1}),
        ("LayerNormalization", [normal(2, 3, 4) + 9, normal(3, 4)], {"axis": 1, "outputs": 3}),
        ("Range", [np.int64(5), np.int64(-2), np.int64(-3)], {}),
        ("Expand", [normal(3, 1), np.array([2, 1, 0], I64)], {}),
        ("Reshape", [normal(1), np.array([], I64)], {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_edge(op_type, inputs, options, device):
    assert_agrees(op_type, inputs, device, **options)
