import importlib
from functools import partial

import pytest


@pytest.fixture
def exported(traced, tmp_path):
    """Gives one of the modules in modules.py, with its export."""
    modules = importlib.import_module("tests.comparison.pytorch.modules")
    return partial(modules.Exported, folder=tmp_path)
