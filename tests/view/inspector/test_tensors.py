import json

import ml_dtypes
import numpy as np
import pytest

from onnxscope.view.inspector.tensors import close_up, overview
from tests.support.models import floats, normal


def cells(heat_map):
    return np.frombuffer(heat_map["cells"], "<f4").reshape(heat_map["rows"], heat_map["columns"])


def test_the_plane_and_the_numbers_go_through_the_element_in_focus():
    actual = np.arange(60, dtype=np.float32).reshape(3, 1, 4, 5, 1)
    expected = actual.copy()
    expected[2, 0, 3, 4] = 50
    view = close_up(actual, expected, (2, 0, 3, 99, 0))
    assert (view["axes"], view["index"]) == ([2, 3], [2, 0, 3, 4, 0])
    assert view["table"]["focus"] == [["actual", "59"], ["expected", "50"]]
    assert np.array_equal(cells(view["maps"][2]), (actual - expected)[2, 0, :, :, 0])


@pytest.mark.parametrize(
    "value",
    [
        np.array(np.nan),
        np.zeros((0, 3)),
        np.full(9, np.inf),
        np.array([1.7e308, -1.7e308] * 4),
        np.array([2**63 - 1, -(2**63)] * 4),
        np.eye(3, dtype=bool),
        np.array([["a", "\x00"]] * 4, object),
        normal(3, 3).astype(ml_dtypes.bfloat16),
        normal(3, 3).astype(ml_dtypes.float8_e4m3fn),
        np.ones(9, np.complex64),
        [floats(1), floats(2)],
        {"a": 0.5},
    ],
    ids=lambda value: str(getattr(value, "dtype", type(value).__name__)),
)
def test_every_kind_of_value_gives_valid_json(value):
    summary = [overview(value), close_up(value, value, None)]
    assert json.loads(json.dumps(summary, allow_nan=False, default=len))[0].keys() == {
        "facts",
        "histogram",
    }
