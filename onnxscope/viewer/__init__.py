"""The server extension behind JupyterLab's viewer. Only its workers import onnx."""

from __future__ import annotations

from typing import Any


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    from onnxscope.viewer.app import OnnxScopeViewer

    return [{"module": __name__, "app": OnnxScopeViewer}]
