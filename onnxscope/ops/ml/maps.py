"""Conversions between maps and tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxscope.ops.cast import convert
from onnxscope.ops.checks import check_fits
from onnxscope.ops.lookup import one_of, positions_in
from onnxscope.ops.ml.tables import as_rows, check_range
from onnxscope.ops.registry import ML, Ints, op
from onnxscope.values import FLOAT32, Array, ArrayModule

_INT64 = np.dtype(np.int64)


@op("ZipMap", domain=ML, host=True, traits=["never_rounds"])
def zip_map(
    xp: ArrayModule,
    x: Array,
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: Sequence[str] = (),
) -> list[dict[Any, float]]:
    labels = one_of(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    rows, keys = as_rows(x), labels.tolist()
    if rows.shape[1] != len(keys):
        raise ValueError(f"it has {len(keys)} labels, but its input has {rows.shape[1]} columns")
    return [dict(zip(keys, row, strict=True)) for row in rows.tolist()]


@op("DictVectorizer", domain=ML, host=True, traits=["never_rounds"])
def dict_vectorizer(
    xp: ArrayModule,
    x: Mapping[Any, Any],
    *,
    int64_vocabulary: Ints = (),
    string_vocabulary: Sequence[str] = (),
) -> Array:
    """Keys outside the vocabulary are dropped, as scikit-learn and ONNX Runtime drop them."""
    vocabulary = one_of(int64_vocabulary=int64_vocabulary, string_vocabulary=string_vocabulary)
    keys, values = _keys(x, strings=vocabulary.dtype == object), _values(x)
    absent = np.array("" if values.dtype == object else 0, values.dtype)
    return np.append(values, absent)[None, positions_in(keys, vocabulary)]


@op("CastMap", domain=ML, host=True, traits=["never_rounds"])
def cast_map(
    xp: ArrayModule, x: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int
) -> Array:
    keys, values = _keys(x, strings=False), _cast(_values(x), cast_to)
    if map_form == "DENSE":
        return values[None, np.argsort(keys)]
    if map_form != "SPARSE":
        raise ValueError(f"unknown map_form {map_form!r}")
    check_range(keys, max_map, "key")
    check_fits((max_map,), values.dtype)
    # The odd spelling of an absent string is ONNX Runtime's.
    y = np.full((1, max_map), "0.f" if values.dtype == object else 0, values.dtype)
    y[0, keys] = values
    return y


def _keys(x: Mapping[Any, Any], *, strings: bool) -> Array:
    for key in x:
        if not isinstance(key, str if strings else int | np.integer):
            raise ValueError(f"its keys must be {'strings' if strings else 'integers'}: {key!r}")
    return np.array(list(x), object if strings else _INT64)


def _values(x: Mapping[Any, Any]) -> Array:
    """NumPy scalars keep their type. Python's floats count as float32, as in nearly all models."""
    items = list(x.values())
    if items and all(isinstance(item, str) for item in items):
        return np.array(items, object)
    values = np.array(items)
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise ValueError("the values of its map must be all numbers or all strings")
    if values.dtype.kind == "i" or (items and all(hasattr(item, "dtype") for item in items)):
        return values
    return values.astype(FLOAT32)


def _cast(values: Array, to: str) -> Array:
    are_strings = values.dtype == object
    numbers = values if are_strings else values.astype(FLOAT32)
    match to:
        case "TO_FLOAT":
            return numbers.astype(FLOAT32)
        case "TO_INT64":
            return values.astype(_INT64) if are_strings else convert(np, numbers, _INT64)
        case "TO_STRING":
            return values if are_strings else np.strings.mod("%f", numbers).astype(object)
    raise ValueError(f"unknown cast_to {to!r}")
