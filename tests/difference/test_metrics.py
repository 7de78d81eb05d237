import math

import numpy as np
import pytest

from onnxscope.difference.blockwise import BLOCK
from onnxscope.difference.metrics import measure
from onnxscope.difference.tolerance import Tolerance
from tests.support.models import floats, normal

DEFAULT = Tolerance(1e-4)


def test_the_figures_follow_their_definitions():
    expected = normal(300, 400).astype(np.float64)
    actual = expected + normal(300, 400, seed=1) * 1e-3
    gap = np.abs(actual - expected)
    errors = gap / (np.abs(expected) + np.sqrt(np.mean(expected**2)))
    norms = np.linalg.norm(actual) * np.linalg.norm(expected)

    difference = measure(actual, expected, Tolerance(1e-3))
    assert difference.error == pytest.approx(errors.max())
    assert difference.worst_index == np.unravel_index(errors.argmax(), errors.shape)
    assert difference.off == (errors > 1e-3).sum()
    assert difference.max_abs_error == gap.max()
    assert difference.relative_l2 == pytest.approx(np.linalg.norm(gap) / np.linalg.norm(expected))
    assert difference.cosine == pytest.approx((actual * expected).sum() / norms, abs=1e-12)


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_a_mask_does_not_hide_a_fault(mask):
    expected = np.where(np.arange(1000) < 200, np.float32(1), np.float32(mask))
    actual = expected.copy()
    actual[7] *= 1.05
    assert measure(actual, expected, DEFAULT).error == pytest.approx(0.025, rel=1e-3)


def test_nan_and_infinity_are_compared_by_position():
    odd = floats(np.nan, np.inf, -np.inf, 1)
    assert measure(odd, odd.copy(), DEFAULT).error == 0
    difference = measure(odd, floats(np.nan, np.inf, np.inf, np.nan), DEFAULT)
    assert (difference.error, difference.off, difference.worst_index) == (math.inf, 2, (2,))


def test_integers_and_strings_must_be_equal():
    assert measure(np.array([2**62]), np.array([2**62 + 1]), Tolerance(0.5)).off == 1
    assert measure(np.array(["a", "b"], object), np.array(["a", "c"], object), DEFAULT).off == 1
    assert measure(np.array([1], np.int32), np.array([1], np.int64), DEFAULT).off == 0


def test_shapes_are_not_broadcast():
    assert measure(np.ones((2, 1)), np.ones((2, 2)), DEFAULT).error == math.inf
    assert measure(np.ones((0, 1)), np.ones((0, 2)), DEFAULT).off
    assert not measure(np.ones(0, np.float16), np.ones(0), DEFAULT).off


def test_a_tiny_tensor_is_judged_at_its_own_scale():
    assert measure(floats(1.05e-20, 1e-20), floats(1e-20, 1e-20), DEFAULT).off == 1


@pytest.mark.parametrize("size", [1e-30, 1, 1e3, 1e25])
def test_float32_is_measured_as_well_at_any_scale(size):
    expected = normal(400, 500) * np.float32(size)
    actual = expected * (1 + normal(400, 500, seed=1) * np.float32(1e-3))
    expected[0, 0] = 0
    a, e = np.abs(actual).astype(float), np.abs(expected).astype(float)
    gap, difference = np.abs(a - e), measure(a.astype("f4"), e.astype("f4"), DEFAULT)
    shares = np.divide(gap, e, out=np.zeros_like(e), where=e > 0)
    assert difference.max_abs_index == np.unravel_index(gap.argmax(), gap.shape)
    assert difference.max_rel_index == np.unravel_index(shares.argmax(), gap.shape)
    assert difference.max_rel_error == pytest.approx(shares.max(), rel=1e-6)
    assert difference.sqnr == pytest.approx(10 * np.log10((e**2).sum() / (gap**2).sum()), rel=1e-5)


@pytest.mark.parametrize(("dtype", "size"), [("i2", 3e4), ("i4", 1e5), ("i4", 2e9), ("i8", 1e15)])
def test_low_integers_are_no_masks(dtype, size):
    expected = np.linspace(-size, 0, 1000).astype(dtype)
    actual = expected.copy()
    actual[0] += 1
    rms = np.sqrt(np.mean(expected.astype(float) ** 2))
    difference = measure(actual, expected, DEFAULT)
    assert (difference.off, difference.max_abs_error) == (1, 1)
    assert difference.error == pytest.approx(1 / (size + rms), rel=1e-5, abs=0)
    assert difference.relative_l2 == pytest.approx(1 / (rms * 1000**0.5), rel=1e-5, abs=0)


@pytest.mark.parametrize("size", [1e-20, 1])
def test_a_mask_on_both_sides_is_no_part_of_the_signal(size):
    difference = measure(
        floats(3 * size, 5 * size, -1e4), floats(3 * size, 4 * size, -1e4), DEFAULT
    )
    assert difference.relative_l2 == pytest.approx(1 / 5)
    assert difference.error == pytest.approx(1 / (4 + 12.5**0.5))


@pytest.mark.parametrize("gain", [1e-20, 1e-5, 0.3, 1e5, 1e20])
def test_the_cosine_does_not_depend_on_the_sizes_of_the_two(gain):
    expected, other = normal(600, 700), normal(600, 700, seed=1) + normal(600, 700) / 2
    a, e = other.astype(float), expected.astype(float)
    cosine = (a * e).sum() / np.linalg.norm(a) / np.linalg.norm(e)
    found = measure(other * np.float32(gain), expected, DEFAULT)
    assert found.cosine == pytest.approx(cosine, abs=1e-5)


def test_a_transposed_view_is_measured_against_a_packed_tensor_of_several_blocks():
    expected = normal(700, 900)
    actual = np.asfortranarray(expected)
    actual[650, 3] += 1
    difference = measure(actual, expected, DEFAULT)
    assert (difference.off, difference.worst_index) == (1, (650, 3))


def test_a_nan_that_both_sides_hold_is_not_ruled_out():
    assert measure(floats(np.nan, 1), floats(np.nan, 1), DEFAULT).may_hold_nan
    assert not measure(floats(2, 1), floats(3, 1), DEFAULT).may_hold_nan


def test_values_as_low_as_masks_count_where_they_differ():
    difference = measure(floats(0, -6e4), floats(0, -8e4), DEFAULT)
    assert difference.error == pytest.approx(2 / (8 + 32**0.5))
    assert difference.worst_index == (1,)


@pytest.mark.parametrize("gaps", [(1e-5, 2e-5), (2e-5, 1e-5), (1e-2, 1e-3), (1e-5, 1e-2)])
def test_a_later_block_counts_whatever_an_earlier_one_held(gaps):
    expected, places = np.ones(3 * BLOCK), [5, 3 * BLOCK - 5]
    actual = expected.copy()
    actual[places] += gaps
    difference = measure(actual, expected, DEFAULT)
    assert difference.error == pytest.approx(max(gaps) / 2)
    assert difference.worst_index == (places[np.argmax(gaps)],)
    assert difference.off == sum(gap / 2 > DEFAULT.rtol for gap in gaps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_elements_expected_to_be_zero_have_no_relative_error(dtype):
    difference = measure(np.array([0, 9, 3, 5], dtype), np.array([0, 0, 2, 4], dtype), DEFAULT)
    assert (difference.max_rel_error, difference.max_rel_index) == (0.5, (2,))
    assert (difference.max_abs_error, difference.max_abs_index) == (9, (1,))
