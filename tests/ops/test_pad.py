import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.ops.operands import (
    NUMBER_TYPES,
    RARE_TYPES,
    assert_gives,
    assert_refused,
    axis_lists,
    ints,
)
from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees, opsets, shapes, tensors

MODES = ["constant", "edge", "reflect", "wrap"]


@given(st.data(), tensors(shapes(1, 3, 1), NUMBER_TYPES), opsets(11), st.sampled_from(MODES))
def test_pad(data, x, opset, mode):
    assume(mode != "wrap" or opset >= 19)
    axes = data.draw(st.none() | axis_lists(x.ndim, 1)) if opset >= 18 else None
    pairs = []
    for axis in axes or range(x.ndim):
        crop = data.draw(st.integers(0, x.shape[axis] - 1))
        # ONNX Runtime reflects only once.
        width = st.integers(0, x.shape[axis] - crop - 1 if mode == "reflect" else 7)
        pairs.append(data.draw(st.permutations([-crop or data.draw(width), data.draw(width)])))
    value = data.draw(st.none() | tensors((), x.dtype))
    inputs = [x, ints(*pairs).T.ravel(), value, *([ints(*axes)] if axes else [])]
    assert_agrees("Pad", inputs, opset=opset, mode=mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(3, 2), (1, 4)])
def test_pads_wider_than_the_axis_repeat_as_in_numpy(mode, shape, device):
    x = normal(*shape)
    expected = np.pad(x, [(7, 1), (0, 9)], mode)
    assert_gives("Pad", [x, ints(7, 0, 1, 9)], expected, device, mode=mode)


def test_pad_of_scalars_and_of_nothing(device):
    assert_gives("Pad", [np.float32(2), ints()], np.float32(2), device)
    assert_agrees("Pad", [normal(0, 2), ints(1, 0, 1, 1), np.float32(5)], device)
    assert_agrees("Pad", [normal(0, 2), ints(0, 1, 0, 1)], device, mode="edge")
    assert_agrees("Pad", [normal(2), ints(-3, 2), np.float32(9)], device)
    assert_agrees("Pad", [normal(2), ints(3, -4), np.float32(9)], device)


def test_pad_took_paddings_in_opset_1():
    assert_gives("Pad", [floats(1, 2)], [7, 1, 2], opset=1, paddings=[1, 0], value=7.0)


@pytest.mark.parametrize("dtype", RARE_TYPES)
def test_every_type_is_padded(dtype, device):
    x, value = np.array([1, 2]).astype(dtype), np.array(3).astype(dtype)
    assert_gives("Pad", [x, ints(1, 0)], [0, 1, 2], device, opset=25)
    assert_gives("Pad", [x, ints(1, 0), value], [3, 1, 2], device, opset=25)
    assert_gives("Pad", [x, ints(1, 0)], [2, 1, 2], device, opset=25, mode="wrap")


def test_strings_and_large_integers_are_padded_exactly(device):
    text = np.array(["a"], object)
    assert_gives("Pad", [text, ints(1, 0)], ["", "a"])
    assert_gives("Pad", [text, ints(0, 1), np.array("bc", object)], ["a", "bc"])
    assert_gives("Pad", [np.uint64([1]), ints(1, 0), np.uint64(2**64 - 1)], [2**64 - 1, 1], device)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("Pad", [normal(2), ints(1, 1)], {"mode": "mean"}, "unknown mode 'mean'"),
        ("Pad", [normal(2), ints(1)], {}, "1 pads do not fit 1 axes"),
        ("Pad", [normal(2), ints(-2, -1)], {}, "crop more than"),
        ("Pad", [normal(2), ints(-2, 1)], {"mode": "edge"}, "no elements to repeat"),
        ("Pad", [normal(2), ints(1, 1), normal(2)], {}, "constant_value must be one number"),
        ("Pad", [normal(2), ints(1, 1, 1, 1), None, ints(0, -1)], {}, "name an axis twice"),
        ("Pad", [normal(2), ints(0, 1 << 50)], {"mode": "edge"}, "cannot be allocated"),
    ],
)
def test_invalid_operands_are_refused(op_type, inputs, options, cause):
    assert_refused(op_type, inputs, cause, **options)
