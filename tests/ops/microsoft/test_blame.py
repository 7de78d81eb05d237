"""Blame finds no fault in ONNX Runtime's kernels for these operators, and finds a planted one."""

import numpy as np
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from tests.ops.microsoft import test_channels_last as images
from tests.ops.microsoft import test_experts as experts
from tests.ops.microsoft.support import codes, node, unfused
from tests.support.comparing import culprits
from tests.support.models import normal

f32 = np.float32
CODES = [codes(np.uint8, 2, 8, 6, 6), f32(0.031), np.uint8(120)]
RESULT = [f32(0.047), np.uint8(101)]
MATRIX = [codes(np.uint8, 9, 9), f32(0.002), np.uint8(127)]
ROUTING = experts.SWIGLU | experts.LIMITED | experts.TOP_2
X, PARAMETERS = normal(2, 5, 5, 6), {"gamma": images.GAMMA, "beta": images.BETA}


def with_kernel(op_type, inputs, fault=1.001, **attributes):
    case = node(op_type, inputs, weights_from=1, **attributes)
    return pytest.param(case, lambda: ort_dump(*case)["y0"], fault, id=op_type)


def without_kernel(op_type, text, operands, **attributes):
    case = node(op_type, [*operands.values()], weights_from=1, **attributes)
    return pytest.param(case, lambda: unfused(text, **operands)[0], 1.001, id=op_type)


CASES = [
    with_kernel("QLinearAdd", [*CODES, CODES[0][::-1], *RESULT, *RESULT]),
    with_kernel("QLinearMul", [*CODES, *CODES, *RESULT]),
    with_kernel("QLinearSigmoid", [*CODES, f32(1 / 256), np.uint8(0)]),
    with_kernel("QLinearSoftmax", [*CODES, f32(1 / 255), np.uint8(0)], opset=13),
    with_kernel("QLinearAveragePool", [*CODES, *RESULT], kernel_shape=[2, 2]),
    with_kernel("QGemm", MATRIX * 2),
    with_kernel("GatherBlockQuantized", [MATRIX[0], np.array([3, 1]), normal(9, 1)]),
    with_kernel("MoE", [experts.X, experts.LOGITS, *experts.INTERLEAVED, *experts.DOWN], **ROUTING),
    with_kernel("QMoE", experts.quantized(4, 32), block_size=32, **ROUTING),
    # ONNX Runtime rounds the activations of these two to int8.
    with_kernel("QMoE", experts.quantized(4, 32), 1.1, block_size=32, accuracy_level=4, **ROUTING),
    with_kernel(
        "QMoE", experts.quantized(8, 32), 1.1, block_size=32, expert_weight_bits=8, **ROUTING
    ),
    without_kernel(
        "GroupNorm", images.normalized(1, 1, None), {"s": X, **PARAMETERS}, groups=3, activation=1
    ),
    without_kernel(
        "SkipGroupNorm",
        "s = Add(x, skip)" + images.normalized(1, 0, None),
        {"x": X, **PARAMETERS, "skip": X[::-1]},
        groups=3,
        activation=0,
    ),
    without_kernel(
        "NhwcConv",
        f"a = {images.TO_FRONT}(x) k = {images.TO_FRONT}(w) c = Conv(a, k) y = {images.TO_BACK}(c)",
        {"x": X, "w": normal(4, 3, 3, 6, seed=1)},
    ),
    without_kernel(
        "GemmFastGelu",
        'p = MatMul(x, w) y = Gelu<approximate="tanh">(p)',
        {"x": X, "w": normal(6, 9, seed=1)},
    ),
    without_kernel(
        "BiasAdd", "s = Add(x, skip) y = Add(s, b)", {"x": X, "b": images.BETA, "skip": X[::-1]}
    ),
]


@pytest.mark.parametrize(("case", "sound", "fault"), CASES)
def test_a_sound_result_is_ok_and_a_faulty_one_is_the_culprit(case, sound, fault):
    ours, y = ox.record(*case), sound()
    assert ox.compare(ours, {"y0": y}).ok
    if y.dtype == np.uint8:
        y.flat[5] ^= 1
    else:
        y *= fault
    assert culprits(ours, {"y0": y}) == ["y0"]
