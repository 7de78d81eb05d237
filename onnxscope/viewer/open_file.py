"""The server's end of one worker. Whatever can wait for it happens on a thread of its own."""

from __future__ import annotations

import asyncio
import json
import secrets
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from onnxscope.reading import Stamp, stamp_of
from onnxscope.viewer.bounds import Bounds

# -P, or a numpy.py in the server's folder would be executed.
_WORKER = [sys.executable, "-P", "-m", "onnxscope.viewer.worker"]


@dataclass
class Opening:
    """One loading of a file, with the stamps of all the files that it read."""

    path: Path
    name: str = field(default_factory=lambda: secrets.token_hex(8))
    stamps: dict[str, Stamp] = field(default_factory=dict)

    def is_current(self, path: Path) -> bool:
        """Whether `path`, and each file that holds its weights, is still what was loaded."""
        return path == self.path and all(stamp_of(p) == s for p, s in self.stamps.items())

    def has_moved_to(self, path: Path) -> bool:
        """Whether `path` is the same file, renamed. That changes only a stamp's last entry."""
        then, now = self.stamps.get(str(self.path)), stamp_of(path)
        return bool(path != self.path and then and now and then[:-1] == now[:-1])


class OpenFile:
    """Each answer is JSON for the browser: {"screens": [...]} or {"error": "..."}."""

    def __init__(self, path: Path) -> None:
        self.opening = Opening(path)
        self._closed = False
        self._latest: Future[bytes] | None = None
        self._thread = ThreadPoolExecutor(1, "onnxscope")
        # In a session of its own, it outlives a Ctrl-C that the user then takes back.
        self._process = subprocess.Popen(
            _WORKER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )

    @property
    def is_working(self) -> bool:
        return self._latest is not None and not self._latest.done()

    async def load(self, bounds: Bounds) -> bytes:
        opening = self.opening

        def work() -> bytes:
            opening.stamps = {str(opening.path): stamp_of(opening.path)}
            self._write({"path": str(opening.path), "bounds": asdict(bounds)})
            opening.stamps = json.loads(self._read()) | opening.stamps
            return self._read()

        return await self._answer(work)

    async def carry_out(self, commands: list[Any]) -> bytes:
        def work() -> bytes:
            self._write(commands)
            return self._read()

        return await self._answer(work)

    def close(self) -> None:
        self._closed = True
        self._process.kill()
        self._thread.submit(self._reap)
        self._thread.shutdown(wait=False)

    async def _answer(self, work: Callable[[], bytes]) -> bytes:
        self._latest = self._thread.submit(work)
        with suppress(EOFError, OSError):
            return await asyncio.wrap_future(self._latest)
        reason = "The viewer's process has stopped. See the server's log, and its free memory."
        if self._closed:
            reason = "This file was closed to make room for others."
        return json.dumps({"error": reason}).encode()

    def _write(self, message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()

    def _read(self) -> bytes:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()).endswith(b"\n"):
            raise EOFError
        return line

    def _reap(self) -> None:
        with suppress(OSError), self._process:
            pass  # Leaving closes its pipes, and waits for it.
