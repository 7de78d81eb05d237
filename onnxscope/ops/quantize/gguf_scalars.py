"""The GGUF formats in which each element has a code of its own.

`d` is a block's scale. The order of the multiplications is part of each format.
"""

from __future__ import annotations

import ml_dtypes
import numpy as np

from onnxscope.ops.quantize.gguf_blocks import Blocks, scaled, signed
from onnxscope.values import FLOAT32, Array

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# The 4-bit floats are doubled and their scales halved, so that the largest scale is finite.
_DOUBLED_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_HALVED_E8M0 = 2.0 ** np.arange(-128, 128)
_E4M3 = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(FLOAT32)
# The sign bit is ignored, except that only the positive NaN stands for zero.
_HALVED_UNSIGNED_E4M3 = np.array([*_E4M3, 0, *_E4M3, 480]) / 2


def q1_0(blocks: Blocks) -> Array:
    return blocks.half() * signed(2 * blocks.codes(128, 1), 1)


def q2_0(blocks: Blocks) -> Array:
    return blocks.half() * signed(blocks.codes(64, 2), 1)


def q4_0(blocks: Blocks) -> Array:
    return blocks.half() * signed(blocks.codes(32, 4, stride=16), 8)


def q4_1(blocks: Blocks) -> Array:
    d, minimum = blocks.half(), blocks.half()
    return d * blocks.codes(32, 4, stride=16) + minimum


def q5_0(blocks: Blocks) -> Array:
    return blocks.half() * signed(_five_bits(blocks), 16)


def q5_1(blocks: Blocks) -> Array:
    d, minimum = blocks.half(), blocks.half()
    return d * _five_bits(blocks) + minimum


def _five_bits(blocks: Blocks) -> Array:
    return blocks.codes(32, 1) << 4 | blocks.codes(32, 4, stride=16)


def q8_0(blocks: Blocks) -> Array:
    return blocks.half() * blocks.read(32, np.int8)


def q8_1(blocks: Blocks) -> Array:
    d, _cached_sum = blocks.half(), blocks.half()
    return d * blocks.read(32, np.int8)


def q2_k(blocks: Blocks) -> Array:
    scales, codes = blocks.read(16), blocks.codes(256, 2, stride=32)
    d, d_minimum = blocks.half(), blocks.half()
    return scaled(d * (scales & 15), codes, -(d_minimum * (scales >> 4)))


def q3_k(blocks: Blocks) -> Array:
    codes = blocks.codes(256, 1, stride=32) << 2 | blocks.codes(256, 2, stride=32)
    scales = blocks.codes(16, 4, stride=8) | blocks.codes(16, 2, stride=4) << 4
    return scaled(blocks.half() * signed(scales, 32), signed(codes, 4))


def q4_k(blocks: Blocks) -> Array:
    scales, offsets = _scales_and_offsets(blocks)
    return scaled(scales, blocks.codes(256, 4, stride=32), offsets)


def q5_k(blocks: Blocks) -> Array:
    scales, offsets = _scales_and_offsets(blocks)
    codes = blocks.codes(256, 1, stride=32) << 4 | blocks.codes(256, 4, stride=32)
    return scaled(scales, codes, offsets)


def _scales_and_offsets(blocks: Blocks) -> tuple[Array, Array]:
    """Eight of each, of six bits. The bytes of the first four hold the top bits of the others."""
    d, d_minimum = blocks.half(), blocks.half()
    scales, minima, nibbles = blocks.read(4), blocks.read(4), blocks.read(4)

    def completed(first: Array, low: Array) -> Array:
        return blocks.xp.concatenate([first & 63, first >> 6 << 4 | low], axis=1)

    return d * completed(scales, nibbles & 15), -(d_minimum * completed(minima, nibbles >> 4))


def q6_k(blocks: Blocks) -> Array:
    codes = blocks.codes(256, 4, stride=64) | blocks.codes(256, 2, stride=32) << 4
    return scaled(blocks.read(16, np.int8) * blocks.half(), signed(codes, 32))


def q8_k(blocks: Blocks) -> Array:
    return blocks.read(1, np.float32) * blocks.read(256, np.int8)


def tq1_0(blocks: Blocks) -> Array:
    """A byte is a fraction of 256, whose first ternary digits are the codes."""
    shifted = [
        run * 3**place
        for run, places in ((blocks.read(32), 5), (blocks.read(16), 5), (blocks.read(4), 4))
        for place in range(places)
    ]
    digits = blocks.xp.concatenate(shifted, axis=1).astype(np.uint16) * 3 >> 8
    return signed(digits, 1) * blocks.half()


def tq2_0(blocks: Blocks) -> Array:
    return signed(blocks.codes(256, 2, stride=32), 1) * blocks.half()


def mxfp4(blocks: Blocks) -> Array:
    d = blocks.look_up(_HALVED_E8M0, blocks.read(1))
    return d * blocks.look_up(_DOUBLED_E2M1, blocks.codes(32, 4, stride=16))


def nvfp4(blocks: Blocks) -> Array:
    scales = blocks.look_up(_HALVED_UNSIGNED_E4M3, blocks.read(4))
    return scaled(scales, blocks.look_up(_DOUBLED_E2M1, blocks.codes(64, 4, stride=8)))


def iq4_nl(blocks: Blocks) -> Array:
    return blocks.half() * blocks.look_up(_NONLINEAR, blocks.codes(32, 4, stride=16))


def iq4_xs(blocks: Blocks) -> Array:
    d, scales = blocks.half(), blocks.codes(8, 2) << 4 | blocks.codes(8, 4)
    values = blocks.look_up(_NONLINEAR, blocks.codes(256, 4, stride=16))
    return scaled(d * signed(scales, 32), values)
