import numpy as np
import pytest

import onnxscope as ox
from tests.ops.microsoft.support import assert_agrees, codes, run, unfused
from tests.support.models import normal
from tests.support.oracle import assert_same

TO_FRONT, TO_BACK = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"
GAMMA, BETA = normal(6, seed=1), normal(6, seed=2)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"group": 2, "strides": [2, 1], "pads": [1, 0, 2, 1]},
        {"dilations": [2, 1], "kernel_shape": [3, 2]},
        {"auto_pad": "SAME_LOWER"},
    ],
)
@pytest.mark.parametrize("bias", [None, BETA])
def test_conv(attributes, bias, device):
    x, w = normal(2, 7, 5, 4), normal(6, 3, 2, 4 // attributes.get("group", 1), seed=1)
    settings = ", ".join(f"{k}={v!r}" for k, v in {"group": 1, **attributes}.items())
    text = f"""a = {TO_FRONT}(x) k = {TO_FRONT}(w)
        c = Conv<{settings.replace("'", '"')}>(a, k, b) y = {TO_BACK}(c)"""
    expected = unfused(text, x=x, w=w, b=0 * BETA if bias is None else bias)
    assert_same(run("NhwcConv", [x, w, bias], device, **attributes), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_max_pool(dtype, device):
    x = codes(dtype, 2, 8, 7, 3)
    assert_agrees("NhwcMaxPool", [x], device, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1)
    assert_agrees("NhwcMaxPool", [x], device, kernel_shape=[2, 2], pads=[1] * 4, dilations=[2, 1])


def normalized(channels_last, activation, epsilon):
    """The nodes from `s` to `y`."""
    first, last = (TO_FRONT, TO_BACK) if channels_last != 0 else ("Identity", "Identity")
    return f"""t = {first}(s)
        n = GroupNormalization<num_groups=3, epsilon={epsilon or 1e-5:f}>(t, gamma, beta)
        gate = Sigmoid(n) silu = Mul(n, gate) y = {last}({"silu" if activation else "n"})"""


@pytest.mark.parametrize("channels_last", [None, 0])
@pytest.mark.parametrize(("activation", "epsilon"), [(0, None), (1, 0.5)])
def test_group_norm(channels_last, activation, epsilon, device):
    x = normal(2, 6, 5, 6) / 100  # So small that the default epsilon shows.
    expected = unfused(normalized(channels_last, activation, epsilon), s=x, gamma=GAMMA, beta=BETA)
    options = {"channels_last": channels_last, "activation": activation, "epsilon": epsilon}
    assert_same(run("GroupNorm", [x, GAMMA, BETA], device, groups=3, **options), expected)


@pytest.mark.parametrize("channels_last", [1, 0])
@pytest.mark.parametrize("form", ["whole", "one pixel", "matrix"])
def test_skip_group_norm(channels_last, form, device):
    x, pixel = normal(2, 6, 5, 6), (-1, 1, 1, 6) if channels_last else (-1, 6, 1, 1)
    skip = normal(*x.shape, seed=3) if form == "whole" else normal(2, 6, seed=3).reshape(pixel)
    bias = None if form == "one pixel" else normal(6, seed=4)
    text = "sum = Add(x, skip) s = Add(sum, b)" + normalized(channels_last, 1, None)
    b = np.float32(0) if bias is None else bias.reshape(pixel)
    expected = unfused(text, "y, s", x=x, skip=skip, b=b, gamma=GAMMA, beta=BETA)
    inputs = [x, GAMMA, BETA, skip.reshape(2, 6) if form == "matrix" else skip, bias]
    options = {"groups": 3, "activation": 1, "channels_last": channels_last}
    assert_same(run("SkipGroupNorm", inputs, device, outputs=2, **options), expected)


def test_half_images_take_float32_parameters_and_do_not_overflow(device):
    x = (normal(2, 4, 4, 6) * 1000).astype(np.float16)
    (wide,) = unfused(normalized(1, 0, None), s=x.astype(np.float32), gamma=GAMMA, beta=BETA)
    (y,) = run("GroupNorm", [x, GAMMA, BETA], device, groups=3, activation=0)
    assert_same(y, wide.astype(np.float16))


def test_an_empty_batch(device):
    (y,) = run("GroupNorm", [normal(0, 4, 4, 6), GAMMA, BETA], device, groups=3, activation=1)
    assert y.shape == (0, 4, 4, 6)


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ([GAMMA, BETA], {"activation": 2}, "activation is 2, not one of 0, 1"),
        ([GAMMA, BETA], {"groups": 4}, "6 channels do not divide into 4 groups"),
        ([GAMMA[:3], BETA], {}, r"gamma must have shape \(6\)"),
        ([GAMMA, BETA, normal(4, 6)], {}, r"skip must have shape .* or \(2, 6\), but has \(4, 6\)"),
    ],
)
def test_invalid(inputs, attributes, message):
    op_type = "SkipGroupNorm" if len(inputs) > 2 else "GroupNorm"
    with pytest.raises(ox.NodeError, match=message):
        run(op_type, [normal(2, 4, 4, 6), *inputs], **{"groups": 3, "activation": 0} | attributes)
