"""Check a user's inputs against the model, or make some up."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from onnxscope.errors import InputError
from onnxscope.model.declared import (
    Declared,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    misfit,
)
from onnxscope.model.program import Graph, Program
from onnxscope.ops.checks import check_fits
from onnxscope.pytorch.capturing import Capture, log_of, open_capture
from onnxscope.pytorch.file import CAPTURE
from onnxscope.pytorch.inputs import feeds_from
from onnxscope.runtime.decoder import Decoder
from onnxscope.text import count, listing, suggestion
from onnxscope.trace.saved import read_saved
from onnxscope.values import (
    DType,
    HostArray,
    Items,
    Value,
    freeze,
    from_foreign,
    is_float,
    plain_array,
)
from onnxscope.writing import checked_path

Inputs: TypeAlias = Mapping[str, Any] | Sequence[Any] | str | os.PathLike[str]

_OPEN_DIMENSION = 32  # Stands in for any dimension left open but the first, which gets 1.


class Checked(dict[str, Value]):
    """Inputs that are ours already: they fit, and never change. Runs share them."""


def checked_feeds(graph: Graph, inputs: Inputs) -> dict[str, Value]:
    """Return read-only copies of the inputs, by name and in the graph's order."""
    if isinstance(inputs, Checked):
        return dict(inputs)
    optional = [n for n in graph.required_inputs if isinstance(graph.types.get(n), OptionalType)]
    given = {**dict.fromkeys(optional), **_by_name(graph, inputs)}
    given.pop("", None)  # `dict(zip(node.input, values))` has this key for an omitted input.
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
    for name in dict.fromkeys((*graph.inputs, *given)):
        if name in given:
            declared = graph.types.get(name)
            feeds[name] = as_value(given[name], declared, f"Input {name!r}")
            if wrong := misfit(feeds[name], declared, None, name):
                raise InputError(f"Input {name!r} has the wrong shape: {wrong}.")
    return feeds


def notes_on_feeds(program: Program, feeds: Mapping[str, Value]) -> list[str]:
    """Say where one dimension name has two sizes. Runtimes accept that, and some models need it."""
    sizes: dict[str, tuple[int, str]] = {}
    # A decoder's first call has no cache of its encoder's output yet, which is no mistake.
    unused = {c.name for c in Decoder(program).caches if c.is_cross and not np.size(feeds[c.name])}
    clashes = (
        misfit(value, program.graph.types.get(name), sizes, f"input {name!r}")
        for name, value in feeds.items()
        if name not in unused
    )
    first = next(filter(None, clashes), "")
    return [f"The inputs give one name two sizes: {first}."] if first else []


def as_value(given: Any, declared: Declared | None, subject: str) -> Value:
    """Copy a user's value. A list or number takes the declared dtype; an array must have it."""
    given = from_foreign(given)
    match declared:
        case TensorType(dtype, _):
            return _as_tensor(given, dtype, subject)
        case OptionalType(item):
            return None if given is None else as_value(given, item, subject)
        case SequenceType(item) if isinstance(given, list | tuple):
            return Items(as_value(v, item, f"{subject}, item {i},") for i, v in enumerate(given))
        case MapType() if isinstance(given, Mapping):
            return _as_map(given, declared, subject)
        case SequenceType() | MapType():
            python = "list" if isinstance(declared, SequenceType) else "dict"
            raise InputError(
                f"{subject} is a {declared}, so it must be a {python}, not {type(given).__name__}."
            )
    if given is None or isinstance(given, dict):
        return given and dict(given)
    if isinstance(given, list) and all(hasattr(v, "ndim") or type(v) is dict for v in given):
        return Items(as_value(item, None, subject) for item in given)
    return _as_tensor(given, None, subject)


def generated_feeds(program: Program) -> dict[str, Value]:
    """Make seeded inputs from the declared types: normal floats, and integers that are 0 or 1.

    A decoder gets a prompt, and an empty cache.
    """
    graph, random = program.graph, np.random.default_rng(0)
    dimensions: dict[str, int] = {}

    def generated(name: str, declared: Declared | None) -> Value:
        match declared:
            case OptionalType(item):
                return generated(name, item)
            case SequenceType(item):
                return [generated(name, item)]
            case TensorType(np.dtype() as dtype, tuple(sizes)):
                shape = [_size(size, axis, dimensions) for axis, size in enumerate(sizes)]
                try:
                    return freeze(_generate(random, name, dtype, shape))
                except (MemoryError, ValueError) as error:
                    raise InputError(
                        f"Input {name!r}, {declared}, does not fit in memory."
                    ) from error
        raise InputError(f"Input {name!r} declares no tensor type to generate. Pass inputs.")

    def each(names: Iterable[str]) -> dict[str, Value]:
        return {name: generated(name, graph.types.get(name)) for name in names}

    decoder = Decoder(program)
    if decoder.can_start:
        return decoder.first(each([decoder.ids])[decoder.ids], each(decoder.fixed))
    return each(graph.required_inputs)


