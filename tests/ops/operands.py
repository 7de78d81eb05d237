"""Operands and assertions for the operators that move, select and reduce elements."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

import onnxscope as ox
from tests.support.oracle import assert_same, run

NUMBER_TYPES = st.sampled_from([np.float32, np.float64, np.int32, np.int64])
ANY_TYPE = NUMBER_TYPES | st.sampled_from([np.float16, np.uint8, bool, object])
INDEX_TYPES = st.sampled_from([np.int32, np.int64])
FLAGS = st.integers(0, 1)
RARE_TYPES = [
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float4_e2m1fn,
    ml_dtypes.int4,
    ml_dtypes.uint2,
    np.uint64,
    np.complex64,
]


def ints(*values):
    return np.array(values, np.int64)


def axes_of(rank):
    return st.integers(-rank, rank - 1)


def axis_lists(rank, min_size=0):
    if rank == 0:
        return st.just([])
    return st.lists(axes_of(rank), min_size=min_size, unique_by=lambda axis: axis % rank)


def assert_gives(op_type, inputs, expected, device="cpu", **options):
    """Compare the first output. A list is read in the dtype of the first input."""
    if isinstance(expected, list):
        expected = np.array(expected, inputs[0].dtype)
    assert_same(run(op_type, inputs, device, **options)[0], np.asarray(expected))


def assert_refused(op_type, inputs, cause, **options):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, **options)
