import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from onnxscope.ops.blocks import blocks
from tests.support.oracle import shapes


@given(shapes(min_rank=1), st.integers(0, 40))
def test_blocks_are_small_and_cover_the_shape_in_order(shape, limit):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    parts = [numbers[block].ravel().tolist() for block in blocks(np, shape, limit)]
    assert all(0 < len(part) <= max(limit, 1) for part in parts)
    assert [number for part in parts for number in part] == list(range(numbers.size))
