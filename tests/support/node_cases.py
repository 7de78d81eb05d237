"""The node cases of ONNX's backend suite, by operator."""

from collections import defaultdict
from functools import cache

import onnxscope as ox
from onnxscope.cases.generated import node_cases


def draws_at_random(name):
    """Only the statistics of such a case can be met; tests/ops/test_random.py checks those."""
    return ("bernoulli" in name or "training_dropout" in name) and "zero_ratio" not in name


@cache
def cases_by_operator():
    """Leave out the cases that spell an operator out by its function body, or draw at random."""
    found = defaultdict(list)
    for name in sorted(node_cases().names):
        if "_expanded" not in name and not draws_at_random(name):
            case = ox.get_test_case(name)
            for operator in {node.op_type for node in case.model.graph.node}:
                found[operator].append(case)
    return found


def check(case, device="cpu"):
    evaluator = ox.Evaluator(case.model, device=device)
    for index, (inputs, _) in enumerate(case.data_sets):
        case.check(evaluator.run(None, inputs), index)
