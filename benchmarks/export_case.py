"""One export bug with its right answer, and the way to find the lines of Python that are right."""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

Kind = Literal["result", "missing", "extra", "constant", "weight"]
Inputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Answer:
    """What a report on a bug should say."""

    path: str
    """The innermost module at fault, as in `named_modules()`."""
    lines: frozenset[str]
    """Each line that is right, as "model.py:23"."""
    kinds: tuple[Kind, ...]
    """Each kind that is right. Where two describe the bug truly, the better comes first."""
    parameter: str | None = None
    """For a weight, its name in `state_dict`."""

    def accepts(self, source: str | None) -> bool:
        """Whether `source`, such as "model.py:23: x = x * 2", is a right line."""
        place = re.match(r".*?:\d+", source or "")
        return place is not None and Path(place[0]).name in self.lines


@dataclass(frozen=True)
class Case:
    """An ONNX file, and a live module that answers differently to `module(**inputs)`."""

    path: Path
    module: nn.Module
    inputs: Inputs
    """By the graph's input names, in the graph's order."""
    answer: Answer
    origin: Literal["exporter", "variant"]
    """Whether the exporter made the bug from this very module, or was given another."""
    control: tuple[nn.Module, Inputs] | None = None
    """A module and inputs that the same file does agree with."""


def lines(code: Any, *snippets: str) -> frozenset[str]:
    """Return the lines of the statements in a class or function that hold the snippets.

    Each snippet must occur on one line only. Of a statement with a body, only the header counts.
    """
    code = inspect.unwrap(code)
    source, first = inspect.getsourcelines(code)
    tree = ast.parse(textwrap.dedent("".join(source)))
    spans = [
        range(node.lineno, node.end_lineno + 1)
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt) and not hasattr(node, "body")
    ]
    numbers: set[int] = set()
    for snippet in snippets:
        found = [number for number, line in enumerate(source, 1) if snippet in line]
        if len(found) != 1:
            raise LookupError(f"{snippet!r} is on {len(found)} lines of {code.__qualname__}")
        numbers.update(next((span for span in spans if found[0] in span), found))
    file = Path(inspect.getfile(code)).name
    return frozenset(f"{file}:{first + number - 1}" for number in numbers)
