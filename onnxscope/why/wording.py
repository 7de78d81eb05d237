"""An element and its path, in words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from onnxscope.errors import InputError
from onnxscope.ops.registry import has_trait
from onnxscope.text import count, printable
from onnxscope.trace.steps import frames_in_words

if TYPE_CHECKING:
    from onnxscope.why.element import Element

_FIRST_LINKS, _LAST_LINKS, _TERMS_SHOWN = 7, 3, 8
_LONGEST_STRING = 40


def number_text(number: Any, digits: int = 6) -> str:
    if isinstance(number, str):
        return repr(number[:_LONGEST_STRING]) + ("…" if len(number) > _LONGEST_STRING else "")
    if isinstance(number, float | complex):
        return "NaN" if number != number else f"{number:.{digits}g}"
    return str(number)


def numbers_text(element: Element) -> tuple[str, str | None]:
    """Return its number and the expected one, with enough digits to tell them apart."""
    if element.expected is None:
        return number_text(element.number), None
    for digits in (6, 9, 17):
        texts = number_text(element.number, digits), number_text(element.expected, digits)
        if texts[0] != texts[1] or element.number == element.expected:
            break
    return texts


def share_text(element: Element) -> str:
    """Return its share, or the word for a role that has none."""
    if element.role in ("term", "operand"):
        return f"{element.share:.{0 if abs(element.share) >= 0.0995 else 1}%}"
    return "" if element.role == "asked" else element.role


def address(element: Element) -> str:
    return printable(f"{element.name}{[*element.index] if element.index else ''}")


def maker_text(element: Element) -> str:
    return f"{element.node or ''}{frames_in_words(element.frames)}".strip()


def known_path(element: Element) -> tuple[list[Element], str]:
    """Return the path as far as it can be followed, and then why it cannot, or else ""."""
    path: list[Element] = []
    try:
        for link in element.links():
            path.append(link)
    except InputError as error:
        return path, str(error)
    return path, ""


def answer(path: Sequence[Element], trouble: str = "") -> str:
    """Say in one sentence where a path ends."""
    first, last = path[0], path[-1]
    number, expected = numbers_text(first)
    subject = f"{address(first)} is {number}"
    if expected == number:
        return f"{subject} on both sides."
    if expected is not None:
        subject += f" where {expected} is expected"
    if trouble:
        return f"{subject}. {trouble}"
    if expected is not None:
        if last.is_culprit:
            return f"{subject}. The difference comes from the culprit, {maker_text(last)}."
        return f"{subject}. The difference begins {_place(last)}."
    if kind := _kind(first):
        born = next((e for e, source in pairwise(path) if _kind(source) != kind), last)
        return f"{subject}. It is born {_place(born)}."
    if last is first:
        return f"{subject}. It begins {_place(last)}."
    return f"{subject}. Its weightiest terms lead back to {_place(last).partition(' ')[2]}."


def _kind(element: Element) -> str:
    """Return "nan" or "inf" for a number that is not finite, or else ""."""
    number = element.number
    return str(abs(number)) if isinstance(number, float) and not math.isfinite(number) else ""


def _place(element: Element) -> str:
    if element.node:
        kind = "in the constant" if has_trait(element.node, "constant") else "at"
        return f"{kind} {maker_text(element)}"
    return f"in the {element._source.kind_of(element)} {address(element)}"


def chain_text(element: Element) -> str:
    path, trouble = known_path(element)
    if agrees(element):
        return answer(path)
    links = _links(path, derived=len(path) - bool(trouble))
    if len(links) > _FIRST_LINKS + _LAST_LINKS + 1:
        skipped = count(len(links) - _FIRST_LINKS - _LAST_LINKS, "more step")
        links[_FIRST_LINKS:-_LAST_LINKS] = [f"{'…':>7}  {skipped}, which path() lists"]
    return "\n".join([answer(path, trouble), *links])


def terms_text(terms: Sequence[Element]) -> str:
    """Return a line for each of the first few. The two factors of a product share one."""
    first = terms[:_TERMS_SHOWN]
    lines = [_line(term, term) for n, term in enumerate(first) if term.factor not in first[:n]]
    if len(terms) > _TERMS_SHOWN:
        lines.append(f"{'…':>7}  and {len(terms) - _TERMS_SHOWN:,} more")
    return "\n".join(lines) or "[]"


def _links(path: Sequence[Element], derived: int) -> list[str]:
    """Return a line for each element that was computed. One that was only moved has its share."""
    links, entry = [], path[0]
    for place, (element, source) in enumerate(zip(path, [*path[1:], None], strict=True)):
        remarks = remarks_on(element) if place < derived else []
        if place and source and is_moved(element, source) and not remarks:
            continue
        links.append(
            "\n".join([_line(element, entry), *(f"{'':9}{printable(r)}" for r in remarks)])
        )
        entry = source or entry
    return links


def is_moved(element: Element, source: Element) -> bool:
    """Whether an element is the number of its first term, in another place."""
    return source.role == "moved" and numbers_text(source) == numbers_text(element)


def agrees(element: Element) -> bool:
    """Whether it is from a comparison, and the same on both sides."""
    number, expected = numbers_text(element)
    return number == expected


def remarks_on(element: Element) -> list[str]:
    remarks = [element.note] if element.note else []
    if element.approximate and not element.is_culprit:
        remarks.append("Its terms are approximate, since no rule covers this node.")
    return remarks


def _line(element: Element, entry: Element) -> str:
    """`entry` is the element as it went into the line above, before anything moved it."""
    number, expected = numbers_text(element)
    text = f"{share_text(entry):>7}  {address(element)} = {number}"
    if expected is not None:
        text += f", not {expected}"
    if factor := entry.factor:
        text += f"  × {number_text(factor.number)} of {address(factor)}"
    return f"{text}  from {maker}" if element.node and (maker := maker_text(element)) else text
