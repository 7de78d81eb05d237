"""Every kernel against ONNX's own test cases, on NumPy and on CuPy."""

import pytest

import onnxscope as ox
from tests.support import node_cases


@pytest.mark.parametrize("operator", node_cases.OPERATORS)
def test_operator_passes_its_cases(operator, device):
    cases = node_cases.cases_by_operator()[operator]
    assert not all(map(node_cases.is_beyond_stated_limits, cases))
    for case in cases:
        if node_cases.is_beyond_stated_limits(case):
            with pytest.raises(ox.OnnxScopeError, match=r"onnxscope (cannot|runs)"):
                node_cases.check(case, device)
        else:
            node_cases.check(case, device)
