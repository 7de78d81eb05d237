"""Small unsigned codes, packed into a stream of bits."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from onnxscope.ops.cast import element_type
from onnxscope.ops.checks import checked_axis
from onnxscope.ops.registry import op
from onnxscope.values import Array, ArrayModule, DType


class _Grouping(NamedTuple):
    """Each `size` codes are stored as the digits of one number, the least significant first."""

    radix: int
    size: int

    @property
    def largest(self) -> int:
        return int(self.radix**self.size) - 1

    @property
    def width(self) -> int:
        return self.largest.bit_length()

    def groups(self, codes: int) -> int:
        return -(-codes // self.size)

    def words(self, codes: int, word_bits: int) -> int:
        return -(-self.groups(codes) * self.width // word_bits)


def _grouping(bits: int | None, radix: int | None, group_size: int | None) -> _Grouping:
    if bits is not None and radix is None and group_size is None:
        if not 1 <= bits <= 8:
            raise ValueError(f"bits must be from 1 to 8, not {bits}")
        return _Grouping(1 << bits, 1)
    if bits is not None or radix is None or group_size is None:
        raise ValueError("it needs either bits, or both radix and group_size")
    if not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 2**63):
        raise ValueError(f"radix {radix} with group_size {group_size} is out of range")
    return _Grouping(radix, group_size)


def _word_bits(dtype: DType, role: str) -> int:
    if dtype not in (np.uint8, np.uint32):
        raise ValueError(f"{role} must be uint8 or uint32, not {dtype.name}")
    return 8 * dtype.itemsize


@op("Pack")
def pack(
    xp: ArrayModule,
    x: Array,
    *,
    axis: int,
    output_type: int,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Array:
    grouping = _grouping(bits, radix, group_size)
    word_bits = _word_bits(element_type(output_type, "output_type"), "output_type")
    codes = xp.moveaxis(x, checked_axis(axis, x.ndim), -1)
    for code in (int(x.min()), int(x.max())) if x.size else ():
        if not 0 <= code < grouping.radix:
            raise ValueError(f"code {code} is out of range for radix {grouping.radix}")
    digits = _in_groups(xp, codes, grouping.size, np.min_scalar_type(grouping.largest))
    numbers = sum(digits[..., place] * grouping.radix**place for place in range(grouping.size))
    words = _recut(xp, numbers, grouping.width, word_bits)
    words = words[..., : grouping.words(codes.shape[-1], word_bits)]
    return xp.moveaxis(words.astype(element_type(output_type, "output_type")), -1, axis)


@op("Unpack", numbers=["count"])
def unpack(
    xp: ArrayModule,
    x: Array,
    count: int,
    *,
    axis: int,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Array:
    grouping, word_bits = _grouping(bits, radix, group_size), _word_bits(x.dtype, "the words")
    words = xp.moveaxis(x, checked_axis(axis, x.ndim), -1)
    if not isinstance(count, int) or count < 0:
        raise ValueError(f"count must be a scalar of 0 or more, not {count}")
    if words.shape[-1] != (needed := grouping.words(count, word_bits)):
        raise ValueError(f"{count} codes take {needed} words, but there are {words.shape[-1]}")
    numbers = _recut(xp, words, word_bits, grouping.width)[..., : grouping.groups(count)]
    if numbers.size and (number := int(numbers.max())) > grouping.largest:
        raise ValueError(f"{number} is no group of {grouping.size} codes of radix {grouping.radix}")
    digits = []
    for _ in range(grouping.size - 1):
        digits.append(numbers % grouping.radix)
        numbers = numbers // grouping.radix
    codes = _interleaved(xp, [digit.astype(xp.uint8) for digit in (*digits, numbers)])
    return xp.moveaxis(codes[..., :count], -1, axis)


def _recut(xp: ArrayModule, fields: Array, old_width: int, new_width: int) -> Array:
    """Read the last axis as a stream of bits, and cut it into fields of another width.

    The cuts repeat after a few fields, so only those are looped over. The end is padded with zeros.
    """
    period = math.lcm(old_width, new_width)
    dtype = np.min_scalar_type((1 << max(old_width, new_width)) - 1)
    old = _in_groups(xp, fields, period // old_width, dtype)
    new = []
    for start in range(0, period, new_width):
        field = xp.zeros(old.shape[:-1], dtype)
        for index in range(start // old_width, (start + new_width - 1) // old_width + 1):
            shift = index * old_width - start
            field |= old[..., index] << shift if shift > 0 else old[..., index] >> -shift
        new.append(field & dtype.type((1 << new_width) - 1))
    return _interleaved(xp, new)


def _in_groups(xp: ArrayModule, x: Array, size: int, dtype: DType) -> Array:
    """Split the last axis into groups, filling the last one up with zeros."""
    *rows, length = x.shape
    groups = -(-length // size)
    padded = xp.zeros((*rows, groups * size), dtype)
    padded[..., :length] = x
    return padded.reshape((*rows, groups, size))


def _interleaved(xp: ArrayModule, parts: list[Array]) -> Array:
    *rows, length = parts[0].shape
    return xp.stack(parts, axis=-1).reshape((*rows, length * len(parts)))
