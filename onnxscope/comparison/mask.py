"""Which elements of each value `mask=` leaves in the comparison."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from onnxscope.comparison.sequence_axes import SequenceAxes
from onnxscope.errors import InputError, UnknownNameError
from onnxscope.model.declared import TensorType
from onnxscope.text import suggestion
from onnxscope.trace.journal import Journal
from onnxscope.values import HostArray, Value, from_foreign, is_numeric, is_tensor, plain_array

MaskOption: TypeAlias = Any
"""An array that is nonzero where elements count, an input's name, or such arrays by value name."""


def kept_mask(mask: MaskOption) -> MaskOption:
    """Return the option with copies of its arrays, which the caller may fill again."""
    if isinstance(mask, Mapping):
        return {name: kept_mask(each) for name, each in mask.items()}
    if mask is None or isinstance(mask, str):
        return mask
    return plain_array(from_foreign(mask), "The mask").copy()


class Mask:
    """The elements that count in a comparison. The others, such as padding, are left out."""

    def __init__(self, mask: MaskOption, journal: Journal) -> None:
        self._by_name: dict[str, _Cover] = {}
        self._shared: _Cover | None = None
        self.is_idle = mask is not None
        """Whether there is a mask, and it has fitted no value so far."""
        if isinstance(mask, Mapping):
            known = journal.graph.value_names
            for name, each in mask.items():
                if name not in known:
                    hint = suggestion(name, known)
                    raise UnknownNameError(f"mask names {name!r}, which the model lacks.{hint}")
                self._by_name[name] = _Cover(each, journal)
        elif mask is not None:
            self._shared = _Cover(mask, journal)
        self._option = kept_mask(mask)

    def renewed(self, journal: Journal) -> Mask:
        """Return the same mask for the journal that an edit or Ctrl-C has given the run."""
        return Mask(self._option, journal)

    def kept(self, name: str, value: Value) -> HostArray | None:
        """Return what broadcasts to the value's shape, or None if the whole value counts."""
        kept = self._kept(name, value) if is_tensor(value) else None
        self.is_idle = self.is_idle and kept is None
        return kept

    def _kept(self, name: str, value: HostArray) -> HostArray | None:
        if (own := self._by_name.get(name)) is None:
            return self._shared.over(name, value.shape) if self._shared else None
        if (fitted := own.over(name, value.shape, is_meant=True)) is None:
            shapes = f"{own.mask.shape} does not fit {name!r}, {value.shape}"
            raise InputError(f"A mask of shape {shapes}.")
        return fitted


class _Cover:
    """One mask, which can be laid over the axes of a value that it describes."""

    def __init__(self, mask: MaskOption, journal: Journal) -> None:
        self.mask = _booleans(mask, journal)
        self._tokens = np.atleast_2d(self.mask)
        batch, length = self._tokens.shape[-2:]
        self._sequence = SequenceAxes(journal, batch, length, _symbol(self.mask, journal))

    def over(self, name: str, shape: tuple[int, ...], is_meant: bool = False) -> HostArray | None:
        """With `is_meant`, the user has named this value, so its shape is evidence enough."""
        mask = self.mask
        if is_meant or mask.ndim > 2:
            if shape[: mask.ndim] == mask.shape:
                return mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim))
            if mask.ndim == len(shape) and _broadcasts(mask.shape, shape):
                return mask
        if mask.ndim > 2:
            return None
        axes = self._sequence.of(name, shape) or (
            self._sequence.likeliest(shape) if is_meant else ()
        )
        along = [kept for axis in axes if (kept := self._along(axis, shape)) is not None]
        return reduce(np.logical_and, along) if along else None

    def _along(self, axis: int, shape: tuple[int, ...]) -> HostArray | None:
        tokens, sizes = self._tokens, [1] * len(shape)
        sizes[axis] = shape[axis]
        if shape[axis] == tokens.size:  # One row, or the batch and the sequence as one axis.
            return tokens.reshape(sizes)
        batch = int(axis == 0)
        if shape[batch : batch + 1] != tokens.shape[:1]:
            return None
        sizes[batch] = shape[batch]
        return (tokens.T if batch else tokens).reshape(sizes)


def _symbol(mask: HostArray, journal: Journal) -> str | None:
    """Return the model's name for the mask's length, if the mask is one of its inputs."""
    for name, value in journal.feeds.items():
        declared = journal.graph.types.get(name)
        if isinstance(declared, TensorType) and declared.shape and np.array_equal(value, mask):
            return declared.shape[-1] if isinstance(declared.shape[-1], str) else None
    return None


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


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    return all(size in (1, full) for size, full in zip(small, large, strict=False))
