"""The oracle's helpers, for nodes of com.microsoft."""

from functools import partial

from hypothesis import strategies as st

from tests.support import oracle

run = partial(oracle.run, domain="com.microsoft", opset=1)
assert_agrees = partial(oracle.assert_agrees, domain="com.microsoft", opset=1)
FLAGS = st.sampled_from([None, 0, 1])


def maybe(strategy):
    return st.none() | strategy


def sizes(count, high=3):
    return st.tuples(*[st.integers(1, high)] * count)
