import math

import numpy as np
import pytest

from onnxscope.difference.outputs import output_error
from tests.support.models import floats

LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        (floats(3, 4.5), floats(3, 4), 0.1),
        (floats(3, np.nan), floats(3, 4), math.inf),
        (floats(3, 4.5, -3e4, -np.inf), floats(3, 4, LOWEST, -np.inf), 0.1),
        (floats(3, 4, 0), floats(3, 4, LOWEST), math.inf),
        (floats(3), floats(3, 4), 0.8),
        (floats(3, 4, 1), floats(3, 4), 0.2),
        (floats(0.5, 0.5), floats(0, 0), 0.5),
        (np.array([1, 2, 3, 1000]), np.array([1, 2, 3, 4]), 0.25),
        (np.array([1, 2, 3]), np.array([1, 2, 3, 4]), 0.25),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), 0.5),
        ([floats(3, 4.5), floats(1)], [floats(3, 4), floats(1)], 0.1),
        ([floats(1)], [floats(1), floats(1)], 0.5),
        ([{"a": 3.0, "b": 4.5}], [{"b": 4.0, "a": 3.0}], 0.1),
        (np.float32(1.1), np.float32(1), 0.1),
        (None, floats(1), math.inf),
    ],
)
def test_the_error_of_each_kind_of_output(actual, expected, error):
    assert output_error(actual, expected) == pytest.approx(error, 1e-6)


def test_padding_does_not_count():
    assert output_error(floats(3, 4.5, np.nan), floats(3, 4, 7), np.array([1, 1, 0], bool)) == 0.1


@pytest.mark.parametrize("fill", [-1e4, -1e9])
def test_masked_logits_do_not_hide_the_error_of_the_rest(fill):
    assert output_error(np.array([3, 5, fill]), np.array([3, 4, fill])) == pytest.approx(1 / 5)
