"""One table as the user has sorted, filtered and scrolled it. The browser gets a window of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnxscope.errors import InputError
from onnxscope.text import count
from onnxscope.view.panels.listing import Column, Listing, Sort, Tab
from onnxscope.view.panels.ordering import Ordering
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage
from onnxscope.view.targets import item_at

WINDOW = 128
"""Rows in one message: those in sight, and enough around them to scroll without waiting."""


class Table:
    """A row is a place in the table. A number is a place in the tab's listing.

    The browser's numbers start higher in each epoch, so a late click cannot choose another item.
    """

    def __init__(self, tab: Tab, stage: Stage) -> None:
        self.tab, self._stage = tab, stage
        self._query = ""
        self._sort: Sort | None = None
        self._ordering, self._ordered_for = Ordering(), object()
        self._middle = 0
        self._jump = {"row": 0, "count": 0}
        """The browser scrolls to the row each time that the count goes up."""
        self._marked: int | None = None
        self._selections: int | None = None
        self._chosen: object = None
        self._epoch: object = None
        self._first_number = self._next_number = 0

    def filter(self, query: str) -> None:
        self._query = str(query)
        self._jump_to(0)

    def sort(self, title: str) -> None:
        """Sort by a column, largest numbers first; then the other way; then as at first."""
        listing = self.tab.listing(self._stage.scene())
        if not listing.sorts:
            raise InputError("This table keeps its order.")
        if (column := _column(listing, title)) is None:
            raise InputError(f"This table has no column {title!r}.")
        first, now = Sort(title, column.kind == "number"), self._sort_of(listing)
        if now.title != title:
            self._sort = first
        else:
            self._sort = Sort(title, not now.descending) if now in (first, listing.sort) else None
        self._jump_to(0)

    def rewind(self) -> None:
        """Go to the top, since the tab lists other things from now on."""
        self._marked = None
        self._jump_to(0)

    def scroll(self, middle: int) -> None:
        self._middle = int(middle)

    def choose(self, number: int) -> None:
        listing = self.tab.listing(self._stage.scene())
        number -= self._number_items(listing)
        listing.choose(item_at(listing.items, number, "row", "the table"))
        self._chosen = listing.epoch, self._stage.selections
        self._marked, self._selections = number, self._stage.selections

    def render(self, scene: Scene) -> dict[str, Any]:
        listing = self.tab.listing(scene)
        sort = self._sort_of(listing)
        numbers, place = self._ordered(listing, sort)
        total = len(numbers)

        def turned(row: int) -> int:
            return total - 1 - row if sort.descending else row

        is_new = self._mark(listing)
        marked = None if self._marked is None else place(self._marked)
        selected = None if marked is None else turned(marked)
        if listing.epoch != self._epoch and listing.opens_at is not None:
            self._jump_to(turned(place(listing.opens_at) or 0))
        elif is_new and selected is not None:
            self._jump_to(selected)
        start = max(min(self._middle - WINDOW // 2, total - WINDOW), 0)
        shown = (numbers[turned(row)] for row in range(start, min(start + WINDOW, total)))
        first = self._number_items(listing)
        size = count(len(listing.items), listing.noun)
        return {
            "columns": [_heading(column) for column in listing.columns],
            "sort": list(sort) if listing.sorts else None,
            "query": self._query,
            "total": total,
            "start": start,
            "rows": [_row(listing, number, first) for number in shown],
            "selected": selected,
            "jump": self._jump,
            "actions": listing.action is not None,
            "empty": f"No {listing.noun} matches the filter." if listing.items else listing.empty,
            "size": size if total == len(listing.items) else f"{total:,} of {size}",
            "note": listing.note,
            "extras": listing.extras,
        }

    def _number_items(self, listing: Listing[Any]) -> int:
        """Return the browser's number for the first item."""
        if listing.epoch != self._epoch:
            self._epoch, self._first_number = listing.epoch, self._next_number
        self._next_number = max(self._next_number, self._first_number + len(listing.items))
        return self._first_number

    def _sort_of(self, listing: Listing[Any]) -> Sort:
        """A column can go away, as when the profile is grouped otherwise."""
        return self._sort if self._sort and _column(listing, self._sort.title) else listing.sort

    def _ordered(
        self, listing: Listing[Any], sort: Sort
    ) -> tuple[Sequence[int], Callable[[int], int | None]]:
        """Return the numbers that pass the filter, ascending, and how to find one among them."""
        words, column = self._query.lower().split(), _column(listing, sort.title)
        if self._ordered_for != (wanted := (listing.epoch, sort.title, words)):
            self._ordering, self._ordered_for = Ordering(), wanted
        if not column and not words:
            numbers = range(len(listing.items))
            return numbers, lambda number: number if number in numbers else None
        texts = [c.text for c in listing.columns if c.kind != "number"]
        texts += filter(None, [listing.searched])

        def key(item: Any) -> Any:
            if words:
                line = " ".join([text(item) for text in texts]).lower()
                if not all(map(line.__contains__, words)):
                    return None
            return column.sort_key(item) if column else 0

        self._ordering.update(listing.items, key)
        return self._ordering.rows, self._ordering.row_of

    def _mark(self, listing: Listing[Any]) -> bool:
        """Follow the selection, and say whether it has moved by other means than this table."""
        selections = self._stage.selections
        if self._chosen == (listing.epoch, selections):
            return False
        # A row that merely arrives, as when the run is judged ahead, must not scroll the table.
        is_new = selections != self._selections or self._marked not in (None, listing.selected)
        if self._selections is None and listing.sort.title:
            is_new = False  # A ranking first shows its top.
        self._marked, self._selections = listing.selected, selections
        return is_new

    def _jump_to(self, row: int) -> None:
        self._jump = {"row": row, "count": self._jump["count"] + 1}
        if (
            abs(row - self._middle) > WINDOW // 8
        ):  # Else the same rows serve, and need no redrawing.
            self._middle = row


def _column(listing: Listing[Any], title: str) -> Column[Any] | None:
    return next((column for column in listing.columns if column.title == title), None)


def _heading(column: Column[Any]) -> dict[str, Any]:
    return {name: getattr(column, name) for name in ("title", "kind", "width", "hint", "ends")}


def _row(listing: Listing[Any], number: int, first: int) -> dict[str, Any]:
    item = listing.items[number]
    row: dict[str, Any] = {"number": first + number}
    if words := listing.across and listing.across(item):
        row |= {"cells": [], "across": words}
    else:
        row["cells"] = [_cell(column, item) for column in listing.columns]
    if listing.style:
        row["style"] = listing.style(item)
    if listing.action and (action := listing.action(item)):
        row["action"] = list(action)
    return row


def _cell(column: Column[Any], item: Any) -> str | list[Any] | dict[str, Any]:
    if column.histogram:
        return column.histogram(item)
    if column.bar is None:
        return column.text(item)
    length, caption = column.bar(item)
    return [column.text(item), round(length, 3), caption]
