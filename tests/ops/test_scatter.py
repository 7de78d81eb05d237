import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.operands import (
    ANY_TYPE,
    INDEX_TYPES,
    NUMBER_TYPES,
    assert_gives,
    assert_refused,
    axes_of,
    ints,
)
from tests.support.models import floats, normal
from tests.support.oracle import (
    assert_agrees,
    opsets,
    shapes,
    tensors,
)

DATA = tensors(shapes(1, 3, 1), NUMBER_TYPES)
FOLDS = {"none": lambda group: group[-1], "add": sum, "mul": math.prod, "max": max, "min": min}


def reductions(opset):
    if opset < 16:
        return st.none()
    return st.sampled_from(["none", "add", "mul", *(["max", "min"] if opset >= 18 else [])])


@given(st.data(), DATA, opsets(9), INDEX_TYPES)
def test_scatter_elements(data, x, opset, dtype):
    axis = data.draw(axes_of(x.ndim))
    shape = [data.draw(st.integers(1, size)) for size in x.shape]
    shape[axis] = data.draw(st.integers(0, 7))
    indices = data.draw(tensors(shape, dtype, -x.shape[axis], x.shape[axis] - 1))
    inputs = [x, indices, data.draw(tensors(shape, x.dtype))]
    op_type = "ScatterElements" if opset >= 11 else "Scatter"
    assert_agrees(op_type, inputs, opset=opset, axis=axis, reduction=data.draw(reductions(opset)))


@given(st.data(), DATA, shapes(0, 2, 0, 3), opsets(11))
def test_scatter_nd(data, x, layout, opset):
    depth = data.draw(st.integers(1, x.ndim))
    columns = [data.draw(tensors(layout, np.int64, -n, n - 1)) for n in x.shape[:depth]]
    inputs = [x, np.stack(columns, -1), data.draw(tensors(layout + x.shape[depth:], x.dtype))]
    assert_agrees("ScatterND", inputs, opset=opset, reduction=data.draw(reductions(opset)))


@given(st.data(), tensors(shapes(2, 4, 1), ANY_TYPE), st.sampled_from(["linear", "circular"]))
def test_tensor_scatter(data, cache, mode):
    axis = data.draw(axes_of(cache.ndim).filter(lambda axis: axis % cache.ndim))
    shape = list(cache.shape)
    shape[axis] = data.draw(st.integers(1, shape[axis]))
    latest = cache.shape[axis] - shape[axis] if mode == "linear" else 20
    starts = data.draw(st.none() | tensors(cache.shape[:1], np.int64, 0, latest))
    inputs = [cache, data.draw(tensors(shape, cache.dtype)), starts]
    assert_agrees("TensorScatter", inputs, opset=24, axis=axis, mode=mode)


@pytest.mark.parametrize("reduction", [*FOLDS, "mean"])
@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_many_updates_to_one_place(reduction, dtype, device):
    random = np.random.default_rng(0)
    x, updates = (random.choice([-1, 1, 1, 2], (n, 2)).astype(dtype) for n in (4, 21))
    indices = random.choice([0, -4, 2, 2, 3], (21, 1))
    folds = {
        **FOLDS,
        "mean": lambda g: sum(g) / len(g) if dtype == np.float32 else sum(g) // len(g),
    }
    expected = [
        [folds[reduction]([x[i, j], *updates[indices[:, 0] % 4 == i, j]]) for j in range(2)]
        for i in range(4)
    ]
    assert_gives(
        "ScatterND", [x, indices, updates], expected, device, opset=29, reduction=reduction
    )


@pytest.mark.parametrize("reduction", ["max", "min", "mean"])
def test_nan_is_passed_on(reduction, device):
    inputs = [floats(1, np.nan, 3), ints(0, 0, 1), floats(np.nan, 5, 1)]
    assert_gives(
        "ScatterElements", inputs, [np.nan, np.nan, 3], device, opset=29, reduction=reduction
    )


@pytest.mark.parametrize(
    ("dtype", "values", "mean"),
    [
        (np.int8, [127, 127, 126], 126),
        (np.int64, [-(2**63), -(2**63), 1 - 2**63], -(2**63)),
        (np.uint64, [2**64 - 1, 2**64 - 3], 2**64 - 2),
        (np.float64, [1.5e308, 1.5e308, 1.5e308], 1.5e308),
        (np.float64, [1.5e308, 1.5e308, -np.inf], -np.inf),
    ],
)
def test_a_mean_does_not_overflow(dtype, values, mean, device):
    x, updates = np.split(np.array(values, dtype), [1])
    inputs = [x, np.zeros(len(updates), np.int64), updates]
    assert_gives("ScatterElements", inputs, [mean], device, opset=29, reduction="mean")


def test_half_precision_is_rounded_once(device):
    ones = np.ones(1023, ml_dtypes.bfloat16)
    inputs = [ones[:1], np.zeros(1023, np.int64), ones]
    assert_gives("ScatterElements", inputs, [1024], device, reduction="add")


def test_strings_and_booleans(device):
    text = [np.array(["a", "b"], object), ints(0, 0), np.array(["c", "d"], object)]
    flags = [np.array([False, True]), ints(0, 1, 1), np.array([True, False, True])]
    for inputs, reduction in (text, "none"), (text, "add"), (flags, "add"), (flags, "mul"):
        assert_agrees("ScatterElements", inputs, device, reduction=reduction)


def test_empty_tuples_address_the_whole_tensor(device):
    inputs = [floats(1, 2), ints([], []), floats([1, 1], [2, 4])]
    assert_gives("ScatterND", inputs, [4, 7], device, opset=29, reduction="add")
    assert_gives("ScatterND", [floats(1, 2), ints(), floats(3, 4)], [3, 4], device, opset=29)


def test_one_update_and_none(device):
    assert_agrees("ScatterND", [normal(2, 3), ints(1, -1), np.float32(7)], device)
    assert_agrees("ScatterElements", [normal(2), ints(), floats()], device, reduction="mul")
    assert_gives("TensorScatter", [normal(1, 0, 2)] * 2, normal(1, 0, 2), device, opset=24)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("ScatterElements", [normal(2), ints(2), normal(1)], {}, "index 2 is out of range"),
        ("ScatterElements", [normal(2), ints(0, 1), normal(1)], {}, r"shape \(1,\), not \(2,\)"),
        ("ScatterND", [normal(2, 3), ints([0]), normal(3)], {}, r"shape \(3,\), not \(1, 3\)"),
        ("ScatterND", [normal(2), ints([0]), normal(1)], {"reduction": "sum"}, "unknown reduction"),
        (
            "ScatterND",
            [np.ones(1, bool), ints(0), True],
            {"reduction": "mean"},
            "not defined for bool",
        ),
        (
            "TensorScatter",
            [normal(1, 3, 1), normal(1, 2, 1), ints(2)],
            {"opset": 24},
            "leaves the cache",
        ),
        (
            "TensorScatter",
            [normal(1, 3, 2), normal(1, 2, 1)],
            {"opset": 24},
            "does not fit a cache",
        ),
        ("TensorScatter", [normal(2, 3, 1)] * 2 + [ints(0)], {"opset": 24}, "a batch of 2"),
        ("TensorScatter", [normal(1, 3)] * 2, {"opset": 24}, "cannot be the batch axis"),
        ("TensorScatter", [normal(1, 3, 1)] * 2, {"opset": 24, "mode": "ring"}, "unknown mode"),
    ],
)
def test_invalid_operands_are_refused(op_type, inputs, options, cause):
    assert_refused(op_type, inputs, cause, **options)
