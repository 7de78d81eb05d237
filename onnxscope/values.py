"""What flows along a graph's edges, on any device."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, lru_cache, wraps
from typing import (
    Any,
    Concatenate,
    NamedTuple,
    ParamSpec,
    SupportsIndex,
    TypeAlias,
    TypeGuard,
    TypeVar,
)

import ml_dtypes
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray
from onnx import helper

from onnxscope.errors import InputError
from onnxscope.text import count, printable

# NumPy and CuPy share an interface but no type.
Array: TypeAlias = Any
ArrayModule: TypeAlias = Any
HostArray: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Value: TypeAlias = Any
"""An array, a list (a sequence), a dict (a map) or None (an omitted or empty optional)."""

FLOAT32 = np.dtype(np.float32)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
NARROW_FLOATS = frozenset(
    {np.dtype(np.float16), BFLOAT16}
    | {np.dtype(getattr(ml_dtypes, name)) for name in dir(ml_dtypes) if name.startswith("float")}
)
MASK_SIZED = 1e30
"""A constant of this magnitude stands for the extreme of its type, as in an attention mask."""

_ABBREVIATIONS = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i", "object": "str"}
_DOWNLOADS = ContextVar[dict[int, tuple[Array, HostArray]] | None]("downloads", default=None)
_DOWNLOADS_KEPT = 8  # The operands and results of a node or two, on both sides of a comparison.

_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")


class LazyTensor(NDArrayOperatorsMixin):
    """A stand-in for an array in a file. It knows its type, and all else goes through `fetch`.

    It is a proxy that passes for an array. NumPy would read a subclass's memory without asking.
    """

    base = None

    def __init__(self, dtype: DType, shape: Sequence[int], fetch: Callable[[], HostArray]) -> None:
        self.dtype, self.shape, self.fetch = dtype, tuple(shape), fetch
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> HostArray:
        return np.array(self.fetch(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        options = {name: to_host(option) for name, option in options.items()}
        return getattr(ufunc, method)(*map(to_host, operands), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.fetch(), name)

    def __getitem__(self, index: Any) -> Any:
        return self.fetch()[index]

    def __len__(self) -> int:
        return len(self.fetch())

    def __bool__(self) -> bool:
        return bool(self.fetch())

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.fetch().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.fetch())


class Splice(NamedTuple):
    """How one sequence was made of another: `added` took the place of `base[start:stop]`."""

    base: Items
    start: int
    stop: int
    added: Sequence[Value]


class Items(list[Value]):
    """A sequence in a run: a list that never changes, and can be passed on without being read.

    A Loop that grows one makes a list for each iteration. Going through each would take quadratic
    time, so whatever has seen a list's predecessor needs only its `splice`.
    """

    __slots__ = ("__weakref__", "_copy", "_is_on_host", "_origin", "_original", "dtypes")

    def __init__(self, items: Iterable[Value] = ()) -> None:
        super().__init__(items)
        self.dtypes: frozenset[DType] = frozenset(dtypes_in(self))
        """Those of its tensors, and of any that have been erased."""
        self._is_on_host = all(type(item) in (np.ndarray, dict) for item in self)
        self._copy: Items | None = None
        # Weak, or an evaluator would keep every list that the loop has left behind.
        self._origin: tuple[weakref.ref[Items], int, int, int] | None = None
        self._original: weakref.ref[Items] | None = None  # If this is a copy, which no step has.

    @staticmethod
    def spliced(base: list[Value], start: int, stop: int, added: Sequence[Value]) -> Items:
        """Return a new sequence, with `added` in the place of `base[start:stop]`."""
        base, made = base if isinstance(base, Items) else Items(base), Items(added)
        made.clear()  # It has taken note of them.
        made += base
        made[start:stop] = added
        made.dtypes |= base.dtypes
        made._is_on_host &= base._is_on_host
        made._origin = base._original or weakref.ref(base), start, stop, len(added)
        return made

    @property
    def splice(self) -> Splice | None:
        """How it was made, if that was from a sequence which still exists."""
        if self._origin is None or (base := self._origin[0]()) is None:
            return None
        _, start, stop, length = self._origin
        return Splice(base, start, stop, self[start : start + length])

    def on_host(self) -> Items:
        """Return it or a lasting copy, in which an item is the same object as in its base's."""
        if not self._is_on_host and self._copy is None:
            if (splice := self.splice) and (earlier := splice.base._copy) is not None:
                added = [*map(to_host, splice.added)]
                self._copy = Items.spliced(earlier, splice.start, splice.stop, added)
            else:
                self._copy = Items(map(to_host, self))
            self._copy._original = weakref.ref(self)
        return self if self._copy is None else self._copy

    def __reduce__(self) -> tuple[type, tuple[list[Value]]]:
        return list, (self[:],)


