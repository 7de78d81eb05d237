"""Find the line of the user's Python that is running."""

from __future__ import annotations

import linecache
import os
import sys
from pathlib import Path
from types import FrameType
from typing import Literal, TypeAlias

import torch

from onnxscope.pytorch.log import Line
from onnxscope.text import printable

_Author: TypeAlias = Literal["user", "library", "generator", "compiler"]
_PYTORCH = f"{Path(torch.__file__).parent}{os.sep}"
_LIBRARIES = ("torch", "onnxscope", "contextlib", "functools")
_LONGEST_LINE = 200


class Lines:
    """Reads each line once."""

    def __init__(self) -> None:
        self._authors: dict[str, _Author] = {}
        self._names: dict[str, str] = {}
        self._lines: dict[tuple[str, int, int], Line] = {}

    def running(self) -> tuple[Line, bool]:
        """Return the innermost line outside PyTorch, and whether it runs as compiled code."""
        frame, is_generated, is_compiled = sys._getframe(1), False, False
        while True:
            file = frame.f_code.co_filename
            if (author := self._authors.get(file)) is None:
                author = self._authors[file] = _author(frame)
            if author == "user" or frame.f_back is None:
                break
            if author != "library":
                is_generated |= author == "generator"
                is_compiled |= is_generated and author == "compiler"
            frame = frame.f_back
        key = file, frame.f_lineno or 0, frame.f_code.co_firstlineno
        if (line := self._lines.get(key)) is None:
            if file not in self._names:
                linecache.checkcache(file)  # It may have been edited and loaded again.
                self._names[file] = printable(_short_name(file))
            text = linecache.getline(file, key[1], frame.f_globals).rstrip()
            code = text.lstrip()
            line = self._lines[key] = Line(
                self._names[file],
                key[1],
                printable(code[:_LONGEST_LINE]),
                len(text) - len(code),
                key[2],
            )
        return line, is_compiled


def _author(frame: FrameType) -> _Author:
    module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
    if module.startswith("torch._inductor.") or file.startswith("<eval_with_key>"):
        return "generator"
    if module.startswith("torch._dynamo."):
        return "compiler"
    # Some of the code that PyTorch writes has no module, and is named after the file that wrote it.
    is_pytorchs = file.startswith(_PYTORCH)
    return "library" if is_pytorchs or module.partition(".")[0] in _LIBRARIES else "user"


def _short_name(file: str) -> str:
    """Return a file's name, or for a notebook's cell what the notebook calls it."""
    shell = (ipython := sys.modules.get("IPython")) and ipython.get_ipython()
    cell = shell and shell.compile.format_code_name(file)
    return str(cell[1]) if cell else Path(file).name
