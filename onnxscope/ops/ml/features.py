"""Preprocessing of numeric features."""

from __future__ import annotations

import math

import numpy as np

from onnxscope.ops.checks import check_fits
from onnxscope.ops.ml.tables import as_rows, check_range
from onnxscope.ops.registry import ML, Floats, Ints, op
from onnxscope.values import FLOAT32, Array, ArrayModule, DType


@op("ArrayFeatureExtractor", domain=ML, exact=True, host=True, traits=["never_rounds"])
def array_feature_extractor(xp: ArrayModule, x: Array, indices: Array) -> Array:
    if x.ndim == 0:
        raise ValueError("its input must have rank 1 or more")
    check_range(indices, x.shape[-1], "feature")
    return np.atleast_2d(x)[..., indices.ravel()]


@op("FeatureVectorizer", domain=ML, host=True, traits=["never_rounds"])
def feature_vectorizer(xp: ArrayModule, *parts: Array, inputdimensions: Ints = ()) -> Array:
    """Each part is cut, or padded with zeros, to its declared width."""
    tables = [np.atleast_2d(part) for part in parts]
    tables = [table.reshape(len(table), math.prod(table.shape[1:])) for table in tables]
    widths = inputdimensions or [table.shape[1] for table in tables]
    if len(widths) != len(tables) or min(widths) < 0:
        raise ValueError(f"inputdimensions is {widths}, for {len(tables)} inputs")
    if len(heights := sorted(set(map(len, tables)))) > 1:
        raise ValueError(f"its inputs differ in their rows: {heights[0]} and {heights[-1]}")
    check_fits((heights[0], sum(widths)), FLOAT32)
    cut = [(table[:, :width], width) for table, width in zip(tables, widths, strict=True)]
    return np.hstack([np.pad(table, [(0, 0), (0, width - table.shape[1])]) for table, width in cut])


@op("Binarizer", domain=ML, host=True, traits=["discontinuous", "never_rounds"])
def binarizer(xp: ArrayModule, x: Array, *, threshold: float) -> Array:
    return x > threshold


@op("Imputer", domain=ML, host=True, traits=["never_rounds"])
def imputer(
    xp: ArrayModule,
    x: Array,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
) -> Array:
    if x.dtype.kind != "f":
        missing = x == replaced_value_int64
        imputed = _per_feature(imputed_value_int64s, x, x.dtype, "imputed_value_int64s")
    else:
        missing = np.isnan(x) if math.isnan(replaced_value_float) else x == replaced_value_float
        imputed = _per_feature(imputed_value_floats, x, x.dtype, "imputed_value_floats")
    return np.where(missing, imputed, x)


@op("Scaler", domain=ML, host=True)
def scaler(xp: ArrayModule, x: Array, *, offset: Floats = (0,), scale: Floats = (1,)) -> Array:
    centred = x - _per_feature(offset, x, FLOAT32, "offset")
    return centred * _per_feature(scale, x, FLOAT32, "scale")


@op("Normalizer", domain=ML, host=True)
def normalizer(xp: ArrayModule, x: Array, *, norm: str) -> Array:
    rows = as_rows(x).astype(np.float64)
    match norm:
        case "MAX":  # Of the values, not of their magnitudes.
            divisors = np.fmax.reduce(rows, axis=1, keepdims=True, initial=-np.inf)
        case "L1":
            divisors = np.abs(rows).sum(axis=1, keepdims=True)
        case "L2":
            divisors = np.linalg.norm(rows, axis=1, keepdims=True)
        case _:
            raise ValueError(f"unknown norm {norm!r}")
    return (rows / np.where(divisors == 0, 1, divisors)).reshape(x.shape)


def _per_feature(values: Floats, x: Array, dtype: DType, name: str) -> Array:
    features = x.shape[-1] if x.ndim else 1
    if len(values) not in (1, features):
        raise ValueError(f"{name} has length {len(values)}, but there are {features} features")
    return np.array(values[0] if len(values) == 1 else values, dtype)
