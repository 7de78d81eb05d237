"""Float formats, and the ways in which a run can compute more coarsely than its types say."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from onnxscope.difference.tolerance import precision_of
from onnxscope.values import BFLOAT16, FLOAT32, DType, HostArray, Value, is_tensor

Scope: TypeAlias = Literal["values", "weights", "products", "activations", "sums"]


class Format(NamedTuple):
    """A way to hold floats. The coarser of two is the greater."""

    unit: float
    """The largest relative error of one rounding."""
    least_normal: float
    name: str

    @property
    def is_half(self) -> bool:
        return self.unit >= HALF.unit

    def rounded(self, values: HostArray, *, truncate: bool = False) -> HostArray:
        """Round float32 to this format's digits, whatever its range."""
        step = round(self.unit / SINGLE.unit)
        bits = np.asarray(values, FLOAT32).view(np.uint32)
        if not truncate:  # Ties go to even.
            bits = bits + (step // 2 - 1) + (bits // step & 1)
        return np.asarray(bits // step * step).view(FLOAT32)


NO_FLOAT = Format(0.0, 0.0, "")
# Few kernels are written to float64's last bits: many keep a constant or a step in less.
DOUBLE = Format(2.0**-40, 2.0**-1022, "float64")
SINGLE = Format(2.0**-24, 2.0**-126, "float32")
SIX_DIGITS = Format(2.0**-19, 2.0**-126, "six digits")
"""Floats as C++ prints them. They are off by up to three units, which `stored_error` covers."""
TF32 = Format(2.0**-11, 2.0**-126, "TF32")
HALF = Format(2.0**-11, 2.0**-14, "float16")
BRAIN = Format(2.0**-8, 2.0**-126, "bfloat16")
INT8 = Format(1 / 254, 0.0, "int8")
"""Its unit is relative to the largest of the numbers that share a scale."""

# Floats of 8 bits and fewer are codes, as integers are: to convert to them is to quantize.
_FORMATS = {
    np.dtype(np.float64): DOUBLE,
    FLOAT32: SINGLE,
    np.dtype(np.float16): HALF,
    BFLOAT16: BRAIN,
}
ALLOWED: dict[str | None, set[Format]] = {
    None: set(),
    "tf32": {TF32},
    "float16": {TF32, HALF},
    "bfloat16": {TF32, HALF, BRAIN},
    "int8": {INT8},
}
"""The formats that each `allow=` accepts: the one that it names, and finer floats."""


def format_of(value: Value) -> Format:
    """Return the format of a tensor's floats, or of those in a sequence or a map."""
    if is_tensor(value):
        return _FORMATS.get(value.dtype, NO_FLOAT)
    if isinstance(value, dict):
        return SINGLE
    return format_of(value[0]) if value else NO_FLOAT


def format_named(dtype: DType | None) -> Format:
    return NO_FLOAT if dtype is None else _FORMATS.get(dtype, NO_FLOAT)


class Economy(NamedTuple):
    """One way to compute in fewer bits: which numbers are rounded, and to what."""

    scope: Scope
    format: Format

    @property
    def leaves_a_mark(self) -> bool:
        """Whether it can be repeated. The order of a sum and the blocks of int8 are not known."""
        return self.scope not in ("sums", "activations")

    def __str__(self) -> str:
        return {
            "values": "computes in {}",
            "weights": "stores its weights in {}",
            "products": "computes its products in {}",
            "activations": "rounds the operands of its products to {}",
            "sums": "adds up its sums in {}",
        }[self.scope].format(self.format.name)


ECONOMIES = (
    Economy("values", BRAIN),  # First, since most of its numbers fit float16 too.
    Economy("values", HALF),
    Economy("weights", HALF),
    Economy("weights", BRAIN),
    Economy("products", TF32),
    Economy("products", BRAIN),
    Economy("activations", INT8),
    Economy("sums", HALF),
    Economy("sums", BRAIN),
)
"""In the order in which they are tried."""


@dataclass(frozen=True)
class Arithmetic:
    """The economies by which nodes are judged."""

    economies: tuple[Economy, ...] = ()
    int8_in: Literal["those that ask", "blocked products", "all products"] = "blocked products"
    """Which nodes int8 may serve."""

    @cached_property
    def formats(self) -> dict[Scope, Format]:
        """The coarsest format in each scope."""
        return {
            scope: max((e.format for e in self.economies if e.scope == scope), default=NO_FLOAT)
            for scope in get_args(Scope)
        }

    @cached_property
    def precision(self) -> float:
        """The tolerance of the type that is about as coarse, for the total error."""
        coarsest = max(self.formats.values())
        return coarsest.unit and precision_of(BFLOAT16 if coarsest > HALF else np.dtype(np.float16))

    def with_economy(self, economy: Economy) -> Arithmetic:
        return Arithmetic((*self.economies, economy), self.int8_in)
