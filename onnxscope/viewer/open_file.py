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
from dataclasses import asdict
from pathlib import Path
from typing import Any

from onnxscope.reading import Stamp, stamp_of
from onnxscope.viewer.bounds import Bounds

# -P, or a numpy.py in the server's folder would be executed.
_WORKER = [sys.executable, "-P", "-m", "onnxscope.viewer.worker"]


class OpenFile:
    """Each answer is JSON for the browser: {"screens": [...]} or {"error": "..."}."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.opening = secrets.token_hex(8)
        """Tells this loading of the file from every other."""
        self._stamps: dict[str, Stamp] = {}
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
        def work() -> bytes:
            self._stamps = {str(self.path): stamp_of(self.path)}
            self._write({"path": str(self.path), "bounds": asdict(bounds)})
            self._stamps = json.loads(self._read()) | self._stamps
            return self._read()

        return await self._answer(work)

    async def carry_out(self, commands: list[Any]) -> bytes:
        def work() -> bytes:
            self._write(commands)
            return self._read()

        return await self._answer(work)

    def has_changed(self) -> bool:
        """Whether the file, or one that holds its weights, is no longer what was loaded."""
        return any(stamp_of(path) != stamp for path, stamp in self._stamps.items())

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
