"""All that the command prints goes through here, so that no model can steer the terminal."""

from __future__ import annotations

import io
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
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # A name may not fit the terminal's encoding.
    print(*map(printable, text.split("\n")), sep="\n", file=stream, flush=True)
