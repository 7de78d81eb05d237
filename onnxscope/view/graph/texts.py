"""Fit names, constants and types into the room that a box or a wire has for them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from itertools import takewhile

from onnxscope.model.declared import Declared, TensorType
from onnxscope.text import printable
from onnxscope.values import Value, describe, is_numeric, is_tensor, type_text

LONGEST_TEXT = 34

# In ems of a wide bold font, so that text fits in the narrower ones too.
_EMS = {
    **dict.fromkeys("Iijl .,:;/'|", 0.38),
    **dict.fromkeys('frt_-()[]"', 0.5),
    **dict.fromkeys("mwMW…@%", 1.1),
}
_INT64_ENDS = {2**63 - 1: "max", -(2**63): "min", 1 - 2**63: "-max"}


def shorten(text: str, limit: int = LONGEST_TEXT, *, tail: bool = True) -> str:
    """Cut text to a length. Names differ at their ends, so the tail is kept by default."""
    text = printable(text)
    if len(text) <= limit:
        return text
    return f"…{text[1 - limit :]}" if tail else f"{text[: limit - 1]}…"


def mono_width(text: str, font_size: float) -> float:
    return 0.61 * font_size * (len(text) + sum(map(_is_wide, text)))


def sans_width(text: str, font_size: float) -> float:
    ems = (_EMS.get(c) or (1.25 if _is_wide(c) else 0.69 if c.islower() else 0.78) for c in text)
    return font_size * sum(ems)


def _is_wide(letter: str) -> bool:
    return unicodedata.east_asian_width(letter) in "WF"


def shared_module(weights: Iterable[str], limit: int) -> str:
    """Return what the weights' names begin with, such as "layer1.0". Made-up ones do not count."""
    paths = [parts[:-1] for name in weights if len(parts := re.split("[./]", name)) > 1]
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    shared = [names[0] for names in levels if names[0]]
    while len(shared) > 1 and len(".".join(shared)) > limit:
        del shared[0]
    return shorten(".".join(shared), limit)


def constant_text(name: str, role: str, constant: Value) -> str:
    """`role` is what the operator calls the input. It stands in for a name that was made up."""
    if not is_tensor(constant):
        shown = constant[:LONGEST_TEXT] if isinstance(constant, list | str) else constant
        return shorten(f"{role} = {shown}".lstrip(), tail=False)
    if constant.size <= 6 and constant.ndim <= 1 and is_numeric(constant.dtype):
        items = ", ".join(map(_number_text, constant.ravel().tolist()))
        return shorten(f"{role} = {f'[{items}]' if constant.ndim else items}".lstrip(), tail=False)
    leaf = name.rpartition(".")[2].rpartition("/")[2].removeprefix("onnx::")
    if role and re.fullmatch(r"(.*_)?\d*", leaf):
        leaf = role
    return f"{shorten(leaf, 14)} {describe(constant)}".strip()


def _number_text(number: float) -> str:
    # Exporters write "to the end" as the largest integer, which has 19 digits.
    if isinstance(number, int) and number in _INT64_ENDS:
        return _INT64_ENDS[number]
    return f"{number:.4g}" if isinstance(number, float) or abs(number) > 1e12 else str(number)


def brief_type(declared: Declared, limit: int) -> str:
    """Named dimensions give way first, so that the rank and the numbers stay."""
    text = str(declared)
    if isinstance(declared, TensorType) and declared.shape:
        for letters in (10, 7, 6, 5, 4, 3, 2):
            if len(text) <= limit:
                break
            cut = (
                shorten(size, letters, tail=False) if isinstance(size, str) else size
                for size in declared.shape
            )
            text = type_text(declared.dtype, cut)
    return shorten(text, limit, tail=False)
