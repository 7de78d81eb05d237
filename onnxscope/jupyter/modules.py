"""Hand the browser code to anywidget, which takes one script and one style sheet."""

from __future__ import annotations

import json

from onnxscope.assets import BROWSER_CODE

_LOADER, _ENTRY = "loader.js", "widget.js"


def script() -> str:
    """Return the loader, followed by a call that links the other modules from their source."""
    sources = _read("*.js")
    loader = sources.pop(_LOADER)
    return f"{loader}\nexport default () => link({json.dumps(sources)}, {json.dumps(_ENTRY)});\n"


def style_sheet() -> str:
    return "\n".join(_read("*.css").values())


def _read(pattern: str) -> dict[str, str]:
    paths = sorted(BROWSER_CODE.glob(pattern))
    return {path.name: path.read_text(encoding="utf-8") for path in paths}
