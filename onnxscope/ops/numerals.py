"""Numbers as strings and back, for Cast."""

from __future__ import annotations

import re
from decimal import Decimal

import numpy as np

from onnxscope.values import DType, HostArray, is_float

# Python's own parsers would also take "1_000" and the digits of other scripts.
_NUMERAL = re.compile(r"\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?|nan)\s*", re.A | re.I)
_SPECIAL_SPELLINGS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def format_numbers(x: HostArray) -> HostArray:
    """ONNX leaves the digits open. Floats get ONNX Runtime's eight, and booleans 0 and 1."""
    spell = _float_text if x.dtype.kind == "f" else "{:d}".format
    return np.array(list(map(spell, x.ravel().tolist())), object).reshape(x.shape)


def _float_text(value: float) -> str:
    text = f"{value:.8g}"
    return _SPECIAL_SPELLINGS.get(text, text)


def parse_numbers(x: HostArray, target: DType) -> HostArray:
    """Return float64s, or for an integer target the whole parts modulo 2^64, which are exact."""
    texts = x.ravel().tolist()
    for text in texts:
        if not _NUMERAL.fullmatch(text):
            raise ValueError(f"{text!r} is not a number")
    if is_float(target) or target.kind == "b":
        return np.array(list(map(float, texts)), np.float64).reshape(x.shape)
    return np.array(list(map(_whole_part, texts)), np.uint64).reshape(x.shape)


def _whole_part(text: str) -> int:
    # The float is tried first because an exponent may be too large even for a Decimal.
    if abs(float(text)) <= 2**64 and -(2**63) <= (whole := int(Decimal(text))) < 2**64:
        return whole % 2**64
    raise ValueError(f"{text!r} does not fit in an integer")
