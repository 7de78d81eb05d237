"""Which elements of each value `mask=` leaves in the comparison."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from onnxscope.errors import InputError, UnknownNameError
from onnxscope.text import suggestion
from onnxscope.trace.journal import Journal
from onnxscope.values import HostArray, Value, from_foreign, is_numeric, is_tensor, plain_array

MaskOption: TypeAlias = Any
"""An array that is nonzero where elements count, an input's name, or such arrays by value name."""


class Mask:
    """The elements that count in a comparison. The others, such as padding, are left out."""

    def __init__(self, mask: MaskOption, journal: Journal) -> None:
        self._by_name: dict[str, HostArray] = {}
        self._shared: HostArray | None = None
        self.is_idle = mask is not None
        """Whether there is a mask, and it has fitted no value so far."""
        if isinstance(mask, Mapping):
            known = journal.graph.value_names
            for name, each in mask.items():
                if name not in known:
                    hint = suggestion(name, known)
                    raise UnknownNameError(f"mask names {name!r}, which the model lacks.{hint}")
                self._by_name[name] = _booleans(each, journal)
        elif mask is not None:
            self._shared = _booleans(mask, journal)

    def kept(self, name: str, value: Value) -> HostArray | None:
        """Return what broadcasts to the value's shape, or None if the whole value counts."""
        kept = self._kept(name, value) if is_tensor(value) else None
        self.is_idle = self.is_idle and kept is None
        return kept

    def _kept(self, name: str, value: HostArray) -> HostArray | None:
        if (own := self._by_name.get(name)) is None:
            return None if self._shared is None else _fitted(self._shared, value.shape)
        if _broadcasts(own.shape, value.shape) and own.ndim == value.ndim:
            return own
        if (fitted := _fitted(own, value.shape)) is None:
            raise InputError(f"A mask of shape {own.shape} does not fit {name!r}, {value.shape}.")
        return fitted


def _booleans(mask: MaskOption, journal: Journal) -> HostArray:
    if isinstance(mask, str):
        if mask not in journal.feeds:
            hint = suggestion(mask, journal.feeds)
            raise UnknownNameError(f"mask names {mask!r}, which is not an input.{hint}")
        mask = journal.feeds[mask]
    array = plain_array(from_foreign(mask), "The mask")
    if not is_numeric(array.dtype) or not array.ndim or not np.isin(array, (0, 1)).all():
        raise InputError("A mask is an array with 1 or True where elements count, and else 0.")
    if not array.any():
        raise InputError("The mask leaves out every element. It is 1 or True where elements count.")
    return array.astype(bool)


def _fitted(mask: HostArray, shape: tuple[int, ...]) -> HostArray | None:
    """Lay a mask over the axes of a tensor that it evidently describes."""
    if shape[: mask.ndim] == mask.shape:
        return mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim))
    if mask.ndim == len(shape) > 2 and _broadcasts(mask.shape, shape):
        return mask
    if mask.ndim > 2:
        return None
    tokens = np.atleast_2d(mask)
    batch, length = tokens.shape
    if len(shape) > 1 and shape[0] == tokens.size:  # The batch and the sequence as one axis.
        return _fitted(tokens.ravel(), shape)
    if shape[:2] == tokens.shape:
        return _fitted(tokens, shape)
    # Attention puts heads before the sequence, and its scores have that axis twice.
    axes = [axis for axis, size in enumerate(shape) if axis and size == length]
    if not axes or batch not in (1, shape[0]):
        return None
    kept = np.ones((), bool)
    for axis in axes:
        kept = kept & tokens.reshape(
            [batch, *(length if a == axis else 1 for a in range(1, len(shape)))]
        )
    return kept


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    return all(size in (1, full) for size, full in zip(small, large, strict=False))
