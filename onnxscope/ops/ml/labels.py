"""Operators that translate labels and categories through a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.ops.checks import check_fits
from onnxscope.ops.lookup import one_of, positions_in
from onnxscope.ops.registry import ML, Floats, Ints, op
from onnxscope.values import FLOAT32, Array, ArrayModule, describe, kind_of


@op("CategoryMapper", domain=ML, exact=True, host=True, traits=["never_rounds"])
def category_mapper(
    xp: ArrayModule,
    x: Array,
    *,
    default_int64: int,
    default_string: str,
    cats_int64s: Ints = (),
    cats_strings: Sequence[str] = (),
) -> Array:
    integers, strings = np.array(cats_int64s, np.int64), np.array(cats_strings, object)
    if x.dtype == object:
        return _translate(x, strings, integers, default_int64)
    return _translate(x, integers, strings, default_string)


@op("LabelEncoder", domain=ML, exact=True, host=True, traits=["never_rounds"])
def label_encoder_by_position(
    xp: ArrayModule,
    x: Array,
    *,
    default_int64: int,
    default_string: str,
    classes_strings: Sequence[str] = (),
) -> Array:
    return category_mapper(
        xp,
        x,
        default_int64=default_int64,
        default_string=default_string,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
    )


@op("LabelEncoder", domain=ML, since=2, exact=True, host=True, traits=["never_rounds"])
def label_encoder_by_bits(
    xp: ArrayModule,
    x: Array,
    *,
    default_float: float,
    default_int64: int,
    default_string: str,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Sequence[str] = (),
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Sequence[str] = (),
) -> Array:
    """Before version 4, floats match bit for bit, and the first of repeated keys wins."""
    keys = one_of(keys_floats=keys_floats, keys_int64s=keys_int64s, keys_strings=keys_strings)
    values = one_of(
        values_floats=values_floats, values_int64s=values_int64s, values_strings=values_strings
    )
    if x.dtype == keys.dtype == FLOAT32:
        x, keys = x.view(np.int32), keys.view(np.int32)
    default = _default_for(values, default_float, default_int64, default_string)
    return _translate(x, keys[::-1], values[::-1], default)


@op("LabelEncoder", domain=ML, since=4, exact=True, host=True, traits=["never_rounds"])
def label_encoder(
    xp: ArrayModule,
    x: Array,
    *,
    default_float: float,
    default_int64: int,
    default_string: str,
    default_tensor: Array = None,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array = None,
) -> Array:
    keys = one_of(
        keys_floats=keys_floats,
        keys_int64s=keys_int64s,
        keys_strings=keys_strings,
        keys_tensor=keys_tensor,
    )
    values = one_of(
        values_floats=values_floats,
        values_int64s=values_int64s,
        values_strings=values_strings,
        values_tensor=values_tensor,
    )
    if default_tensor is None:
        default = _default_for(values, default_float, default_int64, default_string)
    elif default_tensor.size == 1 and default_tensor.dtype == values.dtype:
        default = default_tensor.item()
    else:
        found, wanted = describe(default_tensor), describe(values[:1])
        raise ValueError(f"default_tensor is {found}, but its values call for {wanted}")
    return _translate(x, keys, values, default)


@op("OneHotEncoder", domain=ML, host=True, traits=["never_rounds"])
def one_hot_encoder(
    xp: ArrayModule,
    x: Array,
    *,
    zeros: int,
    cats_int64s: Ints = (),
    cats_strings: Sequence[str] = (),
) -> Array:
    categories = one_of(cats_int64s=cats_int64s, cats_strings=cats_strings)
    positions = positions_in(categories, np.trunc(x) if x.dtype.kind == "f" else x)
    if not zeros and (unknown := x[positions < 0].tolist()):
        raise ValueError(f"{unknown[0]!r} is not among its categories")
    check_fits((*x.shape, len(categories)), FLOAT32)
    return positions[..., None] == np.arange(len(categories))


def _translate(x: Array, keys: Array, values: Array, default: Any) -> Array:
    if len(keys) != len(values):
        raise ValueError(f"its keys and values differ in length: {len(keys)} and {len(values)}")
    if kind_of(keys) != kind_of(x):
        raise ValueError(f"its keys are {kind_of(keys)}, but its input is {describe(x)}")
    # An unknown element's position, -1, picks the default.
    return np.append(values, np.array(default, values.dtype))[positions_in(keys, x)]


def _default_for(values: Array, real: float, integer: int, string: str) -> float | str:
    return string if values.dtype == object else real if values.dtype.kind == "f" else integer
