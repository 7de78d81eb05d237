import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.microsoft.support import assert_agrees, maybe, run
from tests.support.models import floats, normal
from tests.support.oracle import assert_same, shapes, tensors

PACKED = np.random.default_rng(0).integers(0, 256, (5, 3, 8), np.uint8)
OPERANDS = [normal(2, 40), PACKED, normal(5, 3) / 8]
LAYOUT = {"K": 40, "N": 5, "block_size": 16}


@given(
    st.data(),
    shapes(0, 2, 1, 3),
    st.integers(1, 100),
    st.integers(1, 5),
    st.sampled_from([2, 4, 8]),
    st.sampled_from([16, 32, 64]),
    st.sampled_from([np.float32, np.float16]),
)
def test_against_ort(data, rows, k, n, bits, block_size, dtype):
    blocks = -(-k // block_size)
    zero_points = maybe(tensors((n, -(-blocks * bits // 8)), np.uint8, 0, 255))
    groups = st.none()
    if bits == 4 and data.draw(st.booleans()):  # ONNX Runtime has these for no other width.
        # With g_idx it ignores packed zero points, so the test of groups below covers those.
        zero_points = maybe(tensors((n, blocks), dtype, 0, 15))
        groups = maybe(tensors((k,), np.int32, 0, blocks - 1))
    inputs = st.tuples(
        tensors((*rows, k), dtype, -1, 1),
        tensors((n, blocks, block_size * bits // 8), np.uint8, 0, 255),
        tensors(st.sampled_from([(n, blocks), (n * blocks,)]), dtype, -(2**-bits), 2**-bits),
        zero_points,
        groups,
        maybe(tensors((n,), dtype)),
    )
    assert_agrees("MatMulNBits", data.draw(inputs), K=k, N=n, bits=bits, block_size=block_size)


def test_in_several_slices(monkeypatch, device):
    monkeypatch.setattr("onnxscope.ops.microsoft.matmul_nbits._WEIGHT_BUDGET", 80)
    assert_agrees("MatMulNBits", [*OPERANDS, PACKED[:, 0, :2]], device, **LAYOUT)


@pytest.mark.parametrize("zero_type", [np.uint8, np.float32])
def test_groups_choose_the_scale_and_the_zero_point(zero_type, device):
    identity, weights = np.eye(20, dtype=np.float32), np.full((1, 2, 16), 100, np.uint8)
    zero_points, groups = np.array([[90, 103]], zero_type), np.arange(20, dtype=np.int32) % 2
    inputs = [identity, weights, floats([0.5, 2]), zero_points, groups]
    (y,) = run("MatMulNBits", inputs, device, K=20, N=1, bits=8, block_size=16)
    assert_same(y, np.tile(floats([5], [-6]), (10, 1)))


def test_empty_weights_leave_the_bias(device):
    inputs = [normal(2, 40), PACKED[:0], floats(), None, None, normal(5)]
    assert_agrees("MatMulNBits", inputs, device, **LAYOUT)


@pytest.mark.parametrize(
    ("more", "attributes", "message"),
    [
        ([], {"K": 41}, r"A must have shape \(2, 41\)"),
        ([], {"bits": 8}, "does not hold 5 rows of 48"),
        ([], {"bits": 3}, "2, 4 or 8 bits"),
        ([], {"block_size": 24}, "power of 2"),
        ([], {"weight_prepacked": 1}, "prepacked"),
        ([None, np.full(40, 3, np.int32)], {}, "g_idx is out of range"),
    ],
)
def test_invalid(more, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        run("MatMulNBits", [*OPERANDS, *more], **{**LAYOUT, **attributes})
