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


class Still:
    """The output that stands in for one widget."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._shown: tuple[str, str] | None = None

    @property
    def is_published(self) -> bool:
        return self._shown is not None

    def publish(self, svg: str, text: str) -> None:
        """Add the output to the cell that is running."""
        self._send(svg, text, update=False)

    def update(self, svg: str, text: str) -> None:
        """Replace the output wherever it is. That marks the notebook as changed."""
        if (svg, text) != self._shown:
            self._send(svg, text, update=True)

    def _send(self, svg: str, text: str, *, update: bool) -> None:
        self._shown = svg, text
        # In an image, no name from a model can be markup.
        html = (
            f'<div class="ox-still ox-still-{self._key}"><style>{_HIDE_DEAD_VIEW}</style>'
            f"<pre>{escape(text)}</pre>"
            '<div style="overflow-x: auto"><img style="max-width: none" alt="The model\'s graph"'
            f' src="data:image/svg+xml,{quote(svg, safe=" =:/,;()")}"></div>'
            "<p><em>Run the cell to make this picture live.</em></p></div>"
        )
        data = {"text/html": html, "image/svg+xml": svg, "text/plain": text}
        publish_display_data(data, transient={"display_id": self._key}, update=update)  # type: ignore[no-untyped-call]
