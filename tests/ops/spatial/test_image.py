import io
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import onnxscope as ox
from tests.support.models import normal
from tests.support.oracle import assert_agrees, opsets, run, shapes, tensors

BLOCKS, MODES = st.integers(1, 3), st.sampled_from(["DCR", "CRD"])
GREYS = np.array([[0, 100, 255]], np.uint8)


def encoded(image, image_format="PNG"):
    file = io.BytesIO()
    image.save(file, image_format)
    return np.frombuffer(file.getvalue(), np.uint8)


@given(st.data(), shapes(4, 4, 0, 3), BLOCKS, MODES, opsets())
def test_depth_and_space(data, shape, block, mode, opset):
    deep = data.draw(tensors(np.multiply(shape, (1, block**2, 1, 1))))
    mode = mode if opset >= 11 else None
    assert_agrees("DepthToSpace", [deep], opset=opset, blocksize=block, mode=mode)
    wide = data.draw(tensors(np.multiply(shape, (1, 1, block, block))))
    assert_agrees("SpaceToDepth", [wide], opset=opset, blocksize=block)


@given(tensors((2, 36, 2, 3), st.sampled_from([object, bool, np.uint64])), BLOCKS, MODES)
def test_space_to_depth_undoes_depth_to_space(deep, block, mode):
    wide = run("DepthToSpace", [deep], blocksize=block, mode=mode)
    (result,) = run("SpaceToDepth", wide, opset=28, blocksize=block, mode=mode)
    np.testing.assert_array_equal(result, deep, strict=True)


@given(st.data(), tensors(shapes(1, 4, 1, 6)), opsets(18))
def test_center_crop_pad(data, x, opset):
    axes = data.draw(st.none() | st.lists(st.integers(-x.ndim, -1), min_size=1, unique=True))
    shape = data.draw(tensors((len(axes or x.shape),), np.int64, 1, 8))
    assert_agrees("CenterCropPad", [x, shape], opset=opset, axes=axes)


@pytest.mark.parametrize(
    ("x", "shape", "expected"),
    [
        (np.array(["a"], object), [4], ["", "a", "", ""]),
        (np.zeros(0, bool), [2], [False, False]),
        (np.array([1.0, 2]), [0], []),
        (np.array(3.0), [], 3),
    ],
)
def test_center_crop_pad_of_unusual_tensors(x, shape, expected, device):
    (result,) = run("CenterCropPad", [x, np.array(shape, np.int32)], device)
    assert (result.dtype, result.tolist()) == (x.dtype, expected)


@pytest.mark.parametrize(
    ("image", "image_format"),
    [
        *((Image.fromarray(GREYS).convert(mode), "PNG") for mode in ("L", "LA", "P", "RGBA")),
        *((Image.fromarray(GREYS * np.uint16(257)), name) for name in ("PNG", "TIFF", "PPM")),
    ],
)
@pytest.mark.parametrize(("pixel_format", "channels"), [("BGR", 3), ("Grayscale", 1)])
def test_any_image_decodes_to_the_pixel_format(image, image_format, pixel_format, channels):
    (result,) = run("ImageDecoder", [encoded(image, image_format)], pixel_format=pixel_format)
    np.testing.assert_array_equal(result, GREYS[..., None].repeat(channels, 2), strict=True)


@pytest.mark.parametrize(
    "stream",
    [
        GREYS[0],
        GREYS[0, :0],
        encoded(Image.fromarray(GREYS))[:44],
        encoded(Image.fromarray(GREYS), "GIF"),
    ],
    ids=["noise", "nothing", "truncated", "unlisted format"],
)
def test_what_cannot_be_decoded_is_empty(stream):
    assert run("ImageDecoder", [stream])[0].shape == (0, 0, 3)


def test_a_missing_pillow_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ox.NodeError, match="pip install pillow"):
        run("ImageDecoder", [GREYS[0]])


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("DepthToSpace", [normal(1, 6, 1, 1)], {"blocksize": 2}, "6 channels do not fill"),
        ("DepthToSpace", [normal(1, 4, 1, 1)], {"blocksize": 2, "mode": "x"}, "mode is 'x'"),
        ("DepthToSpace", [normal(1, 4, 1)], {"blocksize": 2}, "must have rank 4"),
        ("SpaceToDepth", [normal(1, 1, 2, 3)], {"blocksize": 2}, "do not tile"),
        ("SpaceToDepth", [normal(1, 1, 2, 3)], {"blocksize": 0}, "must be positive"),
        ("CenterCropPad", [normal(2, 3), [2]], {}, "does not fit the axes"),
        ("CenterCropPad", [normal(2), [2**50]], {}, "cannot be allocated"),
        ("ImageDecoder", [GREYS], {}, "must be a list of uint8"),
        ("ImageDecoder", [GREYS[0]], {"pixel_format": "CMYK"}, "pixel_format is 'CMYK'"),
    ],
)
def test_errors(op_type, inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, **options)
