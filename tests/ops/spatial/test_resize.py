import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.spatial.support import each
from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees, opsets, run, shapes, tensors

CROP = "tf_crop_and_resize"
SCALES = st.sampled_from([0.3, 1 / 3, 0.5, 0.6, 0.7, 0.9, 1, 1.01, 1.1, 1.4, 1.5, 2, 2.3, 10 / 3])
NEAREST_MODES = st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
FLAGS, RAMP = st.integers(0, 1), floats(0, 10, 20, 30)


@st.composite
def resizes(draw, shape, changing, opset):
    """Return the roi, scales and sizes, and the attributes that say how to read them."""
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", CROP]
    transforms += ["tf_half_pixel_for_nn"] * (opset < 13) + ["half_pixel_symmetric"] * (opset >= 19)
    transform = draw(st.sampled_from(transforms))
    attributes, axes = {"coordinate_transformation_mode": transform}, range(len(shape))
    if opset >= 18 and draw(st.booleans()):
        axes = draw(st.permutations(changing))
        attributes["axes"] = [axis - draw(FLAGS) * len(shape) for axis in axes]
    roi = floats() if opset < 13 or draw(st.booleans()) else None
    scales, sizes = floats() if opset < 13 else None, None
    if draw(st.booleans()):
        scales = floats(*(draw(SCALES) if axis in changing else 1 for axis in axes))
        new = (scales * floats(*(shape[axis] for axis in axes))).astype(int)
        assume(new.all())
    else:
        new = sizes = np.array(
            [draw(st.integers(1, 24)) if a in changing else shape[a] for a in axes]
        )
        if "axes" in attributes and transform != CROP:
            policy = draw(st.sampled_from(["stretch", "not_larger", "not_smaller"]))
            # ONNX Runtime applies no policy to an axis that is counted from the back.
            attributes |= {"keep_aspect_ratio_policy": policy, "axes": axes}
    if transform == CROP:
        # ONNX Runtime does not crop an axis that keeps its size.
        cropped = [n != shape[axis] for n, axis in zip(new, axes, strict=True)]
        assume(all(c or a not in changing for c, a in zip(cropped, axes, strict=True)))
        roi = np.where(cropped, draw(tensors((2, len(axes)), low=-0.2, high=1.2)), [[0], [1]])
        roi, attributes["extrapolation_value"] = roi.astype(np.float32).ravel(), 7.0
    return [roi, scales, sizes], attributes


@given(st.data(), shapes(1, 3, 1, 20), opsets(11), NEAREST_MODES)
def test_nearest_picks_the_same_pixels(data, shape, opset, nearest_mode):
    inputs, attributes = data.draw(resizes(shape, range(len(shape)), opset))
    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    assert_agrees("Resize", [x, *inputs], opset=opset, nearest_mode=nearest_mode, **attributes)


@given(
    st.data(), st.sampled_from([(0, 2, 0), (0, 3, 0), (2, 2, 0), (1, 2, 1), (2, 3, 0)]), opsets(11)
)
def test_linear(data, layout, opset):
    before, rank, after = layout
    shape = (*[2] * before, *data.draw(each(rank, 1, 9)), *[3] * after)
    inputs, attributes = data.draw(resizes(shape, range(before, before + rank), opset))
    x = data.draw(tensors(shape))
    assert_agrees("Resize", [x, *inputs], opset=opset, mode="linear", **attributes)


@given(st.data(), each(2, 1, 9), opsets(11), st.sampled_from([-0.75, -0.5]), FLAGS)
def test_cubic(data, sizes, opset, a, exclude_outside):
    x = data.draw(tensors((1, 2, *sizes)))
    inputs, attributes = data.draw(resizes(x.shape, (2, 3), opset))
    attributes |= {"mode": "cubic", "cubic_coeff_a": a, "exclude_outside": exclude_outside}
    assert_agrees("Resize", [x, *inputs], opset=opset, **attributes)


@given(st.data(), each(2, 1, 30), opsets(18), st.sampled_from(["linear", "cubic"]), FLAGS)
def test_antialias(data, sizes, opset, mode, exclude_outside):
    x = data.draw(tensors((1, 2, *sizes)))
    inputs, attributes = data.draw(resizes(x.shape, (2, 3), opset))
    attributes |= {"mode": mode, "antialias": 1, "exclude_outside": exclude_outside}
    assert_agrees("Resize", [x, *inputs], opset=opset, **attributes)


@given(tensors(shapes(2, 2, 4, 12)), st.tuples(SCALES, SCALES), opsets(7, 10), st.booleans())
def test_versions_without_a_coordinate_transform(x, scales, opset, linear):
    options = {"opset": opset, "mode": "linear" if linear else "nearest"}
    if opset == 10:
        assert_agrees("Resize", [x, floats(*scales)], **options)
    elif opset == 9:
        assert_agrees("Upsample", [x, floats(*scales) + 1], **options)
    else:
        assert_agrees("Upsample", [x], scales=[scale + 1.0 for scale in scales], **options)


