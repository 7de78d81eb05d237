"""The browser code as one script and one style sheet, for the widget, the viewer and reports."""

from __future__ import annotations

import json
from pathlib import Path

from onnxscope.assets import BROWSER_CODE

_LOADER = "src/loader.js"


def script(entry: str, host: Path) -> str:
    """Return a module whose default export links `entry` from the source of all the others.

    `host` is the folder of the code that puts the screen into a page.
    """
    loader, linking = _linking(entry, host)
    return f"{loader}\nexport default () => {linking};\n"


def widget_script() -> str:
    """Return the module that anywidget loads."""
    loader, linking = _linking("widget.js", BROWSER_CODE)
    return f"{loader}\nexport default deferred({linking});\n"


def style_sheet(host: Path = BROWSER_CODE) -> str:
    return "\n".join(_read("*.css", host).values())


def _linking(entry: str, host: Path) -> tuple[str, str]:
    """Return the loader's source, and its call."""
    sources = _read("*.js", host)
    loader = sources.pop(_LOADER)
    # With no "<" in it, the text can stand in a <script> element.
    text = json.dumps(sources).replace("<", "\\u003c")
    return loader, f"link({text}, {json.dumps(f'{host.name}/{entry}')})"


def _read(pattern: str, host: Path) -> dict[str, str]:
    paths = [path for folder in (BROWSER_CODE, host) for path in sorted(folder.glob(pattern))]
    return {f"{path.parent.name}/{path.name}": path.read_text(encoding="utf-8") for path in paths}
