"""The oracle's helpers, for the ai.onnx.ml domain."""

from functools import partial

import numpy as np
from hypothesis import strategies as st

from onnxscope.ops.registry import ML
from tests.support import oracle

NUMBERS = st.sampled_from([np.float32, np.float64, np.int32, np.int64])
# PROBIT has a test of its own: it is NaN for any score that is not a probability.
TRANSFORMS = st.sampled_from(["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
LONE_COLUMN_TRANSFORMS = ("NONE", "PROBIT")  # To one target, ONNX Runtime applies no other.

run = partial(oracle.run, domain=ML, opset=1)
assert_agrees = partial(oracle.assert_agrees, domain=ML, opset=1)


def strings(*values):
    return np.array(values, object)


def reals(size, low=-1, high=1):
    """A list attribute of floats."""
    return oracle.tensors((size,), low=low, high=high).map(np.ndarray.tolist)


def tables(features, dtype=np.float32):
    """Rows of features, or one row as a vector."""
    return oracle.tensors(st.sampled_from([(features,), (1, features), (7, features)]), dtype)


def labels(count, integer_name="classlabels_ints"):
    return st.sampled_from(
        [{integer_name: [7, -3, 2**60, 0, 1][:count]}, {"classlabels_strings": [*"ebéda"][:count]}]
    )
