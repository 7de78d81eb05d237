"""Read a data set once, and remember enough of it to debug a sample later."""

from __future__ import annotations

import copy
import heapq
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from onnxscope.errors import InputError
from onnxscope.pytorch.capturing import Capture, log_of
from onnxscope.runtime.feeds import Inputs
from onnxscope.sweeping.worker import Summary, fingerprint
from onnxscope.text import printable
from onnxscope.values import Value
from onnxscope.writing import checked_path

_KEPT = 16
_FILES_OF_VALUES = (".json", ".npy", ".npz", ".onnxcapture", ".safetensors")


class Samples:
    """A data set. It keeps the worst samples and the first that failed, and rereads the rest."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, str | os.PathLike):
            given = _entries(checked_path(given, "samples"))
        if isinstance(given, Mapping) or not isinstance(given, Iterable):
            raise InputError(
                "samples is a folder, or an iterable with one set of inputs for each sample, not "
                f"{type(given).__name__}."
            )
        self.trouble = ""
        """Why reading them ended early."""
        self._given: Any = given
        self._is_indexed = hasattr(given, "__getitem__") and hasattr(given, "__len__")
        self._paths: dict[int, Path] = {}
        self._kept: dict[int, Inputs] = {}
        self._fingerprints: dict[int, int | None] = {}
        self._failed = 0
        self._worst: list[tuple[bool, float, int]] = []

    def expected(self) -> int:
        """Return their number, or 0 if it is not known."""
        return len(self._given) if self._is_indexed else 0

    def read(self) -> Iterator[tuple[int, Inputs]]:
        try:
            for index, inputs in enumerate(self._given):
                if isinstance(inputs, str | os.PathLike):
                    self._paths[index] = checked_path(inputs, "A sample").absolute()
                    yield index, self._paths[index]
                elif isinstance(inputs, Capture):  # Without the module's own result.
                    yield index, Capture(log_of(inputs))
                else:  # A loader may fill the same arrays again, and an .npz file may be closed.
                    yield index, copy.deepcopy(dict(inputs) if hasattr(inputs, "keys") else inputs)
        except Exception as error:  # It is the user's code.
            self.trouble = f"Reading the next sample raised {printable(repr(error))}."

    def name(self, index: int) -> str:
        return printable(self._paths[index].name) if index in self._paths else str(index)

    def consider(self, index: int, inputs: Inputs, summary: Summary) -> None:
        self._fingerprints[index] = summary.fingerprint
        if index in self._paths:
            return
        if not summary.failure:
            self._kept[index] = inputs
            heapq.heappush(self._worst, (not summary.ok, summary.error, -index))
            if len(self._worst) > _KEPT:
                del self._kept[-heapq.heappop(self._worst)[-1]]
        elif self._failed < _KEPT:
            self._kept[index], self._failed = inputs, self._failed + 1

    def has_inputs(self, index: int) -> bool:
        return self._is_indexed or index in self._paths or index in self._kept

    def inputs(self, index: int) -> Inputs:
        if index in self._paths or index in self._kept:
            return self._paths.get(index) or self._kept[index]
        if self._is_indexed:
            try:
                found: Inputs = self._given[index]
            except LookupError as error:
                raise self._changed(index) from error
            return found
        raise InputError(
            f"Sample {index} came from an iterator, of which only the {_KEPT} worst and the first "
            f"{_KEPT} that failed are kept. Pass its inputs too: debug({index}, inputs)."
        )

    def check(self, index: int, feeds: Mapping[str, Value]) -> None:
        """Raise unless these inputs are the ones that the sample was compared on."""
        if self._fingerprints[index] not in (None, fingerprint(feeds)):
            raise self._changed(index)

    def _changed(self, index: int) -> InputError:
        where = f", {os.fspath(self._paths[index])!r}," if index in self._paths else ""
        return InputError(
            f"Sample {index}{where} has changed since the sweep. Sweep again, or pass its inputs "
            f"too: debug({index}, inputs)."
        )


def _entries(folder: Path) -> list[Path]:
    """Return the saved values in a folder, with "2" before "10"."""
    try:
        paths = [p for p in folder.iterdir() if p.is_dir() or p.suffix.lower() in _FILES_OF_VALUES]
    except OSError as error:
        raise InputError(
            f"Cannot list the samples in {str(folder)!r}: {error.strerror}. "
            "Name a folder, or pass a list of files."
        ) from error
    visible = (path for path in paths if not path.name.startswith((".", "__")))
    return sorted(visible, key=lambda p: re.sub("[0-9]+", lambda n: n[0].zfill(20), p.name))
