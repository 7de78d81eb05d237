"""The viewer's requests. Each needs the right to read the server's contents."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.services.contents.fileio import FileManagerMixin
from tornado import web

from onnxscope.assets import VIEWER_CODE
from onnxscope.view import modules
from onnxscope.viewer.bounds import Bounds
from onnxscope.viewer.tabs import Tabs

_SUFFIXES = (".onnx", ".onnxtrace")


class CodeHandler(APIHandler):
    """Serves the plugin, which therefore always fits the Python package."""

    auth_resource = "contents"

    @web.authenticated
    @authorized(action="read")
    async def get(self) -> None:
        script = await asyncio.to_thread(modules.script, "plugin.js", VIEWER_CODE)
        style = await asyncio.to_thread(modules.style_sheet, VIEWER_CODE)
        await self.finish({"script": script, "style": style})


class TabHandler(APIHandler):
    """POST carries a tab's commands, and DELETE closes it. The browser names it at random."""

    auth_resource = "contents"

    def initialize(self, tabs: Tabs, link_targets: list[str]) -> None:
        self._tabs, self._link_targets = tabs, link_targets

    @web.authenticated
    @authorized(action="read")
    async def post(self, tab: str) -> None:
        match self.get_json_body():
            case {
                "path": str(address),
                "opening": str() | None as opening,
                "commands": list(commands),
            } if all(map(_is_command, commands)):
                pass
            case _:
                raise web.HTTPError(400, "A request has a path, an opening and a list of commands.")
        contents = self.contents_manager
        if not isinstance(contents, FileManagerMixin):  # Its root_dir is no folder of this machine.
            raise web.HTTPError(501, "The viewer needs a server that keeps its files on a disk.")
        bounds = Bounds([contents.root_dir, *self._link_targets], contents.allow_hidden)
        path = await asyncio.to_thread(_file_at, address, bounds)
        reply = await self._tabs.answer(tab, path, bounds, opening, commands)
        self.finish(reply)

    @web.authenticated
    @authorized(action="read")
    def delete(self, tab: str) -> None:
        self._tabs.close(tab)
        self.set_status(204)
        self.finish()


def _is_command(command: Any) -> bool:
    return isinstance(command, list) and len(command) == 2 and isinstance(command[0], str)


def _file_at(address: str, bounds: Bounds) -> Path:
    """A file that is hidden or out of bounds is refused alike, whether or not it exists."""
    path = bounds.locate(address)
    if path and not bounds.admit(path):
        raise web.HTTPError(
            403,
            "This is a link to a hidden file, or out of the server's root. Debug it in a notebook, "
            "or list the folder that it leads to in OnnxScopeViewer.link_targets.",
        )
    if path is None or not path.is_file():
        raise web.HTTPError(404, "There is no such file on the server's disk.")
    if path.suffix.lower() not in _SUFFIXES:
        raise web.HTTPError(400, "The viewer opens .onnx and .onnxtrace files.")
    return path