def relocate_items(sequence: list[Value], move: Callable[[Value], Value]) -> None:
    """Put an equal value in the place of each item. That is in place, since steps share lists."""
    sequence[:] = map(move, sequence)
    if isinstance(sequence, Items):
        sequence._is_on_host, sequence._copy = False, None


def dtypes_in(values: Iterable[Value]) -> Iterator[DType]:
    """Yield the types of the tensors among values, those in sequences included."""
    for value in values:
        if isinstance(value, list):
            yield from value.dtypes if isinstance(value, Items) else dtypes_in(value)
        elif is_tensor(value):
            yield value.dtype


def numpy_type(element_type: int) -> DType | None:
    try:
        return helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        return None


def is_tensor(value: Value) -> TypeGuard[Array]:
    return hasattr(value, "dtype")


def is_added(dtype: DType) -> bool:
    """Whether ml_dtypes supplies the type. `dtype.isbuiltin` cannot tell after unpickling."""
    return bool(dtype.type.__module__ == "ml_dtypes")


@cache
def is_float(dtype: DType) -> bool:
    """Unlike `dtype.kind`, this knows bfloat16 and the 8-bit floats."""
    return dtype.kind == "f" or (is_added(dtype) and "float" in dtype.name)


@cache
def is_numeric(dtype: DType) -> bool:
    """Whether values are real numbers or booleans."""
    return dtype.kind in "biuf" or is_added(dtype)


def only_on_host(dtype: DType) -> bool:
    """Whether CuPy lacks the type: strings, float8 and everything narrower than a byte."""
    return dtype.kind == "O" or (is_added(dtype) and dtype != BFLOAT16)


def limits_of(dtype: DType) -> Any:
    """Return the `finfo` or `iinfo` of any real type, also of those that NumPy lacks."""
    return (ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype)


def bits_of(dtype: DType) -> int:
    return int(limits_of(dtype).bits) if is_added(dtype) else 8 * dtype.itemsize


def compute_type(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is done: half precision accumulates too badly."""
    return FLOAT32 if dtype in NARROW_FLOATS else dtype


def kind_of(value: Value | DType) -> str:
    """Say what a value is, or a tensor of a dtype, whatever its width: "floats", "a map"."""
    if isinstance(value, list | dict):
        return "a sequence" if isinstance(value, list) else "a map"
    return _kind_of_dtype(getattr(value, "dtype", value))


@cache
def _kind_of_dtype(dtype: DType) -> str:
    if is_float(dtype):
        return "floats"
    return {"b": "booleans", "c": "complex numbers", "O": "strings"}.get(dtype.kind, "integers")


def holds_floats(value: Value) -> bool:
    return is_tensor(value) and is_float(value.dtype)


def freeze(array: HostArray) -> HostArray:
    """Make an array of our own read-only, since traces and steps share it. CuPy's cannot be."""
    if isinstance(array, np.ndarray):
        array.setflags(write=False)
    return array


def is_on_gpu(value: Value) -> bool:
    return hasattr(type(value), "__cuda_array_interface__")


def module_of(array: Array) -> ArrayModule:
    return sys.modules["cupy"] if is_on_gpu(array) else np


def on_its_device(
    function: Callable[Concatenate[Array, _Rest], _Result],
) -> Callable[Concatenate[Array, _Rest], _Result]:
    """Have a function compute on the GPU of its first argument, if that lies on one."""

    @wraps(function)
    def placed(array: Array, /, *rest: _Rest.args, **named: _Rest.kwargs) -> _Result:
        with array.device if is_on_gpu(array) else nullcontext():
            return function(array, *rest, **named)

    return placed


@on_its_device
def has_nan(value: Value) -> bool:
    return holds_floats(value) and bool((value != value).any())


def to_host(value: Value) -> Value:
    """Return the value with every array in host memory."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, list):
        return value.on_host() if isinstance(value, Items) else [*map(to_host, value)]
    if type(value) is LazyTensor:
        return value.fetch()
    if not is_on_gpu(value):
        return value
    if (latest := _DOWNLOADS.get()) is None:
        return _download(value)
    _, copy = latest.pop(id(value)) if id(value) in latest else (value, _download(value))
    latest[id(value)] = value, copy  # With the original, so that its id stays its own.
    if len(latest) > _DOWNLOADS_KEPT:
        del latest[next(iter(latest))]
    return copy


def _download(array: Array) -> HostArray:
    try:
        return freeze(array.get())
    except MemoryError:  # `get` packs a strided view on the GPU first.
        return view_like(array, memory_of(array))


@contextmanager
def reusing_downloads() -> Iterator[None]:
    """Have `to_host` keep its latest few copies of a GPU's arrays, none of which may change."""
    token = _DOWNLOADS.set({})
    try:
        yield
    finally:
        _DOWNLOADS.reset(token)


def at_hand(value: Value) -> Value:
    """Return a tensor that lies on a GPU as it is, and any other value in host memory."""
    return value if type(value) is np.ndarray or is_on_gpu(value) else to_host(value)


def for_user(value: Value) -> Value:
    """Return the value on the host, and a sequence as a list that the receiver may change."""
    value = to_host(value)
    return value[:] if isinstance(value, list) else value


def memory_of(array: Array) -> HostArray:
    """Copy the whole block of GPU memory that an array is a view of, as bytes."""
    cupy, block = sys.modules["cupy"], array.data.mem
    with array.device:
        return freeze(cupy.ndarray(block.size, np.uint8, cupy.cuda.MemoryPointer(block, 0)).get())


def view_like(array: Array, memory: HostArray) -> HostArray:
    """Return the elements of a GPU array, given the `memory_of` it."""
    if not array.size:
        return freeze(np.empty(array.shape, array.dtype))
    offset = array.data.ptr - array.data.mem.ptr
    return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)


