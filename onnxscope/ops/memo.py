"""Compute what depends only on a model's weights once, and keep it within a budget."""

from __future__ import annotations

import threading
from collections.abc import Callable, Container, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from onnxscope.values import HostArray, freeze

_Result = TypeVar("_Result")
_SETTINGS = (type(None), int, np.dtype)
_LARGE = 2**20  # Bytes.


class _Entry(NamedTuple):
    arguments: tuple[Any, ...]
    """Holding them keeps the ids in its key unique."""
    result: Any


class Memo:
    """The results of pure functions of weights, for all the runs of one engine, on any thread.

    A weight is an array whose id is among `weights`, or a result that is kept here. So a value that
    is fed, edited or disturbed is none. A result is kept from its second use on, which spares a
    single run the memory, and for as long as all take at most `budget` bytes.

    A large result that is used twice in a row is kept only until the next such one. That is how
    blame tries one node after another, and it does not come back.
    """

    def __init__(self, weights: Container[int], budget: int) -> None:
        self._weights, self._budget, self._room = weights, budget, budget
        self._kept: dict[Hashable, _Entry] = {}
        self._arrays: dict[int, HostArray] = {}
        self._passing: dict[Hashable, _Entry] = {}
        self._seen: set[Hashable] = set()
        self._latest: Hashable = None
        self._lock = threading.Lock()

    def __call__(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Return `function(*arguments)`: an array, or a tuple with arrays. It may be read-only."""
        result = self.recall(function, *arguments)
        return function(*arguments) if result is None else result

    def recall(
        self, function: Callable[..., _Result], *arguments: Any, size: int = 0
    ) -> _Result | None:
        """Do likewise, or return None if the result, of at least `size` bytes, is not to be kept.

        Each argument must be a weight, an integer, a dtype or None.
        """
        parts: list[Hashable] = [function]
        for argument in arguments:
            if self.is_weight(argument):
                parts.append(id(argument))
            elif isinstance(argument, _SETTINGS):
                parts.append((argument,))
            else:
                return None
        key = (*parts,)
        is_repeat, self._latest = key == self._latest, key
        if entry := self._kept.get(key) or self._passing.get(key):
            return entry.result  # type: ignore[no-any-return]
        if key not in self._seen:
            self._seen.add(key)
            return None
        if size > (self._budget if is_repeat else self._room):
            return None
        if is_repeat and size > _LARGE:
            self._passing = {}  # Its memory can serve the new one.
        result = function(*arguments)
        self._keep(key, _Entry(arguments, result), is_repeat)
        return result

    def is_weight(self, value: object) -> bool:
        return id(value) in self._weights or id(value) in self._arrays

    def arrays(self) -> list[HostArray]:
        """Return all that it holds now."""
        with self._lock:
            passing = (a for entry in self._passing.values() for a in _arrays_in(entry.result))
            return [*self._arrays.values(), *passing]

    def _keep(self, key: Hashable, entry: _Entry, is_repeat: bool) -> None:
        results = entry.result if isinstance(entry.result, tuple) else ()
        if any(isinstance(each, list | dict) for each in results):  # Their items can be paged out.
            return
        arrays, weights = _arrays_in(entry.result), _arrays_in(entry.arguments)
        size = sum(a.nbytes for a in arrays if not any(np.may_share_memory(a, w) for w in weights))
        with self._lock:
            if is_repeat and _LARGE < size <= self._budget:
                self._passing = {key: entry}
            elif size <= self._room and key not in self._kept:
                self._room -= size
                self._kept[key] = entry
                self._arrays.update((id(array), array) for array in arrays)
        for array in arrays:
            freeze(array)


NO_MEMO = Memo((), 0)
"""It knows no weight, so it computes everything anew."""


def _arrays_in(result: Any) -> list[HostArray]:
    parts = result if isinstance(result, tuple) else (result,)
    return [part for part in parts if type(part) is np.ndarray]
