"""Every kernel on CuPy, against ONNX's own cases. tests/test_backend_suite.py covers NumPy."""

import pytest

from tests.support import node_cases


@pytest.mark.parametrize("operator", sorted(node_cases.cases_by_operator()))
def test_operator_passes_its_cases(operator, cuda):
    for case in node_cases.cases_by_operator()[operator]:
        node_cases.check(case, cuda)
