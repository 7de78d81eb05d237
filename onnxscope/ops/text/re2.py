"""Compile RE2's syntax with Python's `re`, for deciding whether a whole string matches.

Nothing is passed through: the two dialects give many a spelling different meanings.
"""

from __future__ import annotations

import itertools
import re
import sys
import unicodedata
from dataclasses import dataclass, field
from functools import cache

_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_PERL_CLASSES = {"d": "0-9", "s": r"\t\n\f\r ", "w": _POSIX_CLASSES["word"]}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
_ASSERTIONS = {"A": r"\A", "z": r"\Z", "b": r"(?a:\b)", "B": r"(?!(?a:\b))"}
_COUNT = "(?:0|[1-9][0-9]*)"
_REPETITION = rf"(?:[*+?]|\{{({_COUNT})(?:,({_COUNT})?)?\}})\??"
_MOST_REPETITIONS = 1000


def compile_re2(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(_Translator(pattern).translate())
    except re.error as error:
        raise ValueError(f"the pattern {pattern!r} is not valid RE2: {error.msg}") from None


@dataclass
class _Group:
    flags: set[str]
    pieces: list[str] = field(default_factory=list)


class _Translator:
    """Each atom carries its own flags, since RE2 can change them in the middle of a group."""

    def __init__(self, pattern: str) -> None:
        self._pattern, self._position = pattern, 0
        self._open = [_Group(set())]

    def translate(self) -> str:
        while self._position < len(self._pattern):
            self._advance(self._open[-1])
        if len(self._open) > 1:
            raise re.error("a group is not closed")
        return "".join(self._open[0].pieces)

    def _take(self, syntax: str) -> re.Match[str] | None:
        if found := re.compile(syntax, re.DOTALL).match(self._pattern, self._position):
            self._position = found.end()
        return found

    def _advance(self, group: _Group) -> None:
        if found := self._take(_REPETITION):
            self._repeat(group.pieces, found)
        elif found := self._take(r"\(\?([imsU]*)(?:-([imsU]+))?([:)])"):
            # Greediness, U, cannot change whether the whole string matches.
            flags = {*group.flags, *found[1]} - {"U", *(found[2] or "")}
            if found[3] == ")":
                group.flags = flags
            else:
                self._open.append(_Group(flags))
        elif self._take(r"\((?:\?P?<\w+>|(?!\?))"):
            self._open.append(_Group(group.flags))
        elif found := self._take(r"\(\?.?"):
            raise re.error(f"it has no groups that start with {found[0]}")
        elif self._take(r"\)"):
            self._open.pop()
            if not self._open:
                raise re.error("a group is closed but never opened")
            self._open[-1].pieces.append(f"(?:{''.join(group.pieces)})")
        elif self._take(r"\|"):
            group.pieces.append("|")
        else:
            quoted = self._take(r"\\Q(.*?)(?:\\E|\Z)")
            atoms = list(map(re.escape, quoted[1])) if quoted else [self._atom()]
            group.pieces += [f"(?{''.join(group.flags)}:{atom})" for atom in atoms]

    def _repeat(self, pieces: list[str], repetition: re.Match[str]) -> None:
        if not pieces or pieces[-1] == "|":
            raise re.error("nothing to repeat")
        if self._take(_REPETITION):
            raise re.error("a repetition is repeated")
        if any(int(bound) > _MOST_REPETITIONS for bound in repetition.groups("0")):
            raise re.error(f"a count is over {_MOST_REPETITIONS}")
        pieces[-1] = f"(?:{pieces[-1]}{repetition[0]})"

    def _atom(self) -> str:
        if found := self._take(r"[.^]"):
            return found[0]
        if self._take(r"\$"):  # Python's would also match before a final newline.
            return "$" if "m" in self._open[-1].flags else r"\Z"
        if found := self._take(r"\\([AzbB])"):
            return _ASSERTIONS[found[1]]
        if self._take(r"\\C"):
            raise NotImplementedError(r"onnxscope cannot match single bytes, as \C does")
        if found := self._take(r"\[(\^?)"):
            return self._bracketed(negated=bool(found[1]))
        return self._escaped_class() or self._character()

    def _bracketed(self, *, negated: bool) -> str:
        """Python cannot nest a negated class in another, so look ahead for any of the parts."""
        parts = [self._bracketed_part()]  # Even a closing bracket is a member here.
        while not self._take(r"\]"):
            parts.append(self._bracketed_part())
        return f"(?{'!' if negated else '='}{'|'.join(parts)})(?s:.)"

    def _bracketed_part(self) -> str:
        if found := self._take(r"\[:(\^?)(.*?):\]"):
            if found[2] not in _POSIX_CLASSES:
                raise re.error(f"unknown class {found[0]}")
            return f"[{found[1]}{_POSIX_CLASSES[found[2]]}]"
        if escaped := self._escaped_class():
            return escaped
        low = self._character()
        return f"[{low}-{self._character()}]" if self._take(r"-(?!\])") else low

    def _escaped_class(self) -> str | None:
        if found := self._take(r"\\([dswDSW])"):
            negated, members = found[1].isupper(), _PERL_CLASSES[found[1].lower()]
        elif found := self._take(r"\\([pP])(?:\{(\^?)(\w+)\}|(\w))"):
            negated = (found[1] == "P") != bool(found[2])
            members = _unicode_class(found[3] or found[4])
        else:
            return None
        return f"[{'^' * negated}{members}]"

    def _character(self) -> str:
        if found := self._take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return _code_point(int(found[1], 8))
        if found := self._take(r"\\x(?:([0-9A-Fa-f]{2})|\{([0-9A-Fa-f]+)\})"):
            return _code_point(int(found[1] or found[2], 16))
        if found := self._take(r"\\([afnrtv])"):
            return _code_point(ord(_CONTROLS[found[1]]))
        if found := self._take(r"[^\\]|\\(?![0-9A-Za-z])[\x00-\x7f]"):
            return _code_point(ord(found[0][-1]))
        rest = self._pattern[self._position :]
        raise re.error(f"bad escape {rest[:2]}" if rest else "a bracket is not closed")


def _code_point(number: int) -> str:
    return rf"\U{number:08x}"


@cache
def _unicode_class(name: str) -> str:
    """Return the ranges of a general category, such as L or Lu."""
    ranges = [
        f"{_code_point(first)}-{_code_point(last)}"
        for category, first, last in _category_runs()
        if name == "Any" or (category != "Cn" and name in (category, category[0]))
    ]
    if not ranges:
        raise NotImplementedError(f"onnxscope knows Unicode's general categories, but not {name}")
    return "".join(ranges)


@cache
def _category_runs() -> list[tuple[str, int, int]]:
    runs, first = [], 0
    categories = map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))
    for category, run in itertools.groupby(categories):
        last = first + len(list(run)) - 1
        runs.append((category, first, last))
        first = last + 1
    return runs
