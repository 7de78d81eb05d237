"""nbval runs the notebooks, and compares their text with what scripts/save_outputs.py saved."""

import importlib.util
import os
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import pytest

from benchmarks.make_models import MINILM_REPO, hf_hub_download
from scripts.save_outputs import NO_PROGRESS
from tests.support.requirements import unavailable

_OF_PYTORCH = "pytorch-export.ipynb"
# Each notebook's figures that vary from run to run or with the CPU, as patterns to blank out.
_VARYING = {
    "backend-case.ipynb": [r"(?<='seconds': )[^,]+"],
    "devices.ipynb": [r"\d+(?= is expected)"],
    "kv-cache.ipynb": [r"(?<= is )[\d.e-]+, in call \d+"],
    _OF_PYTORCH: [r"\d\.\d{4,}"],
    # Rounding tips the quantizers, so another BLAS gives other figures. The cells assert on them.
    "quantization.ipynb": [r" *\d+\.\d dB", r"\d+%"],
    "tour.ipynb": [r"0\.000\d+"],
}


def pytest_collectstart(collector: Any) -> None:
    """The picture's geometry varies with Graphviz, and warnings with the machine."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("image/svg+xml", "stderr")
        collector.sanitize_patterns.update(dict.fromkeys(_VARYING.get(collector.name, ()), "#"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.name == _OF_PYTORCH:
            item.add_marker(pytest.mark.pytorch)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Iterator[None]:
    if item.path.name == _OF_PYTORCH and not importlib.util.find_spec("torch"):
        unavailable("PyTorch needs `pip install -r benchmarks/requirements.txt`")
    if item.path.name == "quantization.ipynb":
        try:
            hf_hub_download(MINILM_REPO, "onnx/model.onnx")
        except OSError as error:
            unavailable(f"MiniLM cannot be downloaded: {error}")
    with patch.dict(os.environ, NO_PROGRESS):  # The kernel starts here.
        yield
