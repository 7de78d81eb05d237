import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.microsoft.support import FLAGS, assert_agrees, maybe, run, sizes
from tests.support.models import normal
from tests.support.oracle import tensors


@given(st.data(), sizes(4), st.booleans(), FLAGS, st.sampled_from([np.float32, np.float16]))
def test_against_ort(data, shape, merged, interleaved, dtype):
    batch, heads, tokens, pairs = shape
    turned = data.draw(maybe(st.integers(1, pairs)))
    x = (batch, tokens, heads * pairs * 2) if merged else (batch, heads, tokens, pairs * 2)
    positions = tensors(st.sampled_from([(1,), (batch, tokens)]), np.int64, 0, 4)
    cache = tensors((8, data.draw(st.sampled_from([pairs, turned or pairs]))), dtype, -1, 1)
    assert_agrees(
        "RotaryEmbedding",
        data.draw(st.tuples(tensors(x, dtype), positions, cache, cache)),
        interleaved=interleaved,
        num_heads=heads if turned else data.draw(st.sampled_from([None, 0, heads])),
        rotary_embedding_dim=turned and 2 * turned,
        scale=data.draw(maybe(st.just(2.0))),
    )


def test_one_position_is_the_first_of_a_run(device):
    inputs = [normal(2, 3, 8), np.array([2]), normal(5, 2), normal(5, 2, seed=1)]
    assert_agrees("RotaryEmbedding", inputs, device)


def test_a_run_past_the_caches_is_refused(device):
    with pytest.raises(ox.NodeError, match="position 5 is out of range"):
        run("RotaryEmbedding", [normal(2, 3, 8), np.array([3]), normal(5, 2), normal(5, 2)], device)
