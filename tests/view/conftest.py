import pytest

import onnxscope as ox
from onnxscope import example


@pytest.fixture
def debugger():
    return ox.debug(example.MODEL, example.INPUTS, expected=example.EXPECTED)
