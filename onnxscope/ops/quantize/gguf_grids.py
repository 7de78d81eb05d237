"""The GGUF formats in which a code picks four or eight elements out of a codebook.

`d` is a block's scale. The order of the multiplications is part of each format.
"""

from __future__ import annotations

import importlib
from functools import cache

import numpy as np

from onnxscope.ops.quantize.gguf_blocks import Blocks, scaled
from onnxscope.values import FLOAT32, Array, HostArray

_SIGNS = np.where(np.arange(256)[:, None] >> np.arange(8) & 1, -1, 1)
# Of these only seven are stored: the eighth makes the number of minus signs even.
_EVEN_SIGNS = np.column_stack([_SIGNS[:128, :7], _SIGNS[:128].prod(axis=1)])
_IQ1_SHIFTS = ((0.125,) * 8, (-0.125,) * 8)


@cache
def _codebook(name: str) -> HostArray:
    """The tables are part of the specification, and come with each onnx that has the operator."""
    tables = importlib.import_module("onnx.reference.ops._gguf_codebooks").CODEBOOKS
    width, levels, bits, text = tables[f"{name}_grid"]
    packed = Blocks(np, np.frombuffer(bytes.fromhex(text), np.uint8)[None])
    codes = packed.codes(4 * len(text) // bits, bits)
    return np.asarray(packed.look_up(levels, codes)).reshape((-1, width))


def iq1_s(blocks: Blocks) -> Array:
    d, low, words = blocks.half(), blocks.read(32), blocks.read(8, np.uint16)
    indices = blocks.split(words, (0, 3, 6, 9), 3) << 8 | low
    return _ternary(blocks, d, words >> 12 & 7, indices, (words >> 15).repeat(4, axis=1))


def iq1_m(blocks: Blocks) -> Array:
    low, nibbles, words = blocks.read(32), blocks.codes(32, 4), blocks.read(4, np.uint16)
    d_bits = sum(words[:, i : i + 1] >> 12 << 4 * i for i in range(4))
    d = blocks.xp.asarray(d_bits).view(np.float16).astype(FLOAT32)
    scales = blocks.split(words, (0, 3, 6, 9), 3)
    return _ternary(blocks, d, scales, _indices(nibbles & 7, low), nibbles >> 3)


def _ternary(blocks: Blocks, d: Array, scales: Array, indices: Array, shifts: Array) -> Array:
    values = blocks.look_up(_codebook("iq1s"), indices) + blocks.look_up(_IQ1_SHIFTS, shifts)
    return scaled(d * _odd(scales), values)


def iq2_xxs(blocks: Blocks) -> Array:
    d, words = blocks.half(), blocks.read(16, np.uint32)
    indices = blocks.split(words[:, ::2], (0, 8, 16, 24), 8)
    scales, signs = _scales_and_signs(blocks, words[:, 1::2])
    return scaled(d * scales / 8, blocks.look_up(_codebook("iq2xxs"), indices) * signs)


def iq2_xs(blocks: Blocks) -> Array:
    d, words, scales = blocks.half(), blocks.read(32, np.uint16), _odd(blocks.codes(16, 4))
    signs = blocks.look_up(_EVEN_SIGNS, words >> 9)
    return scaled(d * scales / 8, blocks.look_up(_codebook("iq2xs"), words & 511) * signs)


def iq2_s(blocks: Blocks) -> Array:
    d, low, signs = blocks.half(), blocks.read(32), blocks.look_up(_SIGNS, blocks.read(32))
    indices, scales = _indices(blocks.codes(32, 2), low), _odd(blocks.codes(16, 4))
    return scaled(d * scales / 8, blocks.look_up(_codebook("iq2s"), indices) * signs)


def iq3_xxs(blocks: Blocks) -> Array:
    d, indices = blocks.half(), blocks.read(64)
    scales, signs = _scales_and_signs(blocks, blocks.read(8, np.uint32))
    return scaled(d * scales / 4, blocks.look_up(_codebook("iq3xxs"), indices) * signs)


def iq3_s(blocks: Blocks) -> Array:
    d, low, high = blocks.half(), blocks.read(64), blocks.codes(64, 1)
    signs, scales = blocks.look_up(_SIGNS, blocks.read(32)), _odd(blocks.codes(8, 4))
    return scaled(d * scales, blocks.look_up(_codebook("iq3s"), _indices(high, low)) * signs)


def _scales_and_signs(blocks: Blocks, words: Array) -> tuple[Array, Array]:
    return _odd(words >> 28), blocks.look_up(_EVEN_SIGNS, blocks.split(words, (0, 7, 14, 21), 7))


def _indices(high: Array, low: Array) -> Array:
    return high.astype(np.uint16) << 8 | low


def _odd(codes: Array) -> Array:
    return 2 * codes.astype(FLOAT32) + 1