def _size(declared: int | str | None, axis: int, dimensions: dict[str, int]) -> int:
    guess = _OPEN_DIMENSION if axis else 1
    if isinstance(declared, str):
        return dimensions.setdefault(declared, guess)
    return guess if declared is None else declared


def _generate(random: np.random.Generator, name: str, dtype: DType, shape: list[int]) -> HostArray:
    check_fits(shape, np.dtype(np.float64))  # The type in which numbers are drawn.
    if dtype.kind == "O":
        return np.full(shape, "text", object)
    if "mask" in name.lower():  # A random mask could hide everything.
        return np.ones(shape, dtype)
    drawn = random.standard_normal(shape) if is_float(dtype) else random.integers(0, 2, shape)
    return np.asarray(drawn).astype(dtype)


def _by_name(graph: Graph, inputs: Inputs) -> Mapping[str, Any]:
    if isinstance(inputs, str | os.PathLike) and CAPTURE.is_in(checked_path(inputs, "Inputs")):
        inputs = open_capture(inputs)
    if isinstance(inputs, Capture):
        try:
            return feeds_from(log_of(inputs), graph)
        except InputError as error:
            raise InputError(
                f"{error} That is for a capture that is compared with. Here, give the inputs by "
                "the model's names, with the values of Capture.inputs."
            ) from error
    if isinstance(inputs, Mapping):
        return inputs
    if isinstance(inputs, str | os.PathLike):
        return read_saved(inputs, inputs=graph.required_inputs, outputs=None, types=graph.types)
    if not isinstance(inputs, list | tuple):
        raise InputError(
            "Inputs are a mapping by name, a list in the model's order or a path, not "
            f"{type(inputs).__name__}. The model takes {listing(graph.required_inputs)}."
        )
    names = graph.inputs if len(inputs) == len(graph.inputs) else graph.required_inputs
    if len(inputs) > len(names):
        raise InputError(f"Got {count(len(inputs), 'input')}; the model takes {listing(names)}.")
    return dict(zip(names, inputs, strict=False))


def _as_tensor(given: Any, dtype: DType | None, subject: str) -> HostArray:
    array = plain_array(given, subject)
    if dtype is None:
        dtype = array.dtype
    if array.dtype != dtype and (hasattr(given, "dtype") or not _converts_to(array, dtype)):
        wanted = "str" if dtype.kind == "O" else dtype.name
        raise InputError(
            f"{subject} has dtype {array.dtype}, but the model needs {wanted}. "
            f"Convert it with .astype({wanted!r})."
        )
    try:
        check_fits(array.shape, dtype)
        return freeze(array.astype(dtype))
    except MemoryError as error:
        raise InputError(f"{subject} does not fit in memory: {error}.") from error


def _as_map(given: Mapping[Any, Any], declared: MapType, subject: str) -> dict[Any, Value]:
    text_keys = declared.key == np.dtype(object)
    entries = {}
    for key, item in given.items():
        if not isinstance(key, str if text_keys else Integral):
            raise InputError(f"{subject} is a {declared}, but has the key {key!r}.")
        # NumPy's scalars are taken as numbers, since that is what a map holds.
        item = item.item() if isinstance(item, np.generic) else item
        value = as_value(item, declared.item, f"{subject}, key {key!r},")
        if getattr(value, "ndim", None) == 0:  # A Python float stands for a float32.
            value = value[()] if value.dtype == np.float64 else value.item()
        entries[str(key) if text_keys else int(key)] = value
    return entries


def _converts_to(array: HostArray, dtype: DType) -> bool:
    if array.dtype == object or dtype.kind == "O":
        return array.size == 0
    if array.dtype.kind == "c":
        return dtype.kind == "c"
    with np.errstate(all="ignore"):
        return is_float(dtype) or dtype.kind == "c" or bool((array.astype(dtype) == array).all())
