"""How far two values may differ before anyone is to blame."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from numbers import Real

import numpy as np

from onnxscope.errors import InputError
from onnxscope.values import BFLOAT16, FLOAT32, DType, is_float

# Each stands well above what rounding does to a sound node; docs/measurements.md has the evidence.
_RELATIVE = {np.dtype(np.float64): 1e-9, FLOAT32: 1e-4, np.dtype(np.float16): 1e-2, BFLOAT16: 5e-2}
_RELATIVE_OTHERWISE = 0.25  # The 8-bit and 4-bit floats.

# Rounding builds up over many nodes. Half precision's tolerance leaves less room for that.
_BUILD_UP, _HALF_BUILD_UP = 10, 5

# Runtimes approximate these to an absolute error, which dwarfs results in their flat tails.
_SATURATING = ("Celu", "Elu", "Gelu", "Mish", "Selu", "Sigmoid", "Softplus", "Swish")
_SATURATING_FLOOR = 5e-7


@cache
def precision_of(*dtypes: DType) -> float:
    """Return the relative tolerance of the coarsest float type, or 0 if there is none."""
    return max((_RELATIVE.get(d, _RELATIVE_OTHERWISE) for d in dtypes if is_float(d)), default=0)


@dataclass(frozen=True)
class Tolerance:
    """An element is off when |actual - expected| > rtol * |expected| + atol.

    With `atol=None`, it is rtol times the tensor's RMS. A difference within `floor` is none.
    """

    rtol: float
    atol: float | None = None
    floor: float = 0.0
    masks_alike: bool = False
    """Half precision spells a mask's -3e38 as -65504, -10000 or -inf, to the same effect."""


@dataclass(frozen=True)
class Tolerances:
    """The user's `rtol` and `atol`, with a default by dtype and operator for what they left out."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, given in (("rtol", self.rtol), ("atol", self.atol)):
            if given is not None and not (isinstance(given, Real) and float(given) >= 0):
                raise InputError(f"{name} must be a number of at least 0, not {given!r}.")
            if given is not None:  # A NumPy scalar would end up in findings, and fail as JSON.
                object.__setattr__(self, name, float(given))

    @cache  # noqa: B019 - Equal instances share entries, and are tiny.
    def at(
        self,
        precision: float,
        dtypes: tuple[DType, DType],
        op_type: str = "",
        *,
        many_nodes: bool = False,
    ) -> Tolerance:
        """Return the tolerance for values that passed through types as coarse as `precision`."""
        rtol = max(precision, precision_of(*dtypes)) if self.rtol is None else self.rtol
        masks_alike = dtypes[0] != dtypes[1] or precision > _RELATIVE[FLOAT32]
        if self.rtol is not None or self.atol is not None:
            return Tolerance(rtol, self.atol, 0, masks_alike)
        if many_nodes:
            factor = _BUILD_UP if rtol <= _RELATIVE[FLOAT32] else _HALF_BUILD_UP
            rtol = min(rtol * factor, _RELATIVE_OTHERWISE)
        floor = min(map(_smallest_step, dtypes))
        if (
            op_type == "Constant"
        ):  # An epsilon is lost in float16 without harm, or else shows later.
            floor = 2 * max(map(_smallest_step, dtypes))
        floor = max(floor, _SATURATING_FLOOR * op_type.endswith(_SATURATING))
        return Tolerance(rtol, None, floor, masks_alike)


def _smallest_step(dtype: DType) -> float:
    if dtype == np.float16:
        return float(np.finfo(dtype).smallest_subnormal)
    # GPUs flush float32 subnormals to zero.
    return float(np.finfo(np.float64 if dtype == np.float64 else np.float32).smallest_normal)
