import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees, opsets, run, shapes, tensors

BOXES, SCORES = normal(1, 3, 4), normal(1, 2, 3)


def optional(values, dtype):
    return st.none() | st.sampled_from(values).map(lambda value: np.array([value], dtype))


@given(
    st.data(),
    shapes(2, 2, 0, 3),
    st.integers(0, 40),
    optional([-1, 1, 2, 5, 2**63 - 1], np.int64),
    optional([0.1, 0.25, 1 / 3, 0.5, 1], np.float32),
    optional([-1, 0, 1], np.float32),
    opsets(10),
)
def test_non_max_suppression(data, leading, count, limit, overlap, floor, opset):
    # Small whole numbers make scores tie, boxes degenerate and overlaps hit the threshold.
    boxes = data.draw(tensors((leading[0], count, 4), np.int8, -1, 4)).astype(np.float32)
    scores = data.draw(tensors((*leading, count), np.int8)).astype(np.float32)
    options = {"opset": opset, "center_point_box": data.draw(st.integers(0, 1))}
    assert_agrees("NonMaxSuppression", [boxes, scores, limit, overlap, floor], **options)


def test_a_box_behind_many_suppressed_ones_is_found():
    boxes = floats(*[[0, 0, 1, 1]] * 99, [5, 5, 6, 6])[None]
    (result,) = run("NonMaxSuppression", [boxes, np.ones((1, 1, 100), np.float32), 2])
    assert result.tolist() == [[0, 0, 0], [0, 0, 99]]


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        ([BOXES, normal(1, 2, 4)], {}, "do not fit scores"),
        ([BOXES, SCORES, [1, 2]], {}, "must be one number"),
        ([BOXES, SCORES, [1], floats(1.5)], {}, "must be from 0 to 1"),
        ([BOXES, SCORES], {"center_point_box": 2}, "center_point_box is 2"),
    ],
)
def test_errors(inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run("NonMaxSuppression", inputs, **options)
