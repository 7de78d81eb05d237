"""What `why` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from onnxscope.display import Displayable
from onnxscope.model.program import Node
from onnxscope.ops.terms.query import Index
from onnxscope.trace.steps import Frames
from onnxscope.why.wording import chain_text

Role: TypeAlias = Literal["asked", "moved", "chosen", "chooser", "rival", "term", "operand"]


class Derivation(NamedTuple):
    """How an element came about."""

    terms: Sequence[Element] = ()
    note: str = ""
    approximate: bool = False
    is_culprit: bool = False


class Source(Protocol):
    """The run that an element is from."""

    def derive(self, element: Element) -> Derivation: ...

    def kind_of(self, element: Element) -> str:
        """Say whether one that no node made is an "input" or a "weight"."""


@dataclass(eq=False, repr=False)
class Element(Displayable):
    """One number of a run, which leads on to those that it was made from. Get one from `why`."""

    name: str
    index: Index
    """In a sequence it begins with the item, and in a map it ends with the key."""
    number: Any
    node: Node | None
    """What made it. None for an input or a weight; for a body's input, the node around that."""
    frames: Frames
    expected: Any
    """In a comparison, the other number, or else None. `number` is then the actual one."""
    _source: Source
    _position: int
    """Where in the run it was read, since a value can be replaced."""
    share: float = 1.0
    """Its part in the element that it is a term of. Both factors have that of their product."""
    role: Role = "asked"
    amount: float | None = None
    """What it adds to a finite sum, with its factors. In a comparison, to the sum's difference."""
    _find_factor: Callable[[], Element | None] | None = None

    @property
    def terms(self) -> Sequence[Element]:
        """The elements that it was made from, weightiest first. Each is looked up when read.

        In a comparison, those that make it differ.
        """
        return self._derivation.terms

    @property
    def factor(self) -> Element | None:
        """The element that it is multiplied by, if it is a term of a product."""
        return self._find_factor() if self._find_factor else None

    @property
    def approximate(self) -> bool:
        """Whether `terms` were found by trial, so that some may be missing."""
        return self._derivation.approximate

    @property
    def is_culprit(self) -> bool:
        """Whether a comparison blames its node, and that adds more difference than it inherits."""
        return self._derivation.is_culprit

    @property
    def note(self) -> str:
        """What else there is to know about how it came about, or ""."""
        return self._derivation.note

    def path(self) -> list[Element]:
        """Return this element, its first term, and so on down to an input, weight or constant.

        In a comparison, it ends at the culprit or where nothing upstream differs.
        """
        return [*self.links()]

    def links(self) -> Iterator[Element]:
        """Yield the elements of `path()`, each as it is found."""
        yield (last := self)
        while last.terms and not last.is_culprit:
            yield (last := last.terms[0])

    def __repr__(self) -> str:
        return chain_text(self)

    @cached_property
    def _derivation(self) -> Derivation:
        return self._source.derive(self)
