import numpy as np
import pytest

import onnxscope as ox
from tests.support.comparing import culprits
from tests.support.models import normal, parse

MODEL = parse("g (float[] x, int64[2, 5] attention_mask) => (y) { y = Neg(x) }")
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])


@pytest.mark.parametrize(
    ("shape", "padded", "real"),
    [
        ((2, 5), (1, 3), (0, 3)),
        ((2, 5, 5), (1, 4, 0), (1, 0, 4)),
        ((2, 3, 5, 5), (1, 0, 0, 4), (0, 0, 0, 4)),
        ((2, 3, 5, 7), (1, 2, 3, 0), (1, 2, 2, 6)),
        ((10, 7), (9, 0), (7, 0)),
    ],
)
@pytest.mark.parametrize("mask", [MASK, MASK.astype(bool).tolist(), "attention_mask", {"y": MASK}])
def test_padding_is_left_out_and_nothing_else(shape, padded, real, mask):
    x = normal(*shape)
    trace, y = ox.record(MODEL, [x, MASK]), -x
    y[padded] = np.nan
    assert culprits(trace, {"y": y}) == ["y"]
    assert ox.compare(trace, {"y": y}, mask=mask).ok
    y[real] += 1
    (culprit,) = ox.compare(trace, {"y": y}, mask=mask).culprits
    assert culprit.worst_index == culprit.max_abs_index == real


def test_a_value_that_the_mask_does_not_describe_is_compared_whole():
    trace = ox.record(MODEL, [normal(2, 7), MASK])
    comparison = ox.compare(trace, {"y": trace["y"] + 9}, mask=MASK)
    assert comparison.culprits[0].share_off == 1
    assert "The mask fits the shape of no compared value" in str(comparison)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ("attn_mask", "not an input. Did you mean 'attention_mask'"),
        ({"z": MASK}, "'z', which the model lacks"),
        ({"y": MASK}, r"shape \(2, 5\) does not fit 'y'"),
        (MASK * -1e4, "1 or True where elements count"),
        (MASK * 0, "leaves out every element"),
    ],
)
def test_a_bad_mask(mask, cause):
    trace = ox.record(MODEL, [normal(3), MASK])
    with pytest.raises(ox.InputError, match=cause):
        ox.compare(trace, {"y": normal(3)}, mask=mask)
