"""The file that each tab shows, of which only so many stay loaded."""

from __future__ import annotations

import asyncio
import json
from pathlib import Path
from typing import Any

from onnxscope.viewer.bounds import Bounds
from onnxscope.viewer.open_file import OpenFile, Opening

_NOTHING_NEW = b'{"screens": []}'
_TABS_REMEMBERED = 1000  # A browser that crashes closes none of its tabs.


class Tabs:
    def __init__(self, most: int, idle_seconds: float) -> None:
        self._most, self._idle_seconds = most, idle_seconds
        self._open: dict[str, tuple[OpenFile, asyncio.TimerHandle]] = {}
        """The one that has been left alone longest comes first."""
        self._shown: dict[str, Opening] = {}
        """What each tab shows, also after its file was unloaded."""

    async def answer(
        self, tab: str, path: Path, bounds: Bounds, opening: str | None, commands: list[Any]
    ) -> bytes:
        """Commands name things in one `opening` of a file. If that is gone, they are dropped.

        A tab that is in sight also calls without commands, to learn whether its file has changed.
        """
        shown = self._shown.get(tab)
        if shown is None:
            note = "The server no longer had the file open."
        elif opening != shown.name or not await asyncio.to_thread(shown.is_current, path):
            if await asyncio.to_thread(shown.has_moved_to, path):
                return await self._load(tab, path, bounds, moved=True)
            note = "The file has changed."
        elif file := self._file_of(tab):
            self._keep(tab, file)
            return _reply(shown, await file.carry_out(commands) if commands else _NOTHING_NEW)
        elif not commands:  # Or tabs side by side would unload each other.
            return _reply(shown, _NOTHING_NEW)
        else:
            note = "The file had been closed to save memory."
        return await self._load(
            tab, path, bounds, f"{note} It was loaded again." if opening else ""
        )

    def close(self, tab: str) -> None:
        self._unload(tab)
        self._shown.pop(tab, None)

    def close_all(self) -> None:
        for tab in list(self._shown):
            self.close(tab)

    async def _load(
        self, tab: str, path: Path, bounds: Bounds, note: str = "", *, moved: bool = False
    ) -> bytes:
        self.close(tab)
        while len(self._open) >= self._most:
            self._unload(next(iter(self._open)))
        if len(self._shown) >= _TABS_REMEMBERED:
            self.close(next(iter(self._shown)))
        self._keep(tab, file := OpenFile(path))
        self._shown[tab] = file.opening
        return _reply(file.opening, await file.load(bounds), note, moved=moved)

    def _unload(self, tab: str) -> None:
        if entry := self._open.pop(tab, None):
            entry[0].close()
            entry[1].cancel()

    def _file_of(self, tab: str) -> OpenFile | None:
        return self._open[tab][0] if tab in self._open else None

    def _expire(self, tab: str, file: OpenFile) -> None:
        if file.is_working:
            self._keep(tab, file)
        else:
            self._unload(tab)

    def _keep(self, tab: str, file: OpenFile) -> None:
        if entry := self._open.pop(tab, None):
            entry[1].cancel()
        timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._expire, tab, file)
        self._open[tab] = file, timer


def _reply(opening: Opening, answer: bytes, note: str = "", *, moved: bool = False) -> bytes:
    """The worker's answer can be megabytes long, so it is passed on unparsed."""
    head = json.dumps({"opening": opening.name, "note": note, "moved": moved}).encode()
    return b"%s, %s" % (head.removesuffix(b"}"), answer.removeprefix(b"{"))
