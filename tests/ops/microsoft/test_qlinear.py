import numpy as np
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from tests.ops.microsoft.support import assert_agrees, codes, node, ort_run, run, unfused
from tests.support.oracle import assert_model_agrees, assert_same

f32 = np.float32
BYTES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])
# Halves make true ties, and tenths near ones.
SCALES = pytest.mark.parametrize("scales", [(1, 1, 2), (0.1, 0.3, 0.2), (0.0213, 0.0377, 0.0531)])


def coding(dtype, scale, zero_point=3):
    """A scale, and a zero point near the middle of the type."""
    return f32(scale), dtype(zero_point + (128 if dtype is np.uint8 else 0))


def every(dtype):
    return np.arange(256).astype(dtype)


@BYTES
@SCALES
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
def test_every_pair_of_codes_in_either_order(op_type, dtype, scales, device):
    left, right = coding(dtype, scales[0], -7), coding(dtype, scales[1], 10)
    row, column, result = every(dtype), every(dtype)[:, None], coding(dtype, scales[2])
    for a, b in ((row, column), (column, row), (row, dtype(9)), (dtype(9), dtype(100))):
        assert_agrees(op_type, [a, *left, b, *right, *result], device)


@BYTES
@pytest.mark.parametrize("op_type", ["Add", "Mul", "LeakyRelu", "Sigmoid"])
def test_omitted_zero_points_are_zero(op_type, dtype, device):
    """ONNX Runtime gets them spelled out, since it refuses such a node or aborts on it."""
    second = [every(dtype)[::-1], f32(0.01), None] if op_type in ("Add", "Mul") else []
    inputs = [every(dtype), f32(0.04), None, *second, f32(0.0071)]
    spelled_out = [dtype(0) if each is None else each for each in (*inputs, None)]
    assert_same(run(f"QLinear{op_type}", inputs, device), ort_run(f"QLinear{op_type}", spelled_out))


@BYTES
@SCALES
def test_functions_of_every_code(dtype, scales, device):
    x = [every(dtype), *coding(dtype, scales[0])]
    assert_agrees("QLinearLeakyRelu", [*x, *coding(dtype, scales[2])], device, alpha=0.25)
    assert_agrees("QLinearSigmoid", [*x, *coding(dtype, 1 / 256, -128)], device)


@BYTES
@pytest.mark.parametrize(("opset", "axis"), [(13, None), (13, 1), (12, 1), (12, None)])
@pytest.mark.parametrize("y_scale", [1 / 256, 0.0047])
def test_softmax(dtype, opset, axis, y_scale, device):
    inputs = [codes(dtype, 4, 3, 5), *coding(dtype, 0.03), *coding(dtype, y_scale, -128)]
    assert_model_agrees(*node("QLinearSoftmax", inputs, opset=opset, axis=axis), device)


@BYTES
@SCALES
def test_concat_and_where(dtype, scales, device):
    x = [codes(dtype, 4, 64), *coding(dtype, scales[0], -7)]
    y = [codes(dtype, 1, 64, seed=1), *coding(dtype, scales[1])]
    result = coding(dtype, scales[2])
    assert_agrees("QLinearConcat", [*result, *x, *y, x[0], *result], device, axis=-2)
    assert_agrees("QLinearWhere", [codes(np.int8, 2, 4, 1) > 0, *x, *y, *result], device)


@BYTES
@pytest.mark.parametrize("channels_last", [None, 1])
@pytest.mark.parametrize(
    "window",
    [
        None,
        {"kernel_shape": [2, 2]},
        {"kernel_shape": [6, 6]},
        {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 0, 0], "ceil_mode": 1},
        {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
        {"kernel_shape": [2, 2], "auto_pad": "SAME_UPPER", "count_include_pad": 1},
        {"kernel_shape": [4]},
        {"kernel_shape": [2, 1, 2]},
    ],
)
def test_average_pools(dtype, channels_last, window, device):
    x = codes(dtype, 2, 6, *[6] * len(window["kernel_shape"] if window else "HW"))
    inputs = [x, *coding(dtype, 0.07, -4), *coding(dtype, 0.07)]
    op_type = "QLinearAveragePool" if window else "QLinearGlobalAveragePool"
    assert_agrees(op_type, inputs, device, channels_last=channels_last, **window or {})


