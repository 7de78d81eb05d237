"""The path from one element back through its terms, as far as it has been followed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from onnxscope.comparison.why import blame_behind
from onnxscope.debugger.cursor import Cursor
from onnxscope.ops.terms.query import number_at
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Frames, innermost, owner_of
from onnxscope.view.why.route import Route
from onnxscope.view.wording import message_of
from onnxscope.why.element import Element
from onnxscope.why.tracer import tracer_of
from onnxscope.why.wording import address, agrees, answer, is_moved, remarks_on


class Link(NamedTuple):
    """An element, with all about it that takes time to find."""

    element: Element
    factor: Element | None
    terms: int = 0
    remarks: tuple[str, ...] = ()
    is_culprit: bool = False
    only_moves: bool = False
    """Whether it is the next link's number in another place, and nothing chose that."""


class Chain:
    """It follows first terms from `start`, in slices, since a Loop can make it very long.

    `above` are the links that lead to `start`, if the user has turned off to another term.
    """

    def __init__(self, start: Element, above: Sequence[Link] = (), note: str = "") -> None:
        self.asked = above[0].element if above else start
        tracer = tracer_of(self.asked)
        self.journal, self.blame = tracer.journal, blame_behind(tracer)
        self.note = note
        """What the user should know about the question."""
        self.links: list[Link] = []
        self.route = Route()
        self.is_lit = True
        self.position = 0
        """Where the cursor stood when it was put on screen."""
        self.turn = len(above)
        """The depth of the term that the user turned off to, or 0."""
        self.moves = 0
        self.has_factors = self.enters_bodies = False
        self.repeated_names = 0
        """How many links have a name that just repeats their node's."""
        self._depths: dict[tuple[str, Frame | None], int] = {}
        self._next: Element | None = start
        self._answer = self._trouble = ""
        for link in above:
            self._add(link)

    @property
    def unfinished(self) -> bool:
        return self._next is not None

    @property
    def answer(self) -> str:
        """Where it ends. After a turn, that holds only for the term that was chosen."""
        if self.unfinished:
            return f"Following {address(self.asked)}: {len(self.links):,} links so far…"
        if not self._answer:
            words = answer([link.element for link in self.links[self.turn :]], self._trouble)
            self._answer = (
                f"On this way from {address(self.asked)}, {words}" if self.turn else words
            )
        return self._answer

    def extend(self, seconds: float = math.inf) -> Chain:
        """Follow it for a while, or to its end."""
        deadline = monotonic() + seconds
        while element := self._next:
            try:
                link, self._next = self._derived(element)
            except Exception as error:  # Else the browser would ask for the same slice for ever.
                link, self._next, self._trouble = Link(element, None), None, message_of(error)
            self._add(link)
            if monotonic() > deadline:
                break
        return self

    def depth_of(self, name: str | None, frames: Frames | None) -> int | None:
        """Return the place of the link in a value that one run of a graph sees, if it has one."""
        if name is None or frames is None:
            return None
        return self._depths.get((name, innermost(owner_of(name, frames))))

    def belongs_to(self, cursor: Cursor) -> bool:
        """Whether it is of the cursor's run and comparison, wherever that stands."""
        return cursor.journal is self.journal and self.blame in (None, cursor.blame)

    def lapse(self, cursor: Cursor | None) -> str:
        """Say why it does not describe what the screen shows, or else return ""."""
        subject = address(self.asked)
        if cursor is None or not self.belongs_to(cursor):
            return f"The run or its comparison has changed since you asked about {subject}."
        if not self.is_there(self.asked, cursor.position):
            return f"You asked about {subject} at another point of the run."
        return ""

    def is_there(self, element: Element, position: int) -> bool:
        """Whether the run holds an element's number at a position, or the node that hides it."""
        frames = shown_frames(self.journal, element.frames)
        if frames != element.frames:
            return bool(self.journal.step_of(element.frames[len(frames)].node, frames, position))
        is_swapped = self.blame and not self.blame.criteria.ours_is_actual
        ours = element.expected if is_swapped else element.number
        try:
            held = number_at(self.journal.values_at(position, frames)[element.name], element.index)
        except (LookupError, ValueError):  # It has yet to be made, or has another shape.
            return False
        return bool(held == ours or (held != held and ours != ours))

    def _derived(self, element: Element) -> tuple[Link, Element | None]:
        """Return an element's link, and the element that comes next."""
        terms, remarks = element.terms, remarks_on(element)
        ends = element.is_culprit or (not self.links and agrees(element))
        source = terms[0] if terms and not ends else None
        only_moves = bool(
            source and self.links and len(terms) == 1 and not remarks and is_moved(element, source)
        )
        link = Link(
            element, element.factor, len(terms), (*remarks,), element.is_culprit, only_moves
        )
        return link, source

    def _add(self, link: Link) -> None:
        element = link.element
        self.route.add(element, self.links[-1].element if self.links else None)
        self._depths[element.name, innermost(element.frames)] = len(self.links)
        self.moves += link.only_moves
        self.has_factors |= bool(self.links and link.factor)
        self.enters_bodies |= bool(element.frames)
        self.repeated_names += element.name == f"{element.node and element.node.name}_output_0"
        self.links.append(link)


def shown_frames(journal: Journal, frames: Frames) -> Frames:
    """Return as many frames as the screen can enter. A runtime may have run a Loop as one step."""
    for depth, frame in enumerate(frames):
        nodes = frame.graph.nodes
        if not nodes or journal.position_of(nodes[0], frames[: depth + 1]) is None:
            return frames[:depth]
    return frames
