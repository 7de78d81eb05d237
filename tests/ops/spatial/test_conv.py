import math
import tracemalloc
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.spatial.support import each, signal, steps, windows
from tests.support.models import normal
from tests.support.oracle import assert_agrees, opsets, run, tensors

RANKS, COUNTS = st.integers(1, 3), st.integers(1, 3)
LIMITS = st.sampled_from([1, 7, 50, 1 << 20])
X, W = signal(1, 10, 100), signal(1, 2, 3)


def in_blocks_of(limit):
    return mock.patch("onnxscope.ops.spatial.conv._columns", return_value=limit)


def unit(data, *shape):
    return data.draw(tensors(shape, low=-1, high=1))


@given(st.data(), RANKS.flatmap(windows), each(4, 1, 3), st.booleans(), opsets(), LIMITS)
def test_conv(data, window, counts, biased, opset, limit):
    (sizes, attributes), (batch, group, depth, filters) = window, counts
    inputs = [
        unit(data, batch, group * depth, *sizes),
        unit(data, group * filters, depth, *attributes["kernel_shape"]),
        unit(data, group * filters) if biased else None,
    ]
    with in_blocks_of(limit):
        assert_agrees("Conv", inputs, opset=opset, group=group, **attributes)


@given(st.data(), RANKS.flatmap(windows), each(4, 1, 3), st.booleans(), opsets(), LIMITS)
def test_conv_transpose(data, window, counts, biased, opset, limit):
    (sizes, attributes), (batch, group, depth, filters) = window, counts
    kernel, strides = attributes["kernel_shape"], data.draw(each(len(sizes), 1, 4))
    attributes |= {
        "strides": strides,
        "dilations": data.draw(each(len(sizes), 1, 2)),
        "output_padding": [data.draw(st.integers(0, stride - 1)) for stride in strides],
    }
    if data.draw(st.booleans()):
        shape = [
            (n - 1) * s + data.draw(st.integers(0, s)) for n, s in zip(sizes, strides, strict=True)
        ]
        assume(min(shape) > 0)
        attributes["output_shape"] = shape
    inputs = [
        unit(data, batch, group * depth, *sizes),
        unit(data, group * depth, filters, *kernel),
        unit(data, group * filters) if biased else None,
    ]
    with in_blocks_of(limit):
        assert_agrees("ConvTranspose", inputs, opset=opset, group=group, **attributes)


@given(st.data(), windows(2, auto_pad=False), each(4, 1, 3), opsets(19), LIMITS)
def test_deform_conv(data, window, counts, opset, limit):
    (sizes, attributes), (batch, group, offset_group, filters) = window, counts
    taps, out = offset_group * math.prod(attributes["kernel_shape"]), steps(sizes, attributes)
    inputs = [
        unit(data, batch, group * offset_group, *sizes),
        unit(data, group * filters, offset_group, *attributes["kernel_shape"]),
        data.draw(tensors((batch, 2 * taps, *out))),
        unit(data, group * filters) if data.draw(st.booleans()) else None,
        unit(data, batch, taps, *out) if data.draw(st.booleans()) else None,
    ]
    with in_blocks_of(max(limit, 7)):
        options = {"group": group, "offset_group": offset_group, **attributes}
        assert_agrees("DeformConv", inputs, opset=opset, **options)


@pytest.mark.parametrize("rank", [1, 3])
def test_deform_conv_by_whole_pixels_is_a_shifted_conv(rank, device):
    x, weights = normal(2, 4, *[5] * rank), normal(2, 2, *[2] * rank)
    offset = np.zeros((2, 2**rank, rank, *[4] * rank), np.float32)
    offset[:, :, 0] = 1
    inputs = [x, weights, offset.reshape(2, -1, *[4] * rank)]
    (result,) = run("DeformConv", inputs, device, group=2)
    (expected,) = run(
        "Conv", [x[:, :, 1:], weights], group=2, pads=np.eye(2 * rank, dtype=int)[rank]
    )
    np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


@given(st.data(), RANKS.flatmap(lambda rank: windows(rank, auto_pad=False)), COUNTS, opsets(18))
def test_col2im(data, window, channels, opset):
    sizes, attributes = window
    if len(sizes) != 2:  # There ONNX Runtime mixes up the channels of dilated blocks.
        attributes["dilations"] = [1] * len(sizes)
    count, block = math.prod(steps(sizes, attributes)), attributes.pop("kernel_shape")
    inputs = [unit(data, 2, channels * math.prod(block), count), np.array(sizes), np.array(block)]
    assert_agrees("Col2Im", inputs, opset=opset, **attributes)


def test_col2im_keeps_the_channels_of_dilated_blocks_apart():
    (result,) = run("Col2Im", [signal(1, 2, 3, 4).reshape(1, 4, 1), [3], [2]], dilations=[2])
    assert result.tolist() == [[[1, 0, 2], [3, 0, 4]]]


@pytest.mark.parametrize(
    ("columns", "stride", "expected"),
    [
        (np.array([[2**62, 1], [2**62 - 2, 5]]), 1, [2**62, 2**62 - 1, 5]),
        (np.array([[False, True], [True, False]]), 1, [False, True, False]),
        (np.array([[1j, 1], [2j, 5]], np.complex64), 1, [1j, 1 + 2j, 5]),
        (np.array([["a", "c"], ["b", "d"]], object), 3, ["a", "b", "", "c", "d"]),
    ],
)
def test_col2im_of_other_types(columns, stride, expected, device):
    inputs = [columns[None], np.array([stride + 2]), np.array([2])]
    (result,) = run("Col2Im", inputs, device, strides=[stride])
    assert (result.dtype, result.tolist()) == (columns.dtype, [[expected]])