@BYTES
@pytest.mark.parametrize(("axes", "keepdims"), [([1], 1), ([-1, 0], 0), ([0, 1, 2], 0)])
def test_reduce_mean(dtype, axes, keepdims, device):
    x, (s, z), (t, u) = codes(dtype, 3, 7, 5), coding(dtype, 0.0213, -4), coding(dtype, 0.0117)
    text = f"""r = DequantizeLinear(x, s, z) m = ReduceMean<keepdims={keepdims}>(r, axes)
        y = QuantizeLinear(m, t, u)"""
    expected = unfused(text, x=x, s=s, z=z, t=t, u=u, axes=np.array(axes))
    ours = run("QLinearReduceMean", [x, s, z, t, u], device, axes=axes, keepdims=keepdims)
    assert_same(ours, expected)


@pytest.mark.parametrize(
    ("a_type", "b_type"), [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]
)
class TestProducts:
    """The weights have 7 bits, since ONNX Runtime can saturate larger ones."""

    @pytest.mark.parametrize("gives_codes", [False, True])
    @pytest.mark.parametrize(("transposed", "c"), [(0, None), (1, (5,)), (0, (4, 1)), (1, ())])
    def test_gemm(self, a_type, b_type, gives_codes, transposed, c, device):
        a, b = codes(a_type, 4, 300), codes(b_type, 300, 5) // 2
        b_coding = coding(b_type, 0.01, 0)
        if transposed:
            a, b = a.T.copy(), b.T.copy()
            b_coding = np.linspace(0.01, 0.02, 5, dtype=f32), codes(b_type, 5) // 16
        bias = None if c is None else codes(np.int16, *c).astype(np.int32)
        inputs = [a, *coding(a_type, 0.02), b, *b_coding, bias]
        inputs += coding(a_type, 0.4) if gives_codes else ()
        options = {"transA": transposed, "transB": transposed, "alpha": 0.7 if transposed else None}
        assert_agrees("QGemm", inputs, device, **options)

    @pytest.mark.parametrize("channels_last", [None, 1])
    def test_conv(self, a_type, b_type, channels_last, device):
        x, w = codes(a_type, 2, 4, 7, 4), codes(b_type, 6, 2, 3, 2) // 2
        w_coding = np.linspace(0.01, 0.02, 6, dtype=f32), b_type(0)
        bias = codes(np.int16, 6).astype(np.int32)
        inputs = [x, *coding(a_type, 0.02), w, *w_coding, *coding(a_type, 0.2), bias]
        options = {"group": 2, "pads": [1, 0, 1, 1], "strides": [1, 2], "dilations": [1, 2]}
        assert_agrees("QLinearConv", inputs, device, channels_last=channels_last, **options)


X, ONE, ZERO = codes(np.uint8, 2, 2), f32(1), np.uint8(0)


def test_half_precision_rounds_no_scale():
    parts = [every(np.uint8), f32(3e-8), ZERO, every(np.uint8), f32(2e-8), ZERO]
    case = node("QLinearConcat", [f32(3.1e-8), ZERO, *parts], weights_from=0, axis=0)
    assert_same(ox.record(*case, precision="float16")["y0"], ort_dump(*case)["y0"])


def test_empty_tensors(device):
    x = [X[:0], ONE, ZERO]
    assert run("QLinearAdd", [*x, *x, ONE, ZERO], device)[0].shape == (0, 2)
    assert run("QLinearConcat", [ONE, ZERO, *x, X, ONE, ZERO], device, axis=0)[0].shape == (2, 2)


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("QLinearAdd", [X, ONE, ZERO, X, ONE], "lacks the input 'c_scale'"),
        ("QLinearMul", [X, np.ones(2, f32), ZERO, X, ONE, ZERO, ONE], "a_scale must be a scalar"),
        ("QLinearSigmoid", [X, ONE, np.int8(0), ONE], "x_zero_point must be uint8, but is int8"),
        ("QLinearSigmoid", [ONE, ONE, None, ONE], "must be 8-bit integers"),
        ("QLinearGlobalAveragePool", [X, ONE, ZERO, ONE, ZERO], "a spatial axis, not rank 2"),
        ("QGemm", [X, ONE, ZERO, X, ONE, ZERO, None, ONE], "lacks the input 'y_zero_point'"),
    ],
)
def test_invalid(op_type, inputs, message):
    with pytest.raises(ox.NodeError, match=message):
        run(op_type, inputs)
