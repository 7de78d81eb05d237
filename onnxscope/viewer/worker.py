"""The process that shows one file: `python -m onnxscope.viewer.worker`.

Parsing and layout hold Python's lock for seconds, and a large file can use up the memory. Neither
may happen to the server, which every notebook depends on.

Each message is a line of JSON. The first says what to open, and is answered with the stamps of the
files that were read, and then with the first screen. Each later one is a list of commands.
"""

from __future__ import annotations

import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import IO, Any

from onnxscope.calls.opening import reopened
from onnxscope.errors import OnnxScopeError
from onnxscope.model.loading import load
from onnxscope.reading import stamp_of
from onnxscope.text import printable
from onnxscope.view.presenter import Presenter, Screen
from onnxscope.view.wire import to_json
from onnxscope.viewer.bounds import Bounds


class _Screens:
    """Collects the parts of each screen that differ from what the browser has."""

    def __init__(self) -> None:
        self._sent: dict[str, bytes] = {}
        self._waiting: list[Screen] = []

    def publish(self, screen: Screen) -> None:
        texts = {part: to_json(content) for part, content in screen.items()}
        self._waiting.append({p: screen[p] for p in screen if texts[p] != self._sent.get(p)})
        self._sent |= texts

    def take(self) -> dict[str, Any]:
        screens, self._waiting = self._waiting, []
        return {"screens": screens}


def serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    """Return when the server closes its end, or at once if the file cannot be shown."""

    def answer(content: object) -> None:
        answers.write(to_json(content) + b"\n")
        answers.flush()

    order = json.loads(requests.readline())
    path, bounds = Path(order["path"]), Bounds(**order["bounds"])
    stamps, screens = {}, _Screens()

    def may_read(file: Path) -> bool:
        stamps[os.fspath(file)] = stamp_of(file)
        return bounds.admit(file)

    try:
        read = reopened if path.suffix.lower() == ".onnxtrace" else partial(load, lazily=True)
        subject = read(path, may_read=may_read)
        presenter = Presenter(subject, screens.publish, sealed=True, file=path)
    except Exception as error:
        known = isinstance(error, OnnxScopeError)
        reason = str(error) if known else printable(f"{type(error).__name__}: {error}")
        answer(stamps)
        answer({"error": reason.replace(f"'{bounds.folders[0]}{os.sep}", "'")})
        return
    answer(stamps)
    presenter.repaint()
    answer(screens.take())
    for line in requests:
        for action, target in json.loads(line):
            presenter.handle(action, target)
        answer(screens.take())


if __name__ == "__main__":
    # Whatever a library prints goes to the server's log, and not into an answer.
    with os.fdopen(os.dup(1), "wb") as own_output:
        os.dup2(2, 1)
        serve(sys.stdin.buffer, own_output)
