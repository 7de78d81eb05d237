"""What a model's inputs and outputs mean, if it is a decoder with a cache."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onnxscope.errors import InputError
from onnxscope.model.declared import TensorType
from onnxscope.model.program import Program
from onnxscope.values import FLOAT32, HostArray, Value, freeze

_PAST = re.compile(r"^past(_key_values)?(?![a-z])")
_LENGTH = re.compile("(?i)past|seq|len")
_CROSS = re.compile("encoder|cross")
_CONFIGURATIONS = ("genai_config.json", "config.json")


class Cache(NamedTuple):
    """An input that takes what an output gave in the call before."""

    name: str
    present: str
    axis: int | None
    """The one that counts the tokens. A state of a fixed size has none."""
    batch: int | None
    """The axis of the batch, if that is left open."""
    is_cross: bool
    """Whether it is of an encoder's output, and so comes from the first call alone."""


class Decoder:
    """The roles of a model's inputs and outputs, by the names that exporters give them.

    One without `caches` is no decoder. The names are "" where the model has no such input.
    """

    def __init__(self, program: Program, like: Mapping[str, Value] | None = None) -> None:
        """`like` has the inputs of some call, which tell the sizes that the model leaves open."""
        self.program, self._graph, self._like = program, program.graph, like or {}
        self.ids = self._input("input_ids", "decoder_input_ids")
        self.mask = self._input("decoder_attention_mask", "attention_mask")
        self.positions = self._input("position_ids", "cache_position")
        self.branch = self._input("use_cache_branch")
        """Optimum's merged decoder takes its cache only if this is true."""
        outputs = program.graph.outputs
        self.logits = next((name for name in outputs if "logits" in name), "")
        self.caches = [*self._caches()] if self.ids and self.logits else []
        self.own_caches = [cache for cache in self.caches if not cache.is_cross]
        """Those of its own tokens, which each call passes on to the next."""
        roles = {self.ids, self.mask, self.positions, self.branch, *(c.name for c in self.caches)}
        self.fixed = [name for name in self._graph.required_inputs if name not in roles]
        """The inputs that stay the same from call to call, such as an encoder's output."""

    @property
    def can_start(self) -> bool:
        """Whether it runs from an empty cache. One that only takes an encoder's caches does not."""
        own = {*self._graph.outputs}
        is_complete = all(cache.present in own for cache in self.caches)
        return is_complete and self.is_understood

    @property
    def is_understood(self) -> bool:
        """Whether its cache grows, and its mask has one number for each token."""
        is_plain = len(self._declared(self.mask).shape or ()) <= 2
        return is_plain and any(cache.axis is not None for cache in self.caches)

    def first(self, ids: HostArray, fixed: Mapping[str, Value]) -> dict[str, Value]:
        """Return the inputs that run some rows of tokens from an empty cache."""
        return self.inputs(ids, np.ones_like(ids), fixed, {})

    def inputs(
        self,
        ids: HostArray,
        mask: HostArray,
        fixed: Mapping[str, Value],
        caches: Mapping[str, Value],
        positions: HostArray | None = None,
    ) -> dict[str, Value]:
        """Return the inputs for some new tokens. The `mask` covers the cached ones too."""
        if positions is None:
            positions = np.maximum(mask.cumsum(-1) - 1, 0)[:, mask.shape[-1] - ids.shape[-1] :]
        given = {self.ids: ids, self.mask: mask, self.positions: positions}
        given[self.branch] = np.array([bool(caches)])
        feeds = {name: self._typed(name, value) for name, value in given.items() if name}
        for cache in self.caches:
            is_given = cache.name in caches
            feeds[cache.name] = caches[cache.name] if is_given else self._empty(cache, len(ids))
        feeds |= fixed
        return {name: feeds[name] for name in (*self._graph.inputs, *fixed) if name in feeds}

    def cached(self, feeds: Mapping[str, Value]) -> int:
        """Return the number of tokens in the cache that a call reads."""
        if self.branch and not np.any(feeds[self.branch]):
            return 0
        own = (cache for cache in self.own_caches if cache.axis is not None)
        return next((int(feeds[cache.name].shape[cache.axis]) for cache in own), 0)

    @cached_property
    def vocabulary(self) -> int | None:
        """The number of tokens, if the model or its configuration tells."""
        declared = (self._declared(self.logits).shape or (None,))[-1]
        sizes = self._rows_picked_by(self.ids), declared, self._setting("vocab_size")
        return next((size for size in sizes if isinstance(size, int)), None)

    @cached_property
    def longest(self) -> int | None:
        """The most tokens that it can take, if the model or its configuration tells."""
        weights = self._graph.weights
        tables = (len(weights[name]) for name in weights if name == "cos_cache")
        names = "context_length", "max_position_embeddings", "max_target_positions"
        is_relative = self._setting("relative_attention_num_buckets")  # T5 has no such limit.
        stated = self._setting(*names, *(() if is_relative else ["n_positions"]))
        return min(
            filter(None, (*tables, self._rows_picked_by(self.positions), stated)), default=None
        )

    def _input(self, *names: str) -> str:
        return next((name for name in names if name in self._graph.required_inputs), "")

    def _declared(self, name: str) -> TensorType:
        declared = self._graph.types.get(name)
        return declared if isinstance(declared, TensorType) else TensorType(None, None)

    def _typed(self, name: str, value: HostArray) -> HostArray:
        dtype, shape = (declared := self._declared(name)).dtype, declared.shape
        if shape is not None and len(shape) < value.ndim:  # As `cache_position` has no batch.
            value = value[0, ...]
        elif shape is not None and len(shape) > value.ndim:  # Positions in each of three axes.
            value = np.broadcast_to(
                value, (shape[0] if isinstance(shape[0], int) else 1, *value.shape)
            )
        return freeze(value.astype(value.dtype if dtype is None else dtype))

    def _caches(self) -> Iterator[Cache]:
        for name in filter(_PAST.match, self._graph.required_inputs):
            spellings = (_PAST.sub(each, name) for each in ("present", "present_key_values"))
            present = next((each for each in spellings if each in self._graph.outputs), "")
            if is_cross := bool(_CROSS.search(name)):
                present = present or _PAST.sub("present", name)  # Another model may give it.
            if present and (shape := self._declared(name).shape):
                free = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
                batch = next((axis for axis in free if _is_batch(axis, shape[axis])), None)
                axes = [axis for axis in free if axis != batch]
                named = (axis for axis in axes if _LENGTH.search(str(shape[axis])))
                yield Cache(name, present, next(named, next(iter(axes), None)), batch, is_cross)

    def _empty(self, cache: Cache, batch: int) -> HostArray:
        declared = self._declared(cache.name)
        sizes = []
        for axis, size in enumerate(declared.shape or ()):
            if axis == cache.axis:
                size = 0
            elif axis == cache.batch:
                size = batch
            elif not isinstance(size, int) and cache.name in self._like:
                size = self._like[cache.name].shape[axis]
            elif not isinstance(size, int):
                size = self._open_size(cache, is_last=axis == len(declared.shape or ()) - 1)
            sizes.append(size)
        return freeze(np.zeros(sizes, FLOAT32 if declared.dtype is None else declared.dtype))

    def _open_size(self, cache: Cache, *, is_last: bool) -> int:
        """Return the size of a head or the number of heads, which a cache's type leaves open."""
        heads = self._setting("num_attention_heads", "num_heads", "n_head")
        if is_last:
            width = self._setting("hidden_size", "d_model", "n_embd")
            shape = self._declared(cache.name).shape
            alike = (each for each in self.caches if self._declared(each.name).shape == shape)
            size = next(filter(None, map(self._head_size, alike)), None)
            size = size or self._setting("head_size", "head_dim", "d_kv")
            size = size or (width and heads and width // heads)
        else:
            size = self._setting("num_key_value_heads") or heads
        if not size:
            raise InputError(
                f"Cannot tell the shape of the cache {cache.name!r}, {self._declared(cache.name)}. "
                f"Put the model's {' or '.join(_CONFIGURATIONS)} beside it, or give the inputs."
            )
        return size

    def _head_size(self, cache: Cache) -> int | None:
        """A fused attention's result is as wide as its heads, and the next product tells that."""
        graph = self._graph
        for attention in graph.readers.get(cache.name, ()):
            heads = attention.attributes.get("num_heads")
            for product in graph.readers.get(attention.outputs[0], ()) if heads else ():
                weight = (
                    graph.weights.get(product.inputs[-1]) if product.op_type == "MatMul" else None
                )
                if width := product.attributes.get("K", 0 if weight is None else len(weight)):
                    return int(width // heads)
        return None

    def _rows_picked_by(self, name: str) -> int | None:
        """Return the length of a table of embeddings that an input indexes."""
        for node in self._graph.readers.get(name, ()):
            table = self._graph.weights.get(node.inputs[0]) if node.op_type == "Gather" else None
            if table is not None and table.ndim == 2 and not node.attributes.get("axis"):
                return len(table)
        return None

    def _setting(self, *names: str) -> int | None:
        found = (self._configuration.get(name) for name in names)
        return next((each for each in found if type(each) is int and each > 0), None)

    @cached_property
    def _configuration(self) -> dict[str, Any]:
        """The settings beside the model or, as hubs keep them, beside its folder "onnx"."""
        if (path := self.program.path) is None:
            return {}
        folders = [path.parent, *([path.parent.parent] if path.parent.name == "onnx" else [])]
        for file in (folder / name for folder in folders for name in _CONFIGURATIONS):
            with suppress(OSError, ValueError, AttributeError, TypeError):
                settings = json.loads(file.read_bytes())
                settings = settings.get("model", settings)
                return {
                    **settings,
                    **settings.get("text_config", {}),
                    **settings.get("decoder", {}),
                }
        return {}


def _is_batch(axis: int, size: int | str | None) -> bool:
    return "batch" in str(size).lower() or (axis == 0 and not _LENGTH.search(str(size)))
