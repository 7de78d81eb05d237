import numpy as np
import pytest

import onnxscope as ox
from tests.support.models import chain, floats, parse

MODEL = parse("""g (float[batch, 2] x, int64[batch] attention_mask) => (float[batch, 2] y) {
    y = Neg(x) }""")
X, MASK = np.ones((3, 2), np.float32), np.ones(3, np.int64)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"x": X}, r"Missing input 'attention_mask': i64\[batch\]"),
        ([X], "Missing input 'attention_mask'"),
        ([X, MASK, X], "Got 3 inputs"),
        ({"x": X, "attn_mask": MASK}, r"no input 'attn_mask'\. Did you mean 'attention_mask'"),
        ([X.astype(np.float64), MASK], "'x' has dtype float64, but the model needs float32"),
        ([X[0], MASK], r"'x' has the wrong shape: it is f32\[2\].* declares f32\[batch,2\]"),
        ([X.T, MASK], "'x' has the wrong shape"),
        ([X, MASK[:2]], "'batch' is 3 in input 'x' but 2 in input 'attention_mask'"),
        ([X, [0.5, 1, 1]], "'attention_mask' has dtype float64"),
        ([[[1], [1, 2]], MASK], "'x' is not a rectangular array"),
        ([None, MASK], "'x' must be an array, not NoneType"),
        (["text", MASK], "'x' has dtype"),
        (X, "not ndarray"),
    ],
)
@pytest.mark.parametrize("function", [ox.record, ox.debug])
def test_a_bad_input_is_named(inputs, cause, function):
    with pytest.raises(ox.InputError, match=cause):
        function(MODEL, inputs)


def test_lists_take_the_declared_type():
    trace = ox.record(MODEL, [[[1, 2]], [1]])
    assert (trace["y"].dtype, trace["y"].tolist()) == (np.float32, [[-1, -2]])


def test_a_big_endian_array():
    assert ox.record(chain(), [np.array([4], ">f4")])["y"] == -3


def test_a_trace_and_its_caller_do_not_share_an_input():
    x = floats(4)
    trace = ox.record(chain(), [x])
    x[0] = 0
    assert trace["x"] == 4


def test_generated_inputs_are_seeded_and_announced():
    first, second = ox.record(MODEL), ox.record(MODEL)
    assert first["x"].shape == (1, 2)
    assert np.array_equal(first["x"], second["x"])
    assert first["attention_mask"].all()
    assert "generated" in repr(first)
    assert "generated" in repr(ox.debug(MODEL))
    assert "generated" not in repr(ox.record(MODEL, [X, MASK]))