def from_foreign(value: Any) -> Any:
    """Turn a PyTorch or CuPy tensor into a NumPy array, and leave anything else alone."""
    if hasattr(value, "detach"):
        # PyTorch cannot export the types that NumPy lacks, but names them as ml_dtypes does.
        narrow = getattr(ml_dtypes, str(value.dtype).removeprefix("torch."), None)
        try:
            if narrow:
                return value.float().numpy(force=True).astype(narrow)
            return value.numpy(force=True)
        except (NotImplementedError, RuntimeError, TypeError) as error:
            raise InputError(f"A PyTorch tensor cannot be read: {error}") from error
    return to_host(value)


def plain_array(given: Any, subject: str) -> HostArray:
    """Return a user's numbers or strings as an array, without copying one that is fine as it is."""
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InputError(f"{subject} is not a rectangular array.") from error
    if array.dtype.kind in "UST":
        array = array.astype(object)
    if array.dtype.kind == "V" and not is_numeric(array.dtype):
        raise InputError(f"{subject} holds raw bytes, as bfloat16 does after numpy.save.")
    if array.dtype == object and not all(isinstance(item, str) for item in array.flat):
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise InputError(f"{subject} must be an array, not {type(given).__name__}.")
        return np.array([*map(as_text, array.flat)], object).reshape(array.shape)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def as_text(raw: str | bytes) -> str:
    return raw if isinstance(raw, str) else raw.decode(errors="backslashreplace")


def type_text(dtype: DType | None, shape: Iterable[int | str | None] | None) -> str:
    """Return a short type such as "f32[batch,128]"."""
    name = "?" if dtype is None else _abbreviated(dtype)
    if shape is None:
        return name
    return printable(f"{name}[{','.join('?' if size is None else str(size) for size in shape)}]")


tensor_type_text = lru_cache(4096)(type_text)
"""For a shape that is a tuple. A repaint or a sort names thousands, most of them alike."""


@cache  # NumPy takes long to name a type.
def _abbreviated(dtype: DType) -> str:
    for long, short in _ABBREVIATIONS.items():
        if dtype.name.startswith(long):
            return short + dtype.name.removeprefix(long)
    return dtype.name


def describe(value: Value) -> str:
    """Return the short type of a value."""
    if is_tensor(value):
        return tensor_type_text(value.dtype, value.shape)
    if value is None:
        return "none"
    return f"{'map' if isinstance(value, dict) else 'sequence'} of {count(len(value), 'item')}"
