"""The node cases of ONNX's backend suite, by operator."""

import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import onnxscope as ox
from tests.support.oracle import assert_same


@cache
def cases_by_operator():
    """Leave out the cases that spell an operator out by its function body, or draw at random."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    found = defaultdict(list)
    for case in cases:
        draws = "bernoulli" in case.name or "training_dropout" in case.name
        if "_expanded" not in case.name and (not draws or "zero_ratio" in case.name):
            for operator in {node.op_type for node in case.model.graph.node}:
                found[operator].append(case)
    return found


def check(case, device="cpu"):
    evaluator = ox.Evaluator(case.model, device=device)
    for inputs, outputs in case.data_sets:
        results = evaluator.run(None, _plain(list(inputs)))
        assert_same(results, _plain(list(outputs)), (case.rtol, case.atol), case.name)


def _plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value if value is None else np.asarray(value)
