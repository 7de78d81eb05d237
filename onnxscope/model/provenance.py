"""What exporters record about where a node came from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import pairwise

_QUOTED = re.compile(r"'([^']*)'")
_STACK_FRAME = re.compile(r'File "([^"\n]*)", line (\d+)[^\n]*\n[ \t]*([^\n]*)')


def scope_of(name: str, metadata: Mapping[str, str]) -> tuple[str, ...]:
    """Return the path of modules around a node, outermost first."""
    if recorded := metadata.get("pkg.torch.onnx.name_scopes"):
        # Each entry is a full dotted path, and the last one is the operation itself.
        modules = ["", *filter(None, _QUOTED.findall(recorded)[:-1])]
        return tuple(inner.removeprefix(f"{outer}.") for outer, inner in pairwise(modules))
    return tuple(filter(None, name.split("/")[:-1]))


def source_of(metadata: Mapping[str, str]) -> str:
    """Return the innermost line of the exported program that is not PyTorch's own."""
    frames = _STACK_FRAME.findall(metadata.get("pkg.torch.onnx.stack_trace", ""))
    for path, line, code in reversed(frames):
        parts = re.split(r"[/\\]", path)
        if "torch" not in parts[:-1]:
            return f"{parts[-1]}:{line}: {code}"
    return ""
