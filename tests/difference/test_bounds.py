"""Sound ways to compute a node that err by more than its result's own rounding."""

import numpy as np
import pytest

import onnxscope as ox
from tests.support.comparing import culprits
from tests.support.models import normal, single

f32 = np.float32


def test_a_sum_that_goes_term_by_term_loses_the_tail_of_a_sharp_softmax():
    weights = np.full((2, 2000), 2e-8, f32)
    weights[:, 0] = 1
    values = 1 + np.abs(normal(2000, 4)) / 10
    trace = ox.record(*single("MatMul", [weights, values]))
    in_order = np.cumsum(weights[..., None] * values, axis=1, dtype=f32)[:, -1]
    assert not np.allclose(in_order, trace["y0"], rtol=3e-5, atol=0)
    assert culprits(trace, {"y0": in_order}) == []
    assert culprits(trace, {"y0": in_order * f32(0.9999)}) == ["y0"]


def test_a_long_sum_of_like_terms_is_allowed_no_such_loss():
    trace = ox.record(*single("MatMul", [1 + np.abs(normal(2, 2000)), np.ones((2000, 4), f32)]))
    assert culprits(trace, {"y0": trace["y0"] * f32(1 - 3e-5)}) == ["y0"]


def test_softplus_may_cancel_its_operand():
    x = np.linspace(-80, 10, 500, dtype=f32)
    trace = ox.record(*single("Softplus", [x]))
    device = ox.OpenVinoDevice(properties={"INFERENCE_PRECISION_HINT": "f32"})
    theirs = ox.record(*single("Softplus", [x]), device=device)["y0"]
    assert culprits(trace, {"y0": theirs}) == []
    assert culprits(trace, {"y0": trace["y0"] + f32(1e-5)}) == ["y0"]


@pytest.mark.parametrize("scale", [f32(0.0137), f32([0.0137, 7.1])])
def test_a_quantizer_may_count_from_its_lowest_code(scale):
    zero, along = np.full(scale.shape, 57, np.int8), scale.reshape(-1, 1)
    x = np.broadcast_to(f32(0.5 + np.linspace(-4e-6, 4e-6, 40)) * along, (2, 40))
    trace = ox.record(*single("QuantizeLinear", [x, scale, zero], axis=0))
    codes = (np.rint((x + 185 * along) / along) - 128).astype(np.int8)
    assert (codes != trace["y0"]).any()
    assert culprits(trace, {"y0": codes}) == []
    trace = ox.record(*single("QuantizeLinear", [x * f32(1.002), scale, zero], axis=0))
    assert culprits(trace, {"y0": trace["y0"] - np.int8(1)}) == ["y0"]


def test_a_dequantizer_may_scale_its_zero_point_apart():
    codes, scale, zero = np.arange(256, dtype=np.uint8), f32(0.0137), np.uint8(201)
    trace = ox.record(*single("DequantizeLinear", [codes, scale, zero]))
    assert culprits(trace, {"y0": codes * scale - zero * scale}) == []
    assert culprits(trace, {"y0": trace["y0"] + scale / 1000}) == ["y0"]
