"""The file that each tab shows, of which only so many stay loaded."""

from __future__ import annotations

import asyncio
import json
from pathlib import Path
from typing import Any

from onnxscope.viewer.bounds import Bounds
from onnxscope.viewer.open_file import OpenFile

_NOTHING_NEW = b'{"screens": []}'


class Tabs:
    def __init__(self, most: int, idle_seconds: float) -> None:
        self._most, self._idle_seconds = most, idle_seconds
        self._open: dict[str, tuple[OpenFile, asyncio.TimerHandle]] = {}
        """The one that has been left alone longest comes first."""

    async def answer(
        self, tab: str, path: Path, bounds: Bounds, opening: str | None, commands: list[Any]
    ) -> bytes:
        """Commands name things in one `opening` of a file. If that is gone, they are dropped.

        A tab that is in sight also calls without commands, to learn whether its file has changed.
        """
        file = self._file_of(tab)
        has_changed = file is not None and await asyncio.to_thread(file.has_changed)
        file = self._file_of(tab)  # It may have been closed meanwhile.
        if file and (file.opening, file.path) == (opening, path) and not has_changed:
            self._keep(tab, file)
            return _reply(opening, await file.carry_out(commands) if commands else _NOTHING_NEW)
        if opening and not (file or commands):  # Or tabs side by side would unload each other.
            return _reply(opening, _NOTHING_NEW)

        self.close(tab)
        while len(self._open) >= self._most:
            self.close(next(iter(self._open)))
        note = "The file has changed." if file else "The file had been closed to save memory."
        self._keep(tab, file := OpenFile(path))
        note = f"{note} It was loaded again." if opening else ""
        return _reply(file.opening, await file.load(bounds), note)

    def close(self, tab: str) -> None:
        if entry := self._open.pop(tab, None):
            entry[0].close()
            entry[1].cancel()

    def close_all(self) -> None:
        for tab in list(self._open):
            self.close(tab)

    def _file_of(self, tab: str) -> OpenFile | None:
        return self._open[tab][0] if tab in self._open else None

    def _expire(self, tab: str, file: OpenFile) -> None:
        if file.is_working:
            self._keep(tab, file)
        else:
            self.close(tab)

    def _keep(self, tab: str, file: OpenFile) -> None:
        if entry := self._open.pop(tab, None):
            entry[1].cancel()
        timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._expire, tab, file)
        self._open[tab] = file, timer


def _reply(opening: str | None, answer: bytes, note: str = "") -> bytes:
    """The worker's answer can be megabytes long, so it is passed on unparsed."""
    head = json.dumps({"opening": opening, "note": note}).encode()
    return b"%s, %s" % (head.removesuffix(b"}"), answer.removeprefix(b"{"))