@pytest.mark.parametrize(
    ("op_type", "x", "options", "expected"),
    [
        ("Conv", X, {"auto_pad": "SAME_UPPER", "dilations": [2]}, [302, 20, 201]),
        ("Conv", X, {"auto_pad": "SAME_UPPER", "pads": [1, 1]}, [32, 321, 210]),
        ("Conv", X, {"auto_pad": "VALID", "pads": [0, 0], "opset": 1}, [321]),
        ("Conv", signal(*range(12)), {"auto_pad": "SAME_UPPER", "strides": [6]}, [8, 44]),
        (
            "ConvTranspose",
            X,
            {"dilations": [2], "output_padding": [1]},
            [1, 10, 102, 20, 203, 30, 300, 0],
        ),
        ("ConvTranspose", X, {"output_shape": [7]}, [1, 12, 123, 230, 300, 0, 0]),
        ("ConvTranspose", X, {"pads": [3, 1]}, [230]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_what_onnx_runtime_refuses_or_shifts(op_type, x, options, expected, dtype, device):
    (result,) = run(op_type, [x.astype(dtype), W.astype(dtype)], device, **options)
    np.testing.assert_array_equal(result, signal(*expected, dtype=dtype), strict=True)


def test_half_precision_accumulates_in_float32():
    ones = np.ones((1, 1, 1024), ml_dtypes.bfloat16)
    assert run("Conv", [ones, ones], opset=22)[0].tolist() == [[[1024]]]


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_several_blocks_on_each_device(op_type, device):
    x = normal(2, 4, 30, 20).swapaxes(2, 3)
    with in_blocks_of(2):
        assert_agrees(op_type, [x, normal(4, 2, 2, 3), normal(4)], device, group=2)


@pytest.mark.parametrize(
    ("op_type", "shapes", "expected"),
    [
        ("Conv", [(0, 2, 5), (3, 2, 2)], (0, 3, 4)),
        ("Conv", [(1, 0, 5), (3, 0, 2)], (1, 3, 4)),
        ("Conv", [(1, 2, 5), (0, 2, 2)], (1, 0, 4)),
        ("ConvTranspose", [(0, 2, 5), (2, 3, 2)], (0, 3, 6)),
        ("ConvTranspose", [(1, 0, 5), (0, 3, 2)], (1, 3, 6)),
        ("DeformConv", [(0, 2, 5), (3, 2, 2), (0, 2, 4)], (0, 3, 4)),
    ],
)
def test_empty(op_type, shapes, expected, device):
    (result,) = run(op_type, [normal(*shape) for shape in shapes], device)
    np.testing.assert_array_equal(result, np.zeros(expected, np.float32), strict=True)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_a_long_signal_is_never_unfolded_whole(op_type):
    inputs = [normal(1, 2, 200_000), normal(2, 2, 64)]
    tracemalloc.start()
    run(op_type, inputs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * inputs[0].nbytes


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("Conv", [X, W], {"auto_pad": "SAME"}, "auto_pad is 'SAME', not one of"),
        ("Conv", [X, W], {"auto_pad": "VALID", "pads": [1, 0]}, "but auto_pad VALID gives"),
        ("Conv", [X, W], {"strides": [0]}, "must be positive"),
        ("Conv", [X, W], {"pads": [1]}, "do not fit 1 spatial axes"),
        ("Conv", [X, W], {"group": 2}, "do not form 2 groups"),
        ("Conv", [X, W], {"kernel_shape": [2]}, "kernel_shape is"),
        ("Conv", [X, W], {"pads": [0, 2**50]}, "cannot be allocated"),
        ("Conv", [X, normal(2, 1, 1), normal(1)], {}, "the bias has shape"),
        ("ConvTranspose", [X, normal(2, 1, 1)], {}, "1 channels; the weights need 2"),
        ("ConvTranspose", [X, W], {"output_padding": [1]}, "output_padding 1 is not below"),
        ("ConvTranspose", [X, W], {"output_shape": [1, 1, 5]}, "does not fit 1 spatial axes"),
        ("ConvTranspose", [X, W], {"pads": [3, 3]}, "would have size -1"),
        ("DeformConv", [X, W, normal(1, 3, 2)], {}, "the offset has shape"),
        ("DeformConv", [X, W, normal(1, 3, 1), None, normal(1, 1, 1)], {}, "the mask has shape"),
        ("DeformConv", [X, W, normal(1, 6, 1)], {"offset_group": 2}, "2 offset groups"),
        ("Col2Im", [normal(1, 2, 3), [3], [2]], {}, "the input has shape"),
        ("Col2Im", [np.full((1, 2, 2), "a", object), [3], [2]], {}, "strings cannot be summed"),
    ],
)
def test_errors(op_type, inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, **options)


def test_equal_filters_give_equal_channels_to_the_last_bit():
    x, weights = normal(1, 512, 13, 13), np.full((1000, 512, 1, 1), 0.02, np.float32)
    (y,) = run("Conv", [x, weights])
    assert (y == y[:, :1]).all()
    np.testing.assert_allclose(y[:, -1], x.sum(1, np.float64) * 0.02, atol=1e-5)
