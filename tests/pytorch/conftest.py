"""PyTorch comes as a fixture, so that these files can be collected where it is missing."""

import importlib

import pytest

from tests.support.requirements import unavailable


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "torch" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.pytorch)


def _imported(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        unavailable(f"{name} needs `pip install -r benchmarks/requirements.txt`")


@pytest.fixture
def torch():
    torch = _imported("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def nn(torch):
    return torch.nn


@pytest.fixture
def transformers(torch):
    return _imported("transformers")


@pytest.fixture
def x(torch):
    return torch.randn(2, 4)


@pytest.fixture
def module_of(nn):
    """Return a function from a `forward` and some members to a module in evaluation mode."""

    def make(forward, **members):
        module = type("Model", (nn.Module,), {"forward": forward})()
        for name, member in members.items():
            setattr(module, name, member)
        return module.eval()

    return make
