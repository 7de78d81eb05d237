from typing import Any


def pytest_collectstart(collector: Any) -> None:
    """Have nbval compare each result's text. The picture's geometry varies with Graphviz."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("image/svg+xml",)
