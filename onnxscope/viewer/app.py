"""The extension's options and addresses."""

from __future__ import annotations

from jupyter_server.extension.application import ExtensionApp
from traitlets import Float, Int, List, Unicode

from onnxscope.viewer.handlers import CodeHandler, TabHandler
from onnxscope.viewer.tabs import Tabs


class OnnxScopeViewer(ExtensionApp):
    name = "onnxscope"

    max_open_files = Int(
        6, min=1, config=True, help="How many files stay loaded. Each takes a process."
    )
    idle_seconds = Float(
        1800,
        min=0.1,
        config=True,
        help="A file that no tab has shown for this long is closed.",
    )
    link_targets = List(
        Unicode(), config=True, help="Folders outside the server's root that links may lead into."
    )

    def initialize_handlers(self) -> None:
        self._tabs = Tabs(self.max_open_files, self.idle_seconds)
        options = {"tabs": self._tabs, "link_targets": self.link_targets}
        self.handlers += [
            (r"/onnxscope/code", CodeHandler),
            (r"/onnxscope/tabs/([\w-]{1,64})", TabHandler, options),
        ]

    async def stop_extension(self) -> None:
        self._tabs.close_all()
