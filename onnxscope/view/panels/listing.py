"""What a tab has to list, apart from how the user sorts, filters and scrolls it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from onnxscope.view.scene import Scene
from onnxscope.view.wording import error_text

Item = TypeVar("Item")

_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class Column(Generic[Item]):
    """A "name" loses its start where room is short. The filter reads every kind but "number"."""

    title: str
    kind: Literal["name", "text", "verdict", "number"]
    width: int
    """In pixels. Columns with less than 10 share the rest in that proportion."""
    text: Callable[[Item], str]
    key: Callable[[Item], Any] | None = None
    """What it sorts by, if not by its text."""
    bar: Callable[[Item], tuple[float, str]] | None = None
    """The length of a bar, from 0 to 1, and its caption."""
    hint: str = ""
    histogram: Callable[[Item], dict[str, Any]] | None = None
    ends: tuple[str, str] | None = None
    """The labels at the two ends of the histograms' axis."""

    def sort_key(self, item: Item) -> Any:
        return self.key(item) if self.key else natural(self.text(item))


class Sort(NamedTuple):
    title: str
    """Of a column, or "" for the items' own order."""
    descending: bool = False


class Action(NamedTuple):
    """The button at the start of a row."""

    icon: Literal["watch", "watched", "remove", "go", "open", "close", "follow"]
    label: str
    command: str
    target: object


@dataclass(frozen=True)
class Listing(Generic[Item]):
    """An item's number is its index in `items`. Callables are asked only for the rows in sight."""

    items: Sequence[Item]
    columns: Sequence[Column[Item]]
    epoch: object
    """While this stays equal, `items` only grows or shrinks at its end, and no key changes."""
    choose: Callable[[Item], object]
    selected: int | None
    """The number of the item that stands for the stage's selection."""
    noun: str
    empty: str
    """What to say where there are no items."""
    sort: Sort = Sort("")  # noqa: RUF009 - It is a tuple.
    sorts: bool = True
    """False where the order is what the rows mean."""
    opens_at: int | None = None
    """The number of the item to bring into sight in a new epoch, if not the selected one."""
    style: Callable[[Item], str] | None = None
    """The kind of a row, for the style sheet."""
    across: Callable[[Item], str] | None = None
    """Any words that a row has in place of its cells."""
    action: Callable[[Item], Action | None] | None = None
    searched: Callable[[Item], str] | None = None
    """What the filter reads besides the columns."""
    note: str = ""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """What the tab shows above its table."""


class Tab(Protocol):
    def tally(self) -> int:
        """The number in the tab's badge. It is asked in each repaint, also of closed tabs."""

    def listing(self, scene: Scene) -> Listing[Any]: ...


def error_column(
    title: str, error: Callable[[Item], float], hint: str, width: int = 92
) -> Column[Item]:
    return Column(
        title,
        "number",
        width,
        lambda item: error_text(error(item)),
        key=lambda item: sortable(error(item)),
        hint=hint,
    )


def sortable(error: float) -> float:
    return -1 if math.isnan(error) else error


@lru_cache(4096)
def natural(text: str) -> str:
    """Return a key by which "layer.2" comes before "Layer.10"."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(12), text.lower())
