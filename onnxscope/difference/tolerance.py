"""How far two runs' values may differ and still match. Whether a node is sound is judged apart."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from numbers import Real

import numpy as np

from onnxscope.errors import InputError
from onnxscope.values import BFLOAT16, FLOAT32, DType

_RELATIVE = {np.dtype(np.float64): 1e-9, FLOAT32: 1e-4, np.dtype(np.float16): 1e-2, BFLOAT16: 5e-2}
_FLOAT16 = np.dtype(np.float16)
_ALLOWABLE = {"tf32": _FLOAT16, "float16": _FLOAT16, "bfloat16": BFLOAT16, "int8": BFLOAT16}
"""For each `allow`, the type that is about as coarse."""
# Rounding builds up over many nodes. Half precision's tolerance leaves less room for that.
_BUILD_UP, _HALF_BUILD_UP = 10, 5


@cache
def precision_of(*dtypes: DType) -> float:
    """Return the tolerance of the coarsest float type, or 0 if there is none."""
    return max((_RELATIVE.get(dtype, 0) for dtype in dtypes), default=0)


@dataclass(frozen=True)
class Tolerance:
    """An element is off when |actual - expected| > rtol * |expected| + atol.

    With `atol=None`, it is rtol times the tensor's RMS. A difference within `floor` is none.
    """

    rtol: float
    atol: float | None = None
    floor: float = 0.0
    masks_alike: bool = False
    """Whether a mask's -3e38 may be spelled as half precision does."""


@dataclass(frozen=True)
class Tolerances:
    """The user's `rtol`, `atol` and `allow`, with a default by dtype for what they left out."""

    rtol: float | None = None
    atol: float | None = None
    allow: str | None = None

    def __post_init__(self) -> None:
        if self.allow is not None and not (
            isinstance(self.allow, str) and self.allow in _ALLOWABLE
        ):
            raise InputError(
                f"allow is one of {', '.join(map(repr, _ALLOWABLE))}, not {self.allow!r}."
            )
        for name, given in (("rtol", self.rtol), ("atol", self.atol)):
            if given is not None and not (isinstance(given, Real) and float(given) >= 0):
                raise InputError(f"{name} must be a number of at least 0, not {given!r}.")
            if given is not None:  # A NumPy scalar would end up in findings, and fail as JSON.
                object.__setattr__(self, name, float(given))

    @property
    def allowed(self) -> float:
        """The tolerance of the arithmetic that `allow` names."""
        return precision_of(_ALLOWABLE[self.allow]) if self.allow else 0.0

    @property
    def are_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @cache  # noqa: B019 - Equal instances share entries, and are tiny.
    def at(
        self,
        precision: float,
        dtypes: tuple[DType, DType],
        floor: float = 0.0,
        *,
        many_nodes: bool = False,
    ) -> Tolerance:
        """Return the tolerance for values that passed through types as coarse as `precision`."""
        rtol = max(precision, precision_of(*dtypes)) if self.rtol is None else self.rtol
        masks_alike = dtypes[0] != dtypes[1] or precision > _RELATIVE[FLOAT32]
        if self.are_given:
            return Tolerance(rtol, self.atol, 0, masks_alike)
        if many_nodes:
            rtol *= _BUILD_UP if rtol <= _RELATIVE[FLOAT32] else _HALF_BUILD_UP
        return Tolerance(rtol, None, max(floor, min(map(_smallest_step, dtypes))), masks_alike)


def _smallest_step(dtype: DType) -> float:
    if dtype == np.float16:
        return float(np.finfo(dtype).smallest_subnormal)
    # GPUs flush float32 subnormals to zero.
    return float(np.finfo(np.float64 if dtype == np.float64 else np.float32).smallest_normal)
