"""Check a user's inputs against the model, or make some up."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from onnxscope.errors import InputError
from onnxscope.model.program import Graph, TensorType
from onnxscope.text import count, listing, suggestion
from onnxscope.trace.saved import read_saved
from onnxscope.values import (
    DType,
    HostArray,
    Value,
    describe,
    freeze,
    from_foreign,
    is_float,
    plain_array,
)

Inputs: TypeAlias = Mapping[str, Any] | Sequence[Any] | str | os.PathLike[str]

_OPEN_DIMENSION = 32  # Stands in for any dimension left open but the first, which gets 1.


def checked_feeds(graph: Graph, inputs: Inputs) -> dict[str, Value]:
    """Return read-only copies of the inputs, by name and in the graph's order."""
    given = _by_name(graph, inputs)
    for name in given:
        if name not in graph.inputs and name not in graph.weights:
            hint = suggestion(name, graph.inputs)
            takes = hint or f" It takes {listing(graph.required_inputs)}."
            raise InputError(f"The model has no input {name!r}.{takes}")
    if missing := [name for name in graph.required_inputs if name not in given]:
        needs = ", ".join(
            f"{n!r}: {graph.types[n]}" if n in graph.types else repr(n) for n in missing
        )
        raise InputError(f"Missing input {needs}.")

    feeds = {}
    dimensions: dict[str, tuple[int, str]] = {}
    for name in dict.fromkeys((*graph.inputs, *given)):
        if name in given:
            declared = graph.types.get(name)
            dtype = declared.dtype if declared else None
            feeds[name] = as_value(given[name], dtype, f"Input {name!r}")
            if declared:
                _check_shape(name, feeds[name], declared, dimensions)
    return feeds


def as_value(given: Any, dtype: DType | None, subject: str) -> Value:
    """Copy a user's value. A list or number takes `dtype`; an array must already have it."""
    given = from_foreign(given)
    if dtype is None and (given is None or isinstance(given, dict)):
        return given
    if dtype is None and isinstance(given, list) and all(hasattr(v, "ndim") for v in given):
        return [as_value(item, None, subject) for item in given]
    array = np.array(plain_array(given, subject))
    if dtype is None or array.dtype == dtype:
        return freeze(array)
    if not hasattr(given, "dtype") and _converts_to(array, dtype):
        return freeze(array.astype(dtype))
    raise InputError(
        f"{subject} has dtype {array.dtype}, but the model needs {dtype}. "
        f"Convert it with .astype({dtype.name!r})."
    )


def generated_feeds(graph: Graph) -> dict[str, Value]:
    """Make seeded inputs from the declared types: normal floats, and integers that are 0 or 1."""
    random = np.random.default_rng(0)
    dimensions: dict[str, int] = {}
    feeds = {}
    for name in graph.required_inputs:
        declared = graph.types.get(name)
        if declared is None or declared.dtype is None or declared.shape is None:
            raise InputError(f"Input {name!r} declares no tensor type to generate. Pass inputs.")
        shape = []
        for axis, size in enumerate(declared.shape):
            guess = _OPEN_DIMENSION if axis else 1
            if isinstance(size, str):
                size = dimensions.setdefault(size, guess)
            shape.append(guess if size is None else size)
        try:
            feeds[name] = freeze(_generate(random, name, declared.dtype, shape))
        except (MemoryError, ValueError) as error:
            raise InputError(f"Input {name!r}, {declared}, does not fit in memory.") from error
    return feeds


def _generate(random: np.random.Generator, name: str, dtype: DType, shape: list[int]) -> HostArray:
    if dtype.kind == "O":
        return np.full(shape, "text", object)
    if "mask" in name.lower():  # A random mask could hide everything.
        return np.ones(shape, dtype)
    drawn = random.standard_normal(shape) if is_float(dtype) else random.integers(0, 2, shape)
    return np.asarray(drawn).astype(dtype)


def _by_name(graph: Graph, inputs: Inputs) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    if isinstance(inputs, str | os.PathLike):
        return read_saved(inputs, inputs=graph.required_inputs, outputs=None)
    if not isinstance(inputs, list | tuple):
        raise InputError(
            "Inputs are a mapping by name, a list in the model's order or a path, not "
            f"{type(inputs).__name__}. The model takes {listing(graph.required_inputs)}."
        )
    names = graph.inputs if len(inputs) == len(graph.inputs) else graph.required_inputs
    if len(inputs) > len(names):
        raise InputError(f"Got {count(len(inputs), 'input')}; the model takes {listing(names)}.")
    return dict(zip(names, inputs, strict=False))


def _converts_to(array: HostArray, dtype: DType) -> bool:
    if array.dtype == object or dtype.kind == "O":
        return array.size == 0
    with np.errstate(all="ignore"):
        return is_float(dtype) or bool((array.astype(dtype) == array).all())


def _check_shape(
    name: str, value: Value, declared: TensorType, dimensions: dict[str, tuple[int, str]]
) -> None:
    if declared.shape is None or not isinstance(value, np.ndarray):
        return
    sizes = list(zip(declared.shape, value.shape, strict=False))
    if len(declared.shape) != value.ndim or any(isinstance(d, int) and d != n for d, n in sizes):
        raise InputError(
            f"Input {name!r} has the wrong shape: it is {describe(value)}, "
            f"but the model declares {declared}."
        )
    for dimension, size in sizes:
        if isinstance(dimension, str):
            first_size, first_name = dimensions.setdefault(dimension, (size, name))
            if size != first_size:
                raise InputError(
                    f"The dimension {dimension!r} is {first_size} in input {first_name!r} "
                    f"but {size} in input {name!r}."
                )
