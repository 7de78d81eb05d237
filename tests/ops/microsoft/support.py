"""The oracle's helpers, for nodes of com.microsoft."""

from functools import partial

from hypothesis import strategies as st

from benchmarks.ort_dumps import ort_dump
from tests.support import oracle
from tests.support.models import single

run = partial(oracle.run, domain="com.microsoft", opset=1)
assert_agrees = partial(oracle.assert_agrees, domain="com.microsoft", opset=1)
FLAGS = st.sampled_from([None, 0, 1])


def ort_run(op_type, inputs, **options):
    model, feeds = single(op_type, inputs, domain="com.microsoft", opset=1, **options)
    return list(ort_dump(model, feeds).values())


def maybe(strategy):
    return st.none() | strategy


def sizes(count, high=3):
    return st.tuples(*[st.integers(1, high)] * count)
