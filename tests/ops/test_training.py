"""ONNX Runtime has none of the optimisers, so the expected values are worked from the formulas."""

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.ops.registry import TRAINING
from tests.support.models import floats
from tests.support.oracle import assert_same, run

MOMENTUM = {"alpha": 0.5, "beta": 0.25, "norm_coefficient": 0.5}


def step(operator, count, tensors, outputs, device="cpu", **attributes):
    inputs = [np.float32(0.5), np.int64(count), *tensors]
    return run(operator, inputs, device, domain=TRAINING, opset=1, outputs=outputs, **attributes)


@pytest.mark.parametrize(
    ("operator", "count", "given", "attributes", "expected"),
    [
        # The rate is 1/8 and the gradient 3.
        (
            "Adagrad",
            3,
            [2, 2, 16],
            {"decay_factor": 1.0, "norm_coefficient": 0.5, "epsilon": 1.0},
            [2 - 3 / 48, 25],
        ),
        # The rate is 1/2 * sqrt(3/4) / (15/16).
        (
            "Adam",
            2,
            [2, 4, 8, 2],
            {"alpha": 0.25, "beta": 0.5, "epsilon": 1.0, "norm_coefficient_post": 0.5},
            [1 - 3**0.5 / 6, 5, 9],
        ),
        ("Momentum", 0, [2, 3, 6], {"mode": "standard", **MOMENTUM}, [-1.5, 7]),
        ("Momentum", 1, [2, 3, 6], {"mode": "standard", **MOMENTUM}, [0, 4]),
        ("Momentum", 1, [2, 3, 6], {"mode": "nesterov", **MOMENTUM}, [-1, 4]),
    ],
)
def test_tensors_of_different_types_and_shapes(
    operator, count, given, attributes, expected, device
):
    def three_each(values):
        kinds = [((), np.float32), ((2, 3), np.float64), ((0,), np.float32)]
        return [np.full(shape, value, dtype) for value in values for shape, dtype in kinds]

    results = step(operator, count, three_each(given), 3 * len(expected), device, **attributes)
    assert_same(results, three_each(expected))


def test_errors():
    with pytest.raises(ox.NodeError, match="needs 4 inputs for each tensor, but has 3"):
        step("Adam", 0, [floats(1)] * 3, 3)
    with pytest.raises(ox.NodeError, match="unknown mode 'heavy'"):
        step("Momentum", 0, [floats(1)] * 3, 2, mode="heavy", **MOMENTUM)
    with pytest.raises(ox.NodeError, match=r"T must be a scalar, but has shape \(2,\)"):
        step("Adagrad", [1, 2], [floats(1)] * 3, 2)
