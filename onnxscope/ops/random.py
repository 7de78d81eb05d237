"""Operators that draw random numbers. Only their distributions match those of other runtimes."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.random import Generator
from onnx import TensorProto, helper

from onnxscope.model.program import Node
from onnxscope.ops.axes import only_number
from onnxscope.ops.cast import float_type, real_type
from onnxscope.ops.checks import check_fits
from onnxscope.ops.registry import Ints, has_trait, op
from onnxscope.ops.terms.moves import in_order
from onnxscope.ops.terms.query import Part, Query
from onnxscope.values import Array, ArrayModule, HostArray, Value, compute_type


@op("RandomNormal", traits=["random"])
def random_normal(
    xp: ArrayModule, *, shape: Ints, dtype: int, mean: float, scale: float, random: Generator
) -> HostArray:
    check_fits(shape, np.dtype(np.float64))
    return random.normal(mean, scale, shape).astype(float_type(dtype, "dtype"))


@op("RandomNormalLike", exact=True, traits=["random", "selects"])
def random_normal_like(
    xp: ArrayModule,
    x: HostArray,
    *,
    mean: float,
    scale: float,
    random: Generator,
    dtype: int | None = None,
) -> HostArray:
    dtype = _given_or_like(dtype, x)
    return random_normal(xp, shape=x.shape, dtype=dtype, mean=mean, scale=scale, random=random)


@op("RandomUniform", traits=["random"])
def random_uniform(
    xp: ArrayModule, *, shape: Ints, dtype: int, low: float, high: float, random: Generator
) -> HostArray:
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"low and high must be finite and in order, but are {low} and {high}")
    check_fits(shape, np.dtype(np.float64))
    result_type = float_type(dtype, "dtype")
    draws = random.uniform(low, high, shape).astype(result_type)
    # Rounding reaches `high`, as often as once in 500 for bfloat16, and log(1 - u) is then -inf.
    first, last, up, down = np.array([low, high, np.inf, -np.inf]).astype(result_type)
    first = first if float(first) >= low else np.nextafter(first, up)
    last = last if float(last) < high else np.nextafter(last, down)
    return np.minimum(np.maximum(draws, first), last) if first <= last else draws


@op("RandomUniformLike", exact=True, traits=["random", "selects"])
def random_uniform_like(
    xp: ArrayModule,
    x: HostArray,
    *,
    low: float,
    high: float,
    random: Generator,
    dtype: int | None = None,
) -> HostArray:
    dtype = _given_or_like(dtype, x)
    return random_uniform(xp, shape=x.shape, dtype=dtype, low=low, high=high, random=random)


@op("Bernoulli", exact=True, traits=["random"])
def bernoulli(xp: ArrayModule, p: Array, *, random: Generator, dtype: int | None = None) -> Array:
    probabilities = p.astype(np.float64)
    if not ((probabilities >= 0) & (probabilities <= 1)).all():
        raise ValueError("a probability is outside [0, 1]")
    hits = random.random(p.shape) < probabilities
    return hits.astype(real_type(_given_or_like(dtype, p), "dtype"))


@op("Multinomial", traits=["random"])
def multinomial(
    xp: ArrayModule, logits: HostArray, *, dtype: int, sample_size: int, random: Generator
) -> HostArray:
    if logits.ndim != 2 or logits.shape[1] == 0:
        raise ValueError(f"the input must have shape [batch, classes], not {logits.shape}")
    if dtype not in (TensorProto.INT32, TensorProto.INT64):
        raise ValueError("dtype must be int32 or int64")
    largest = logits.max(axis=1, keepdims=True).astype(np.float64)
    if not np.isfinite(largest).all():
        raise ValueError("a row of log-probabilities holds NaN or inf, or only -inf")
    check_fits((len(logits), sample_size), np.dtype(np.float64))
    samples = np.empty((len(logits), sample_size), real_type(dtype, "dtype"))
    for row, totals in zip(samples, np.exp(logits - largest).cumsum(axis=1), strict=True):
        row[:] = np.searchsorted(totals / totals[-1], random.random(sample_size), side="right")
    return samples


def _dropout_terms(query: Query) -> list[Part]:
    """Its mask is drawn, or all true, whatever the data are."""
    return [] if query.output else in_order(query)


@op(
    "Dropout",
    since=7,
    numbers=["ratio", "training_mode"],
    exact=True,
    host=lambda _: False,
    traits=["never_rounds"],
    terms=_dropout_terms,
)
def dropout(
    xp: ArrayModule,
    x: Array,
    ratio: float | list[float] | None = None,
    training_mode: bool | list[bool] | None = None,
    *,
    random: Generator,
) -> tuple[Array, Array]:
    rate = 0.5 if ratio is None else only_number(ratio, "the ratio")
    if not only_number(training_mode, "training_mode") or rate == 0:
        return x, xp.broadcast_to(xp.ones((), bool), x.shape)
    if not 0 <= rate < 1:
        raise ValueError(f"the ratio must be in [0, 1), not {rate}")
    kept = xp.asarray(random.random(x.shape) >= rate)
    return x.astype(compute_type(x.dtype), copy=False) * kept * (1 / (1 - rate)), kept


@op("Dropout", exact=True, host=lambda _: False)
def dropout_unless_test(
    xp: ArrayModule, x: Array, *, ratio: float, is_test: int, random: Generator
) -> tuple[Array, Array]:
    return dropout(xp, x, ratio, not is_test, random=random)


def draws(node: Node, reads: Mapping[str, Value] | None = None) -> bool:
    """Whether a node or its bodies draw random numbers. Without its `reads`, whether they may."""
    if node.operator == "Dropout":
        return is_training(node, reads)
    bodies = node.bodies
    if bodies and reads and node.operator == "If" and node.inputs[0] in reads:
        taken = "then_branch" if np.any(reads[node.inputs[0]]) else "else_branch"
        bodies = {taken: bodies[taken]}
    inner = (each for body in bodies.values() for each in body.nodes)
    return has_trait(node, "random") or any(map(draws, inner))


def is_training(node: Node, reads: Mapping[str, Value] | None = None) -> bool:
    """Whether a Dropout or a BatchNormalization is in training mode, or without `reads` may be."""
    if node.operator not in ("Dropout", "BatchNormalization") or node.attributes.get("is_test"):
        return False
    if node.op_type == "BatchNormalization":
        return bool(node.attributes.get("training_mode") or any(node.outputs[1:]))
    if node.opset < 7:
        return True
    training = node.inputs[2] if len(node.inputs) > 2 else ""
    return bool(training) and (reads is None or bool(np.any(reads[training])))


def _given_or_like(dtype: int | None, x: HostArray) -> int:
    return helper.np_dtype_to_tensor_dtype(x.dtype) if dtype is None else dtype
