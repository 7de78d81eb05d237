"""Give saved values the model's names, where the format cannot hold them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from onnxscope.model.declared import Declared, OptionalType
from onnxscope.values import DType


@dataclass(frozen=True)
class Wanted:
    """What is known of the model that the values are for."""

    inputs: Sequence[str]
    outputs: Sequence[str] | None
    """None where only the inputs are wanted."""
    types: Mapping[str, Declared | None]

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset((*self.inputs, *(self.outputs or ()), *self.types))

    def dtype(self, name: str) -> DType | None:
        declared = self.types.get(name)
        held = declared.item if isinstance(declared, OptionalType) else declared
        return getattr(held, "dtype", None)

    def restored(self, paths: Collection[str]) -> dict[str, str]:
        """Map each path, given without its extension, to the name of the value that it holds.

        A name changes only if exactly one file and one of the model's values could be meant.
        """
        names = self._restored(paths)
        tops = {path.partition("/")[0] for path in paths}
        if len(tops) == 1 and self.names.isdisjoint(names.values()):
            # Zipping a folder puts its name before each file's.
            inner = {path: path.partition("/")[2] for path in paths}
            below = self._restored(inner.values())
            if not self.names.isdisjoint(below.values()):
                return {path: below[rest] for path, rest in inner.items()}
        return names

    def _restored(self, paths: Collection[str]) -> dict[str, str]:
        names = {path: path for path in paths}
        for spelling in (_as_path, _flattened):
            taken = self.names.intersection(names.values())
            files, values = defaultdict(list), defaultdict(list)
            for path, name in names.items():
                if name not in taken:
                    files[spelling(path)].append(path)
            for name in self.names - taken:
                values[spelling(name)].append(name)
            for key, (path, *others) in files.items():
                if not others and len(values[key]) == 1:
                    names[path] = values[key][0]
        return names


def _as_path(name: str) -> str:
    """A path loses its leading and its doubled slashes."""
    return re.sub(r"[/\\]+", "/", unquote(name)).lstrip("/")


def _flattened(name: str) -> str:
    """People replace what a file name cannot hold, such as "/" and ":", with "_", "-" or "."."""
    return re.sub(r"[\W_]+", "_", unquote(name)).strip("_")
