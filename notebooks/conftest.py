"""nbval runs the notebooks. It compares only outputs that were saved, so they assert the rest."""

from typing import Any

import pytest

from benchmarks.make_models import MINILM_REPO, hf_hub_download
from tests.support.requirements import unavailable


def pytest_collectstart(collector: Any) -> None:
    """The picture's geometry varies with Graphviz."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("image/svg+xml",)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.path.name == "quantization.ipynb":
        try:
            hf_hub_download(MINILM_REPO, "onnx/model.onnx")
        except OSError as error:
            unavailable(f"MiniLM cannot be downloaded: {error}")
