"""A picture and text for a saved notebook, in front ends that would show an error instead.

Most viewers pass over a widget that they cannot show, and use the rest of its output. JupyterLab
does not: once the kernel is gone, it prints "model not found". So there the picture is an output of
its own. A live view hides it, and it hides a dead view.
"""

from __future__ import annotations

import os
from html import escape
from typing import Any
from urllib.parse import quote

from IPython.core.getipython import get_ipython
from IPython.display import publish_display_data

# Each :has() looks to a fixed depth, or any change in a live view would have it matched anew.
_HIDE_DEAD_VIEW = (
    ".jp-OutputArea-child:has(> * > .ox-still) + .jp-OutputArea-child"
    ":has(> .lm-Panel.jp-OutputArea-output):not(:has(> .jp-OutputArea-output > *)) {display: none}"
)


def is_needed(display_options: dict[str, Any]) -> bool:
    """Whether IPython is displaying the widget, in a kernel that a Jupyter server started."""
    by_ipython = "include" in display_options and get_ipython() is not None
    return by_ipython and "JPY_SESSION_NAME" in os.environ


def publish(widget_id: str, svg: str, text: str) -> None:
    """Show the picture as an image, in which no name from a model can be markup."""
    html = (
        f'<div class="ox-still ox-still-{widget_id}"><style>{_HIDE_DEAD_VIEW}</style>'
        f"<pre>{escape(text)}</pre>"
        f'<img alt="The model\'s graph" src="data:image/svg+xml,{quote(svg, safe=" =:/,;()")}">'
        "<p><em>Run the cell to make this picture live.</em></p></div>"
    )
    publish_display_data({"text/html": html, "image/svg+xml": svg, "text/plain": text})  # type: ignore[no-untyped-call]
