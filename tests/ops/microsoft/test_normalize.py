import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.microsoft.support import assert_agrees, maybe, run, sizes
from tests.support.models import normal
from tests.support.oracle import tensors

EPSILONS = maybe(st.sampled_from([1e-5, 0.5]))
WIDTH = 8  # A narrower row may have almost no variance, which magnifies rounding.
IDS = np.array([[0, 1, 2], [2, 2, 0]], np.int32)
TABLES = [normal(3, WIDTH, seed=seed) for seed in range(3)]
AFFINE = [normal(WIDTH), normal(WIDTH, seed=1)]


@given(st.data(), sizes(2), st.booleans(), st.sampled_from([np.float32, np.float16]), EPSILONS)
def test_skip(data, rows, simplified, dtype, epsilon):
    batch, tokens = rows
    shape, skip = data.draw(
        st.sampled_from([(rows, rows), (rows, (1, tokens)), (rows, (tokens,)), [(batch,)] * 2])
    )
    vector = tensors((WIDTH,), dtype)
    inputs = [tensors((*shape, WIDTH), dtype), tensors((*skip, WIDTH), dtype), vector]
    inputs += [maybe(vector)] * (1 if simplified else 2)
    op_type = f"Skip{'Simplified' * simplified}LayerNormalization"
    assert_agrees(op_type, data.draw(st.tuples(*inputs)), outputs=4, epsilon=epsilon)


@given(st.data(), sizes(2, 4), st.booleans(), EPSILONS)
def test_embed(data, shape, segments, epsilon):
    ids, table, vector = tensors(shape, np.int32, 0, 4), tensors((5, WIDTH)), tensors((WIDTH,))
    segment_ids, segment_table = (ids, table) if segments else (st.none(), st.none())
    mask = maybe(tensors(shape, np.int32, 0, 2))
    positions = maybe(ids | tensors((1, shape[1]), np.int32, 0, 4))
    inputs = st.tuples(
        ids, segment_ids, table, table, segment_table, vector, vector, mask, positions
    )
    assert_agrees("EmbedLayerNormalization", data.draw(inputs), outputs=3, epsilon=epsilon)


def test_on_each_device(device):
    inputs = [normal(2, 3, WIDTH), TABLES[1], *AFFINE]
    assert_agrees("SkipLayerNormalization", inputs, device, outputs=4)
    assert_agrees("SkipSimplifiedLayerNormalization", inputs, device, outputs=4)
    assert_agrees("EmbedLayerNormalization", [IDS, IDS, *TABLES, *AFFINE], device, outputs=3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([-IDS, IDS, *TABLES, *AFFINE], "word -2 is out of range for a table of 3 rows"),
        ([IDS, None, *TABLES, *AFFINE], "lacks the input 'segment_ids'"),
        ([IDS, IDS, *TABLES], "lacks the input 'gamma'"),
    ],
)
def test_invalid(inputs, message):
    with pytest.raises(ox.NodeError, match=message):
        run("EmbedLayerNormalization", inputs)