@given(
    tensors(shapes(2, 2, 2, 8), st.sampled_from([np.uint8, np.int8, np.int32]), -100, 100),
    st.sampled_from([0.5, 2, 4]),
)
def test_integers_are_truncated(x, scale):
    assert_agrees("Resize", [x, None, floats(scale, 2)], mode="linear")


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_flat_area_of_integers_stays_flat(mode, device):
    inputs = [np.full((7, 5), 255, np.uint8), None, None, np.array([23, 11])]
    assert (run("Resize", inputs, device, mode=mode)[0] == 255).all()


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiased_integers_are_rounded_and_saturate(mode, device):
    x = np.array([[[[0, 3, 255, 255, 255, 2, 0, 7]]]], np.uint8)
    assert_agrees("Resize", [x, None, None, np.array([1, 1, 1, 5])], device, mode=mode, antialias=1)


def test_shrinking_to_few_pixels(device):
    inputs = [normal(1, 2, 40, 50), None, None, np.array([1, 2, 1, 3])]
    assert_agrees("Resize", inputs, device, mode="cubic", antialias=1)


@pytest.mark.parametrize(
    "x",
    [
        np.array(["a", "b"], object),
        np.array([True, False]),
        np.array([2**64 - 1, 2**53 + 1], np.uint64),
        np.array([1j, np.inf], np.complex64),
        np.array([np.nan, 3], ml_dtypes.bfloat16),
    ],
    ids=lambda x: x.dtype.name,
)
def test_nearest_only_moves_values(x, device):
    (result,) = run("Resize", [x, None, floats(2)], device)
    assert (result.dtype, str(result.tolist())) == (x.dtype, str(x.repeat(2).tolist()))


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_doubles_keep_their_precision(dtype, device):
    options = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    (result,) = run("Resize", [np.array([0, 1], dtype), None, None, [4]], device, **options)
    np.testing.assert_allclose(result, np.arange(4, dtype=dtype) / 3, rtol=1e-15, strict=True)


def test_cropping_applies_also_where_the_size_stays():
    options = {"mode": "linear", "coordinate_transformation_mode": CROP, "extrapolation_value": 9.0}
    (result,) = run("Resize", [RAMP, floats(0.5, 1.5), None, [4]], **options)
    assert result.tolist() == [15, 25, 9, 9]


def test_a_policy_covers_axes_counted_from_the_back():
    options = {"axes": [0, -1], "keep_aspect_ratio_policy": "not_larger"}
    assert run("Resize", [normal(2, 4), None, None, [4, 4]], **options)[0].shape == (2, 4)


def test_upsample_at_opset_1():
    options = {"opset": 1, "height_scale": 1.0, "width_scale": 2.0, "mode": "bilinear"}
    (result,) = run("Upsample", [RAMP.reshape(1, 1, 2, 2)], **options)
    assert result.tolist() == [[[[0, 5, 10, 10], [20, 25, 30, 30]]]]


@pytest.mark.parametrize("mode", ["nearest", "cubic"])
@pytest.mark.parametrize(
    ("shape", "scales", "sizes", "expected"),
    [
        ((0, 3), floats(1, 2), None, (0, 6)),
        ((0, 3), None, [0, 5], (0, 5)),
        ((2, 3), floats(0.1, 1), None, (0, 3)),
        ((), floats(), None, ()),
    ],
)
def test_empty_and_scalar(mode, shape, scales, sizes, expected, device):
    (result,) = run("Resize", [normal(*shape), None, scales, sizes], device, mode=mode)
    assert result.shape == expected


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        ([RAMP], {}, "either scales or sizes"),
        ([RAMP, None, floats(2), [8]], {}, "either scales or sizes"),
        ([RAMP, None, floats(2, 2)], {}, "2 scales do not fit 1 axes"),
        ([RAMP, None, floats(0)], {}, "positive and finite"),
        ([RAMP, None, floats(1e15)], {}, "cannot be allocated"),
        ([RAMP, None, None, [-1]], {}, "cannot be resized"),
        ([floats(), None, None, [2]], {}, "cannot be resized"),
        ([RAMP, None, floats(2, 2)], {"axes": [0, -1]}, "twice"),
        ([RAMP, None, floats(2)], {"mode": "area"}, "mode is 'area'"),
        ([RAMP, None, floats(2)], {"nearest_mode": "round"}, "nearest_mode is 'round'"),
        ([RAMP, None, floats(2)], {"coordinate_transformation_mode": "x"}, "mode is 'x'"),
        ([RAMP, None, None, [2]], {"keep_aspect_ratio_policy": "x"}, "policy is 'x'"),
        ([RAMP, floats(0), floats(2)], {"coordinate_transformation_mode": CROP}, "the roi"),
        ([np.array(["a"], object), None, floats(2)], {"mode": "linear"}, "strings cannot"),
        ([RAMP, floats(2)], {"mode": "cubic", "opset": 10}, "mode is 'cubic'"),
    ],
)
def test_errors(inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run("Resize", inputs, **options)


def test_upsample_cannot_shrink():
    with pytest.raises(ox.NodeError, match="must be at least 1"):
        run("Upsample", [RAMP, floats(0.5)], opset=9)
