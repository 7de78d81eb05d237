import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.spatial.support import each, signal
from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees, opsets, run, tensors

FLAGS = st.integers(0, 1)
PADDINGS = st.sampled_from(["zeros", "border", "reflection"])


def line(*points):
    return floats(*points).reshape(1, -1, 1)


@given(st.data(), opsets(16), st.sampled_from(["nearest", "linear", "cubic"]), PADDINGS, FLAGS)
def test_grid_sample(data, opset, mode, padding_mode, align_corners):
    rank = 2 if opset < 20 or mode == "cubic" else data.draw(st.integers(2, 3))
    x = data.draw(tensors((2, 3, *data.draw(each(rank, 1, 6)))))
    grid = data.draw(tensors((2, *data.draw(each(rank, 0, 4)), rank), low=-3, high=3))
    if data.draw(st.booleans()):
        grid = np.round(grid * 4) / 4  # Onto edges and ties.
    mode = f"bi{mode}" if opset < 20 and mode != "nearest" else mode
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    assert_agrees("GridSample", [x, grid], opset=opset, **options)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("rank", [1, 4])
def test_axes_of_one_pixel_change_nothing(mode, rank):
    x, points = normal(1, 2, 5), line(-1.3, -0.45, 0.2, 0.9)
    grid = np.pad(points, [(0, 0), (0, 0), (0, rank - 1)]).reshape(1, *[1] * (rank - 1), 4, rank)
    (result,) = run("GridSample", [x.reshape(1, 2, *[1] * (rank - 1), 5), grid], mode=mode)
    flat = [x[:, :, None], np.pad(points, [(0, 0), (0, 0), (0, 1)])[None]]
    np.testing.assert_allclose(result.ravel(), run("GridSample", flat, mode=mode)[0].ravel(), 1e-6)


def test_several_blocks(device, monkeypatch):
    monkeypatch.setattr("onnxscope.ops.spatial.sample._SAMPLE_BUDGET", 8)
    assert_agrees("GridSample", [normal(2, 3, 4, 5), normal(2, 9, 9, 2)], device)


@pytest.mark.parametrize(
    ("x", "mode", "expected"),
    [
        (signal("a", "b", dtype=object), "nearest", ["", "a", "b"]),
        (signal(2**62 + 1, 3, dtype=np.int64), "nearest", [0, 2**62 + 1, 3]),
        (signal(True, False, dtype=bool), "nearest", [False, True, False]),
        (signal(-4, -7, dtype=np.int8), "linear", [0, -5, -7]),
        (signal(2j, 4, dtype=np.complex64), "linear", [0, 2 + 1j, 4]),
        (signal(np.inf, 4), "nearest", [0, np.inf, 4]),
    ],
)
def test_other_types(x, mode, expected, device):
    (result,) = run("GridSample", [x, line(-3, 0, 0.5)], device, mode=mode)
    assert (result.dtype, result.tolist()) == (x.dtype, [[expected]])


@pytest.mark.parametrize(
    ("padding_mode", "expected"), [("zeros", [np.nan, 0, 0, 0]), ("border", [np.nan, 3, 1, 3])]
)
def test_far_points_are_outside_and_nan_stays_nan(padding_mode, expected, device):
    inputs = [signal(1, 2, 3), line(np.nan, np.inf, -np.inf, 1e30)]
    (result,) = run("GridSample", inputs, device, padding_mode=padding_mode)
    np.testing.assert_array_equal(result, signal(*expected))


def test_an_inf_at_the_edge_does_not_leak_into_the_padding():
    assert run("GridSample", [signal(np.inf, np.inf), line(-5, 5)])[0].tolist() == [[[0, 0]]]


@given(st.data(), st.integers(2, 3), opsets(20), FLAGS)
def test_affine_grid(data, rank, opset, align_corners):
    size = np.array([2, 3, *data.draw(each(rank, 1, 6))])
    theta = data.draw(tensors((2, rank, rank + 1)))
    assert_agrees("AffineGrid", [theta, size], opset=opset, align_corners=align_corners)


@pytest.mark.parametrize(
    ("op_type", "inputs", "expected"),
    [
        ("GridSample", [normal(0, 2, 3, 3), normal(0, 4, 5, 2)], (0, 2, 4, 5)),
        ("GridSample", [normal(1, 0, 3, 3), normal(1, 4, 5, 2)], (1, 0, 4, 5)),
        ("GridSample", [normal(1, 2, 0, 3), normal(1, 4, 5, 2)], (1, 2, 4, 5)),
        ("AffineGrid", [normal(1, 2, 3), [1, 1, 0, 3]], (1, 0, 3, 2)),
    ],
)
def test_empty(op_type, inputs, expected, device):
    (result,) = run(op_type, inputs, device)
    np.testing.assert_array_equal(result, np.zeros(expected, np.float32), strict=True)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("GridSample", [signal(1), line(0)], {"mode": "bilinear"}, "mode is 'bilinear'"),
        ("GridSample", [signal(1), line(0)], {"mode": "linear", "opset": 16}, "mode is 'linear'"),
        ("GridSample", [signal(1), line(0)], {"padding_mode": "wrap"}, "padding_mode is 'wrap'"),
        ("GridSample", [normal(2, 1, 3), line(0)], {}, "does not fit an input"),
        ("AffineGrid", [normal(1, 2, 3), [2, 1, 3, 3]], {}, "does not fit the size"),
    ],
)
def test_errors(op_type, inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, **options)
