import pytest

from tests.support.runtimes import before_each_call


@pytest.fixture
def dispatched(monkeypatch):
    """The names of the nodes whose kernels have been called."""
    names = []
    before_each_call(monkeypatch, lambda node, operands: names.append(node.name))
    return names
