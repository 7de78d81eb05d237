"""The value map as it was at one position of a run."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import TypeAlias

from onnxscope.values import Value

History: TypeAlias = dict[str, list[tuple[int, Value]]]
"""Each value that a name has had in one run of a graph, with the position from which it holds.

Names are in the order of their first values.
"""


class ValuesAt(Mapping[str, Value]):
    """It copies nothing, so that a step costs the same however many values there are."""

    def __init__(self, scopes: Sequence[History], position: int) -> None:
        """`scopes` begin with the outermost."""
        self._scopes, self._position = scopes, position

    def __getitem__(self, name: str) -> Value:
        for scope in reversed(self._scopes):
            versions = scope.get(name, ())
            if held := bisect_right(versions, self._position, key=itemgetter(0)):
                return versions[held - 1][1]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @cached_property
    def _names(self) -> list[str]:
        own = [self._bound_in(scope) for scope in self._scopes]
        return own[0] if len(own) == 1 else list(dict.fromkeys(chain(*own)))

    def _bound_in(self, scope: History) -> list[str]:
        names = list(scope)
        return names[: bisect_right(names, self._position, key=lambda name: scope[name][0][0])]
