"""A chain as the rows of a table."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from operator import attrgetter
from typing import Literal, NamedTuple

from onnxscope.text import count, printable
from onnxscope.view.panels.listing import Column
from onnxscope.view.why.chain import Chain, Link
from onnxscope.view.wording import frames_text
from onnxscope.why.tracer import tracer_of
from onnxscope.why.wording import address, number_text, numbers_text, share_text

_FIRST_TERMS, _MORE_TERMS = 5, 50
_DEPTH = attrgetter("depth")


class Line(NamedTuple):
    """A link of the chain or, under it, a remark, one of its terms, or the offer of more."""

    kind: Literal["link", "remark", "term", "more"]
    depth: int
    """The place in the chain of that link."""
    link: Link
    entry: Link | None = None
    """The element as it went into the link above, before anything moved it."""
    words: str = ""


class Lines:
    """Links that only move data are left out, unless it `shows_moves`. One can list its terms."""

    def __init__(self, chain: Chain, *, shows_moves: bool) -> None:
        self.chain, self.shows_moves = chain, shows_moves
        self.terms: list[Line] = []
        self._lines: list[Line] = []
        self._read = self._entry = 0

    @property
    def opened(self) -> int | None:
        """The depth of the link whose terms are listed."""
        return self.terms[0].depth if self.terms else None

    def all(self) -> list[Line]:
        self._catch_up()
        if self.opened is None:
            return self._lines
        at = bisect_right(self._lines, self.opened, key=_DEPTH)
        return [*self._lines[:at], *self.terms, *self._lines[at:]]

    def number_of(self, depth: int) -> int:
        """Return the place of a link's line or, if that is left out, of the one it leads to."""
        return bisect_left(self.all(), depth, key=_DEPTH)

    def list_terms(self, depth: int) -> int:
        """List a link's first terms, or more of them. Return the line to bring into sight."""
        link = self.chain.links[depth]
        listed = self.terms[:-1] if depth == self.opened else []
        known = len(listed)
        for term in link.element.terms[known : known + (_MORE_TERMS if known else _FIRST_TERMS)]:
            entry = Link(term, term.factor)
            listed.append(Line("term", depth, entry, entry))
        if left := link.terms - len(listed):
            listed.append(Line("more", depth, link, words=f"and {count(left, 'more term')}…"))
        self.terms = listed
        last = min(known + _FIRST_TERMS, len(listed) - 1)
        return self.number_of(depth + 1) - len(listed) + last

    def columns(self) -> list[Column[Line]]:
        chain, terms = self.chain, [line.link for line in self.terms]
        wanted = {
            "expected": chain.blame is not None,
            "factor": chain.has_factors or any(term.factor for term in terms),
            "node": chain.repeated_names <= len(chain.links) / 2,
            "inside": chain.enters_bodies or any(term.element.frames for term in terms),
        }
        return [column for column in _COLUMNS if wanted.get(column.title, True)]

    def _catch_up(self) -> None:
        links = self.chain.links
        for depth in range(self._read, len(links)):
            link = links[depth]
            if self.shows_moves or not link.only_moves:
                self._lines.append(Line("link", depth, link, links[self._entry] if depth else None))
                self._lines += (
                    Line("remark", depth, link, words=printable(words)) for words in link.remarks
                )
                self._entry = depth + 1
        self._read = len(links)


def _share(line: Line) -> str:
    return share_text(line.entry.element) if line.entry else ""


def _bar(line: Line) -> tuple[float, str]:
    size = abs(line.entry.element.share) if line.entry and _share(line).endswith("%") else 0
    return min(size, 1) if size > 0 else 0, ""


def _factor(line: Line) -> str:
    factor = line.entry and line.entry.factor
    return f"× {number_text(factor.number)} of {address(factor)}" if factor else ""


def _node(line: Line) -> str:
    return node.label if (node := line.link.element.node) else ""


def _operator(line: Line) -> str:
    element = line.link.element
    return printable(element.node.op_type) if element.node else tracer_of(element).kind_of(element)


def _number(side: int) -> Callable[[Line], str]:
    return lambda line: printable(numbers_text(line.link.element)[side] or "")


_COLUMNS: list[Column[Line]] = [
    Column("share", "number", 68, _share, bar=_bar, hint="Its part in the link above."),
    Column("element", "name", 4, lambda line: address(line.link.element)),
    Column("number", "number", 92, _number(0)),
    Column("expected", "number", 92, _number(1)),
    Column("factor", "text", 3, _factor, hint="What it is multiplied by in the link above."),
    Column("node", "name", 2, _node),
    Column("inside", "name", 2, lambda line: frames_text(line.link.element.frames)),
    Column("operator", "text", 88, _operator),
]
