"""Every kernel against ONNX's own test cases, on NumPy and on CuPy."""

import pytest

from tests.support import node_cases


@pytest.mark.parametrize("operator", sorted(node_cases.cases_by_operator()))
def test_operator_passes_its_cases(operator, device):
    for case in node_cases.cases_by_operator()[operator]:
        node_cases.check(case, device)
