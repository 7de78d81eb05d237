import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.spatial.support import signal, windows
from tests.support.models import normal
from tests.support.oracle import assert_agrees, opsets, run, shapes, tensors

RANKS, FLAGS = st.integers(1, 3), st.integers(0, 1)
X = signal(*range(1, 9))


@given(st.data(), RANKS, opsets(), st.sampled_from([np.float32, np.float64, np.int8, np.uint8]))
def test_max_pool(data, rank, opset, dtype):
    sizes, attributes = data.draw(windows(rank, dilated=opset >= 10))
    if opset >= 10:
        attributes["ceil_mode"] = data.draw(FLAGS)
    if opset >= 8:
        attributes |= {"storage_order": data.draw(FLAGS), "outputs": data.draw(FLAGS) + 1}
    # Whole numbers tie often, and negative ones show whether the padding wins.
    x = data.draw(tensors((2, 2, *sizes), np.int8, -6, -1))
    assert_agrees("MaxPool", [x.astype(dtype if opset >= 12 else "f")], opset=opset, **attributes)


@given(st.data(), RANKS, opsets(), FLAGS)
def test_average_pool(data, rank, opset, include_pad):
    ceil_mode = data.draw(FLAGS) if opset >= 10 else None
    # ONNX's test case and ONNX Runtime disagree on a dilated overhang; see below.
    dilated = opset >= 19 and not (ceil_mode and include_pad)
    sizes, attributes = data.draw(windows(rank, dilated=dilated))
    attributes |= {"ceil_mode": ceil_mode, "count_include_pad": include_pad}
    assert_agrees("AveragePool", [data.draw(tensors((2, 2, *sizes)))], opset=opset, **attributes)


@given(st.data(), RANKS, opsets(), st.integers(1, 4))
def test_lp_pool(data, rank, opset, p):
    sizes, attributes = data.draw(windows(rank, dilated=opset >= 18))
    if opset >= 18:
        attributes["ceil_mode"] = data.draw(FLAGS)
    assert_agrees("LpPool", [data.draw(tensors((2, 2, *sizes)))], opset=opset, p=p, **attributes)


@given(st.sampled_from(["Average", "Max", "Lp"]), tensors(shapes(3, 5, 1)), opsets())
def test_global_pools(kind, x, opset):
    assert_agrees(f"Global{kind}Pool", [x], opset=opset)


@given(st.data(), RANKS, opsets(9), st.booleans())
def test_max_unpool(data, rank, opset, explicit):
    sizes, attributes = data.draw(windows(rank, dilated=False, auto_pad=False))
    x = data.draw(tensors((2, 2, *sizes)))
    indices = data.draw(tensors(x.shape, np.int64, 0, 3))
    shape = np.array([2, 2, *(3 * size + 4 for size in sizes)]) if explicit else None
    assert_agrees("MaxUnpool", [x, indices, shape][: 2 + explicit], opset=opset, **attributes)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 2, 40, 70), {"kernel_shape": [33, 40], "strides": [5, 9], "pads": [1, 2, 3, 4]}),
        ((0, 2, 4), {"kernel_shape": [2]}),
        ((1, 2, 4), {"kernel_shape": [5]}),
        ((1, 2, 4), {"kernel_shape": [5], "strides": [2]}),
        ((1, 2, 1), {"kernel_shape": [2], "dilations": [2], "pads": [1, 1]}),
    ],
    ids=["long kernel", "no images", "no steps", "overhang", "only padding"],
)
def test_unusual_windows(op_type, shape, options, device):
    assert_agrees(op_type, [normal(*shape)], device, **options)


@pytest.mark.parametrize(("dilation", "expected"), [(1, [1.5, 4.5, 7]), (2, [2, 5, 3.5])])
def test_an_overhang_counts_as_padding_only_if_dilated(dilation, expected):
    options = {"kernel_shape": [2], "strides": [3], "ceil_mode": 1, "count_include_pad": 1}
    (result,) = run("AveragePool", [X[..., :7]], dilations=[dilation], **options)
    assert result.tolist() == [[expected]]


@pytest.mark.parametrize(
    ("op_type", "options", "expected"),
    [
        ("MaxPool", {"kernel_shape": [3], "dilations": [2]}, [3, 4, 5, 6, 7, 8, 7, 8]),
        ("AveragePool", {"kernel_shape": [3], "dilations": [2]}, [2, 3, 3, 4, 5, 6, 6, 7]),
        ("MaxPool", {"kernel_shape": [1], "strides": [4]}, [1, 5]),
        ("LpPool", {"kernel_shape": [2], "strides": [2], "p": 1.0, "opset": 1}, [3, 7, 11, 15]),
    ],
)
def test_same_padding_follows_the_specification(op_type, options, expected):
    assert run(op_type, [X], auto_pad="SAME_UPPER", **options)[0].tolist() == [[expected]]


@pytest.mark.parametrize(
    ("x", "maxima", "indices"),
    [
        (signal(np.nan, 1, 2, np.nan, -np.inf), [np.nan, 2, np.nan], [0, 2, 3]),
        (signal(-np.inf, -np.inf, -np.inf), [-np.inf, -np.inf], [0, 1]),
        (signal(-128, -128, -128, dtype=np.int8), [-128, -128], [0, 1]),
    ],
)
def test_max_pool_keeps_nan_and_never_points_at_padding(x, maxima, indices, device):
    results = run("MaxPool", [x], device, outputs=2, kernel_shape=[2], strides=[2], pads=[1, 0])
    np.testing.assert_array_equal(results[0], signal(*maxima, dtype=x.dtype), strict=True)
    assert results[1].tolist() == [[indices]]


def test_a_norm_does_not_overflow_before_its_root(device):
    (result,) = run("GlobalLpPool", [signal(3e30, -4e30)], device)
    np.testing.assert_allclose(result, signal(5e30), rtol=1e-6, strict=True)


def test_unpooling_keeps_the_last_of_equal_indices(device):
    inputs = [signal(1, 2, 3), signal(2, 2, 0, dtype=np.int64), np.array([1, 1, 3])]
    assert run("MaxUnpool", inputs, device, kernel_shape=[2])[0].tolist() == [[[3, 0, 2]]]


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("MaxPool", [X], {"kernel_shape": [10]}, "window of 10 does not fit"),
        ("MaxPool", [X], {"kernel_shape": [2], "storage_order": 2}, "storage_order is 2"),
        ("AveragePool", [X], {"kernel_shape": [2, 2]}, "do not fit 1 spatial axes"),
        ("LpPool", [X], {"kernel_shape": [2], "p": 0}, "p must be positive"),
        ("GlobalMaxPool", [normal(3)], {}, "no channels"),
        ("MaxUnpool", [X, X.astype(int)], {"kernel_shape": [1]}, "index 8 is out of range"),
        ("MaxUnpool", [X, -X.astype(int)], {"kernel_shape": [1]}, "index -8 is out of range"),
        ("MaxUnpool", [X, [[[0]]]], {"kernel_shape": [1]}, "the indices have shape"),
        ("MaxUnpool", [X, X.astype(int), [9]], {"kernel_shape": [1]}, "does not fit an input"),
    ],
)
def test_errors(op_type, inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, **options)
