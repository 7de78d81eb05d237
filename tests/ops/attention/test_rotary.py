import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.support.models import normal
from tests.support.oracle import assert_agrees, assert_same, opsets, run, tensors

X, CACHES = normal(2, 1, 3, 4), [normal(5, 2), normal(5, 2, seed=1)]
POSITIONS = np.array([[4, 0, 1]] * 2)


@given(st.data(), opsets(23), st.tuples(*[st.integers(1, 3)] * 4), st.booleans(), st.booleans())
def test_against_ort(data, opset, shape, merged, indexed):
    batch, heads, tokens, pairs = shape
    dtype = data.draw(st.sampled_from([np.float32, np.float16]))
    turned = data.draw(st.integers(0, pairs))
    x = (batch, tokens, heads * pairs * 2) if merged else (batch, heads, tokens, pairs * 2)
    cache = tensors(
        (5, turned or pairs) if indexed else (batch, tokens, turned or pairs), dtype, -1, 1
    )
    positions = tensors((batch, tokens), np.int64, 0, 4) if indexed else st.none()
    assert_agrees(
        "RotaryEmbedding",
        data.draw(st.tuples(tensors(x, dtype), cache, cache, positions)),
        opset=opset,
        interleaved=data.draw(st.integers(0, 1)),
        num_heads=heads if merged or turned else None,
        rotary_embedding_dim=2 * turned,
    )


def test_one_row_of_positions_serves_the_batch(device):
    expected = run("RotaryEmbedding", [X, *CACHES, POSITIONS], opset=23)
    assert_same(run("RotaryEmbedding", [X, *CACHES, POSITIONS[:1]], device, opset=23), expected)


def test_no_tokens(device):
    (y,) = run("RotaryEmbedding", [X[:, :, :0], *CACHES, POSITIONS[:, :0]], device, opset=23)
    assert y.shape == (2, 1, 0, 4)


@pytest.mark.parametrize(
    ("x", "positions", "attributes", "message"),
    [
        (X, -POSITIONS, {}, "position -4 is out of range"),
        (X, POSITIONS[:, :1], {}, r"the cosines must have shape \(2, 3, 2\)"),
        (X, POSITIONS, {"rotary_embedding_dim": 6}, "6 elements of a head of 4"),
        (X[:, 0], POSITIONS, {}, "cannot be split into 0 heads"),
    ],
)
def test_invalid(x, positions, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        run("RotaryEmbedding", [x, *CACHES, positions], opset=23, **attributes)
