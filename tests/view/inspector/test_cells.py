import ml_dtypes
import numpy as np
import pytest

from onnxscope.view.inspector.cells import shrink
from tests.support.models import floats, normal


def by_definition(plane, rows, columns):
    def extreme(block):
        return block.flat[np.abs(block).argmax()]

    return [
        [extreme(plane[r : r + rows, c : c + columns]) for c in range(0, plane.shape[1], columns)]
        for r in range(0, len(plane), rows)
    ]


@pytest.mark.parametrize("shape", [(701, 403), (1, 300_001), (1000, 3), (5, 7)])
def test_a_cell_is_its_most_extreme_element_in_every_map(place, shape):
    actual, expected = normal(*shape), normal(*shape[::-1], seed=1).T
    actual[-1, -1], actual[0, 1] = np.nan, -np.inf
    alone = shrink({"actual": place(actual)}, (16, 20))
    np.testing.assert_array_equal(alone.grids["actual"], by_definition(actual, *alone.steps))

    cells = shrink({"actual": place(actual), "expected": expected}, (16, 20))
    gaps = actual - expected.astype(float)
    np.testing.assert_array_equal(cells.grids["difference"], by_definition(gaps, *cells.steps))
    held = np.indices(cells.grids["actual"].shape) * np.reshape(cells.steps, (2, 1, 1))
    if cells.offsets is not None:
        held += np.unravel_index(cells.offsets, cells.steps)
    for name, layer in {"actual": actual, "expected": expected, "difference": gaps}.items():
        np.testing.assert_array_equal(cells.grids[name], layer[*held])
    assert np.less_equal(cells.grids["actual"].shape, (16, 20)).all()


@pytest.mark.parametrize("most", [2, 4])
def test_large_integers_stay_exact(place, most):
    actual = np.array([2**62 + 1, 5, -(2**63), 9])
    expected = np.array([2**62 + 2, 5, 2**63 - 1, 9])
    grids = shrink({"actual": actual, "expected": place(expected)}, [most]).grids
    assert grids["actual"][:: most // 2].tolist() == [2**62 + 1, -(2**63)]
    assert grids["difference"][:: most // 2].tolist() == [-1, -(2.0**64)]


@pytest.mark.parametrize("dtype", [bool, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.complex64])
def test_sides_may_differ_in_type(place, dtype):
    sides = {
        "actual": place(floats(1, 1, 3, 0)),
        "expected": place(floats(1, 1, 1, 0).astype(dtype)),
    }
    assert shrink(sides, [2]).grids["difference"].tolist() == [0, 2]


def test_sides_that_agree_on_nan_or_infinity_do_not_differ(place):
    actual, expected = floats(np.nan, np.inf, np.inf, np.nan), floats(np.nan, np.inf, 1, 1)
    grids = shrink({"actual": place(actual), "expected": expected}, [2]).grids
    np.testing.assert_array_equal(grids["difference"], [0, np.nan])


def test_a_large_plane_is_sampled_until_all_is_asked_for(place):
    plane = normal(1100, 1000)
    plane[555, 555] = np.nan
    glance, whole = (shrink({"actual": place(plane)}, (11, 10), read_all=a) for a in (False, True))
    assert (glance.sampled, whole.sampled) == (True, False)
    np.testing.assert_array_equal(glance.grids["actual"], plane[::100, ::100])
    assert np.argwhere(np.isnan(whole.grids["actual"])).tolist() == [[5, 5]]


def test_a_broadcast_view_is_exact_without_reading_its_repeats():
    cells = shrink({"actual": np.broadcast_to(floats(1, -2, 3, np.inf), (10**12, 4))}, (3, 2))
    assert (cells.sampled, cells.grids["actual"].tolist()) == (False, [[-2, np.inf]] * 3)


def test_a_difference_wins_over_a_large_number_that_agrees(place):
    actual, expected = floats(-np.inf, 2, 1, -9, 3, np.nan), floats(-np.inf, 4, 1, -9, 3, np.nan)
    grids = shrink({"actual": place(actual), "expected": expected}, [3]).grids
    np.testing.assert_array_equal([*grids.values()], [[2, -9, np.nan], [4, -9, np.nan], [-2, 0, 0]])
