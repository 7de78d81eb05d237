"""The Why tab: the chain of the element that was asked about."""

from __future__ import annotations

from typing import Any

from onnxscope.errors import InputError
from onnxscope.view.panels.listing import Action, Listing
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage
from onnxscope.view.targets import item_at
from onnxscope.view.why.asking import ask, present, visit
from onnxscope.view.why.chain import Chain
from onnxscope.view.why.lines import Line, Lines
from onnxscope.why.element import Element
from onnxscope.why.wording import address

_HOW_TO_FOLLOW = "Click a term to inspect it, or press its arrow to follow it."


class Why:
    """It lists nothing while its chain is of another run or moment than the screen."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._shows_moves = False
        self._latest: Lines | None = None
        self._opens_at = 0
        self.commands: Commands = {
            "why_again": self._ask_again,
            "close_why": self._close,
            "light_path": self._light,
            "show_moves": self._show_moves,
            "list_terms": self._list_terms,
            "follow_term": self._follow_term,
        }

    def tally(self) -> int:
        return 0

    def listing(self, scene: Scene) -> Listing[Line]:
        lines = self._lines
        chain, lapse = lines.chain, lines.chain.lapse(scene.cursor)
        items, selected = [] if lapse else lines.all(), None
        if not lapse and (depth := chain.depth_of(self._stage.value, scene.frames)) is not None:
            selected = lines.number_of(depth)
        return Listing(
            items=items,
            columns=lines.columns(),
            epoch=(lines, lines.opened, len(lines.terms), lapse),
            choose=self._choose,
            selected=selected if selected in range(len(items)) else None,
            opens_at=self._opens_at,
            noun="row",
            empty="",
            sorts=False,
            action=self._action,
            style=_style,
            across=lambda line: line.words,
            searched=lambda line: f"{line.words} {line.link.element.node or ''}",
            note="" if lapse else _HOW_TO_FOLLOW if lines.terms else chain.note,
            extras={"why": self._heading(chain, lapse, scene)},
        )

    @property
    def _lines(self) -> Lines:
        if (chain := self._stage.chain) is None:
            raise InputError("That chain has been closed.")
        if self._latest is None or self._latest.chain is not chain:
            self._latest, self._opens_at = Lines(chain, shows_moves=self._shows_moves), 0
        return self._latest

    def _heading(self, chain: Chain, lapse: str, scene: Scene) -> dict[str, Any]:
        is_compared = scene.cursor and scene.cursor.blame and not lapse
        again = "First terms" if chain.turn else None
        if lapse:
            again = "Go there" if scene.cursor and chain.belongs_to(scene.cursor) else "Ask again"
        return {
            "answer": lapse or chain.answer,
            "difference": bool(chain.blame) if is_compared else None,
            "again": again,
            "moves": None if lapse or not chain.moves else [chain.moves, self._shows_moves],
            "lit": None if lapse else chain.is_lit,
            "closes": True,
        }

    def _action(self, line: Line) -> Action | None:
        lines, question = self._lines, self._stage.questions
        if line.kind == "term":
            target = [question, lines.terms.index(line)]
            return Action("follow", "Follow this term", "follow_term", target)
        # A lone term is the next link, unless the chain ends here.
        if line.kind != "link" or line.link.terms <= (line.link is not lines.chain.links[-1]):
            return None
        target = [question, line.depth]
        if line.depth == lines.opened:
            return Action("close", "Hide its terms", "list_terms", target)
        return Action("open", f"List its terms: {line.link.terms:,}", "list_terms", target)

    def _choose(self, line: Line) -> None:
        lines, stage = self._lines, self._stage
        if line.kind == "more":
            self._opens_at = lines.list_terms(line.depth)
            return
        element = line.link.element
        visit(stage, element, _above(line, lines.chain))
        if not lines.chain.is_there(element, stage.running()[0].position):
            raise InputError(
                f"{address(element)} has changed since. The inspector has it as it is now."
            )

    def _ask_again(self, difference: bool | None) -> None:
        """Go back to where it was asked, or ask anew. Another run's iterations go by number."""
        stage, chain = self._stage, self._lines.chain
        cursor, asked = stage.running()[0], chain.asked
        if chain.belongs_to(cursor) and chain.lapse(cursor):
            cursor.goto(chain.position)
            stage.follow_cursor()
            visit(stage, asked)
            return
        if difference is not None:
            stage.follows_difference = bool(difference)
        frames = cursor.run_of(cursor.journal.graph_of(asked.frames), asked.frames)
        if (
            frames is None
            or [f.iteration for f in frames] != [f.iteration for f in asked.frames]
            or asked.name not in cursor.values(frames)
        ):
            raise InputError(f"{address(asked)} has not been computed at this point of the run.")
        ask(stage, asked.name, asked.index, frames)
        visit(stage, self._lines.chain.asked)

    def _close(self, _: object) -> None:
        self._stage.chain = self._latest = None

    def _light(self, lit: bool) -> None:
        self._lines.chain.is_lit = bool(lit)

    def _show_moves(self, shown: bool) -> None:
        chain, self._shows_moves, self._latest = self._lines.chain, bool(shown), None
        depth = chain.depth_of(self._stage.value, self._stage.scene().frames)
        self._opens_at = self._lines.number_of(depth or 0)

    def _list_terms(self, target: list[int]) -> None:
        lines, depth = self._still_shown(target[0]), target[1]
        item_at(lines.chain.links, depth, "link", "the chain")
        if depth == lines.opened:
            lines.terms, self._opens_at = [], lines.number_of(depth)
        else:
            self._opens_at = lines.list_terms(depth)

    def _follow_term(self, target: list[int]) -> None:
        lines = self._still_shown(target[0])
        line = item_at(lines.terms, target[1], "term", "the table")
        term, above = line.link.element, lines.chain.links[: line.depth + 1]
        present(self._stage, Chain(term, above, lines.chain.note))
        visit(self._stage, term, above[-1].element)
        self._opens_at = self._lines.number_of(len(above))

    def _still_shown(self, question: int) -> Lines:
        if question != self._stage.questions or self._lines.chain.lapse(self._stage.cursor):
            raise InputError("That row is no longer in the table.")
        return self._lines


def _above(line: Line, chain: Chain) -> Element | None:
    """Return the element that a line's own is a term of."""
    depth = line.depth - (line.kind != "term")
    return chain.links[depth].element if depth >= 0 else None


def _style(line: Line) -> str:
    if line.kind != "link":
        return line.kind
    return "blamed" if line.link.is_culprit else "move" if line.link.only_moves else "link"
