import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.operands import ANY_TYPE, assert_gives, assert_refused, axes_of, ints
from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees, opsets, shapes, tensors

SIZES = st.lists(st.integers(0, 3), min_size=1, max_size=4)


def resized(shape, axis, size):
    return tuple(size if i == axis % len(shape) else n for i, n in enumerate(shape))


@given(st.data(), shapes(1), ANY_TYPE, opsets(11), SIZES)
def test_concat(data, shape, dtype, opset, sizes):
    axis = data.draw(axes_of(len(shape)))
    parts = [data.draw(tensors(resized(shape, axis, size), dtype)) for size in sizes]
    assert_agrees("Concat", parts, opset=opset, axis=axis)


@given(st.data(), shapes(1), ANY_TYPE, opsets(11), SIZES)
def test_split_by_sizes(data, shape, dtype, opset, sizes):
    axis = data.draw(axes_of(len(shape)))
    x = data.draw(tensors(resized(shape, axis, sum(sizes)), dtype))
    inputs, split = ([x, ints(*sizes)], None) if opset >= 13 else ([x], sizes)
    assert_agrees("Split", inputs, opset=opset, axis=axis, split=split, outputs=len(sizes))


@given(opsets(), st.integers(1, 4), st.integers(1, 3), st.integers(0, 3))
def test_split_into_a_number_of_parts(opset, parts, size, lack):
    is_uneven = opset >= 18
    x = normal(parts * size - (min(lack, size - 1, parts - 1) if is_uneven else 0), 2)
    assert_agrees(
        "Split", [x], opset=opset, outputs=parts, num_outputs=parts if is_uneven else None
    )


@given(st.data(), tensors(shapes(max_rank=3), ANY_TYPE), opsets())
def test_tile(data, x, opset):
    assert_agrees("Tile", [x, data.draw(tensors((x.ndim,), np.int64, 0, 3))], opset=opset)


def test_the_spellings_of_opset_1():
    x = floats([1, 2, 3])
    assert_gives("Concat", [x, x], [[1, 2, 3, 1, 2, 3]], opset=1)
    assert_gives("Tile", [x, np.float32(2), np.float32(0)], [[1, 2, 3], [1, 2, 3]], opset=1)
    assert_gives("Split", [x, floats(2, 1)], [[1, 2]], opset=1, axis=1, outputs=2)
    assert_gives("Split", [x.T], [[1]], opset=1, outputs=3)


def test_concat_overlooks_the_shape_of_an_empty_part(device):
    assert_gives("Concat", [normal(0, 0), floats([1, 2])], [[1, 2]], device, axis=0)


def test_tile_of_a_scalar_and_to_nothing(device):
    assert_agrees("Tile", [np.float32(2), ints()], device)
    assert_agrees("Tile", [normal(2, 3), ints(0, 2)], device)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("Concat", [normal(2, 3), normal(2, 2)], {"axis": 0}, "do not join on axis 0"),
        ("Concat", [normal(2, 3), normal(2)], {"axis": 0}, "ranks 2 and 1 do not join"),
        ("Split", [normal(5)], {"opset": 13, "outputs": 2}, "no 2 equal parts"),
        ("Split", [normal(5)], {"outputs": 4, "num_outputs": 4}, "does not cut"),
        ("Split", [normal(6)], {"outputs": 2, "num_outputs": 3}, "num_outputs is 3"),
        ("Split", [normal(2), ints(2)], {"num_outputs": 1}, "both split and num_outputs"),
        ("Split", [normal(2), ints(1, 1)], {}, "2 sizes do not fit 1 outputs"),
        ("Tile", [normal(2, 2), ints(2)], {}, "1 repeats do not fit"),
        ("Tile", [normal(2), ints(-1)], {}, "must not be negative"),
        ("Tile", [normal(2), ints(1 << 50)], {}, "cannot be allocated"),
    ],
)
def test_invalid_operands_are_refused(op_type, inputs, options, cause):
    assert_refused(op_type, inputs, cause, **options)
