"""All that the command prints goes through here, so that no model can steer the terminal."""

from __future__ import annotations

import json
import sys
from typing import Any, TextIO

from onnxscope.text import printable

FINE, FINDING, BAD_INPUT, OUR_FAULT, INTERRUPTED = 0, 1, 2, 3, 130


def say(text: object) -> None:
    _write(str(text), sys.stdout)


def complain(text: str) -> None:
    _write(text, sys.stderr)


def say_json(content: Any) -> None:
    say(json.dumps(content, allow_nan=False))


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    safe = "\n".join(map(printable, text.split("\n")))
    print(safe.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
