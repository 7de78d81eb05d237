"""The oracle's helpers, for nodes of com.microsoft."""

from functools import partial

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from benchmarks.ort_dumps import ort_dump
from tests.support import oracle
from tests.support.models import single, weighted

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


def node(op_type, inputs, *, outputs=1, weights_from=None, **attributes):
    """Return a one-node model and its feeds. The inputs from `weights_from` on are initializers."""
    model, feeds = single(op_type, inputs, domain="com.microsoft", opset=1, outputs=outputs)
    given = {name: value for name, value in attributes.items() if value is not None}
    model.graph.node[0].attribute.extend(helper.make_attribute(*each) for each in given.items())
    for declared in list(model.graph.input):
        if weights_from is not None and int(declared.name[1:]) >= weights_from:
            weight = numpy_helper.from_array(feeds.pop(declared.name), declared.name)
            model.graph.initializer.append(weight)
            model.graph.input.remove(declared)
    return model, feeds


def unfused(nodes, results="y", **operands):
    """Return what ONNX Runtime makes of standard nodes, in ONNX's text syntax, from operands."""
    dump = ort_dump(weighted(f"unfused () => ({results}) {{ {nodes} }}", **operands), {})
    return [dump[name] for name in results.split(", ")]


def codes(dtype, *shape, seed=0):
    """Integers from all over a type's range."""
    limits = ml_dtypes.iinfo(dtype)
    drawn = np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape)
    return np.asarray(drawn).astype(dtype)
