"""The browser code as one script and one style sheet, for the widget, the viewer and reports."""

from __future__ import annotations

import json
from pathlib import Path

from onnxscope.assets import BROWSER_CODE

_LOADER = "src/loader.js"


def script(entry: str = "widget.js", host: Path = BROWSER_CODE) -> str:
    """Return a module whose default export links `entry` from the source of all the others.

    `host` is the folder of the code that puts the screen into a page.
    """
    sources = _read("*.js", host)
    loader = sources.pop(_LOADER)
    # With no "<" in it, the text can stand in a <script> element.
    text = json.dumps(sources).replace("<", "\\u003c")
    return f"{loader}\nexport default () => link({text}, {json.dumps(f'{host.name}/{entry}')});\n"


def style_sheet(host: Path = BROWSER_CODE) -> str:
    return "\n".join(_read("*.css", host).values())


def _read(pattern: str, host: Path) -> dict[str, str]:
    paths = [path for folder in (BROWSER_CODE, host) for path in sorted(folder.glob(pattern))]
    return {f"{path.parent.name}/{path.name}": path.read_text(encoding="utf-8") for path in paths}
