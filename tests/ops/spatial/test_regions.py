import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.spatial.support import each
from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees, opsets, run, tensors

SCALES = st.sampled_from([0.25, 0.7, 1.0])
X, BOX = normal(2, 3, 6, 7), floats(0, 1, 4, 5)[None]


@st.composite
def regions(draw, dtype=np.float32):
    """Return images, boxes that may be inverted or outside, and each box's image."""
    count = draw(st.integers(0, 5))
    boxes = draw(tensors((count, 4), dtype, -4, 14))
    return [
        draw(tensors((2, 2, *draw(each(2, 1, 9))), dtype)),
        np.round(boxes * 2) / 2 if draw(st.booleans()) else boxes,
        draw(tensors((count,), np.int64, 0, 1)),
    ]


@given(st.data(), opsets(10), each(2, 1, 4), st.integers(0, 3), SCALES)
def test_roi_align(data, opset, bins, ratio, scale):
    options = {"output_height": bins[0], "output_width": bins[1], "sampling_ratio": ratio}
    options |= {"spatial_scale": scale, "mode": data.draw(st.sampled_from(["avg", "max"]))}
    if opset >= 16 and data.draw(st.booleans()):
        options["coordinate_transformation_mode"] = "output_half_pixel"
    inputs = data.draw(regions(data.draw(st.sampled_from([np.float32, np.float64]))))
    if not ratio:  # ONNX Runtime fails where an inverted box asks for a negative number of samples.
        inputs[1] = np.sort(inputs[1].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    assert_agrees("RoiAlign", inputs, opset=opset, **options)


@given(regions(), opsets(), each(2, 1, 7), SCALES)
def test_max_roi_pool(inputs, opset, bins, scale):
    x, boxes, images = inputs
    rois = np.column_stack([images.astype(np.float32), boxes])
    assert_agrees("MaxRoiPool", [x, rois], opset=opset, pooled_shape=bins, spatial_scale=scale)


@pytest.mark.parametrize("count", [0, 3])
def test_on_each_device(count, device):
    rois = floats([1, 0, 1, 4, 5], [0, -3, 2, 9, 3], [1, 20, 20, 30, 30])[:count]
    assert_agrees("MaxRoiPool", [X, rois], device, pooled_shape=[2, 3])
    assert_agrees("RoiAlign", [X, rois[:, 1:], rois[:, 0].astype(int)], device, output_width=2)


def test_an_inverted_region_has_no_samples():
    assert not run("RoiAlign", [X, BOX[:, ::-1], [0]])[0].any()


def test_a_nan_region_gives_nan():
    assert np.isnan(run("RoiAlign", [X, floats(0, 0, np.nan, 2)[None], [0]])[0]).all()


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("RoiAlign", [X, BOX, [2]], {}, "batch index 2 is out of range"),
        ("RoiAlign", [X, BOX, [0, 0]], {}, "do not fit 1 regions"),
        ("RoiAlign", [X[0], BOX, [0]], {}, "must have rank 4"),
        ("RoiAlign", [X, BOX, [0]], {"mode": "sum"}, "mode is 'sum'"),
        ("RoiAlign", [X, BOX, [0]], {"sampling_ratio": -1}, "must not be negative"),
        ("RoiAlign", [X, BOX * 1e9, [0]], {}, "cannot be allocated"),
        ("MaxRoiPool", [X, BOX], {"pooled_shape": [1, 1]}, "the regions have shape"),
        ("MaxRoiPool", [X, normal(1, 5)], {"pooled_shape": [1, 0]}, "not a positive output"),
        ("MaxRoiPool", [X, normal(1, 5) * np.inf], {"pooled_shape": [1, 1]}, "must be finite"),
    ],
)
def test_errors(op_type, inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, **options)
