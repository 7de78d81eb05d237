"""The node cases of ONNX's backend suite, by operator."""

import random
from collections import Counter, defaultdict
from functools import cache

import onnxscope as ox
from onnxscope.cases.generated import node_cases

_SAMPLED = 3


def draws_at_random(name):
    """Only the statistics of such a case can be met; tests/ops/test_random.py checks those."""
    return ("bernoulli" in name or "training_dropout" in name) and "zero_ratio" not in name


@cache
def cases_by_operator():
    """A case of several operators goes under the rarest of them."""
    cases = [ox.get_test_case(name) for name in sorted(node_cases().names)]
    users = Counter(operator for case in cases for operator in operators_of(case))
    found = defaultdict(list)
    for case in cases:
        found[min(sorted(operators_of(case)), key=users.get)].append(case)
    return found


def operators_of(case):
    return {node.op_type for node in case.model.graph.node}


def chosen(operator, config):
    """Return the operator's cases with --all-cases, and else a seeded sample of them."""
    cases = cases_by_operator()[operator]
    if config.getoption("--all-cases"):
        return cases
    return random.Random(operator).sample(cases, min(len(cases), _SAMPLED))
