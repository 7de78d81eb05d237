import numpy as np
import pytest

from onnxscope.ops.halves import to_half, widened

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


def bits(x):
    return x.view(f"u{x.itemsize}")


def around_every_tie():
    steps = np.append(EVERY_HALF[:0x7C00].astype(np.float32), np.float32(2**16))
    ties = (steps[:-1] + steps[1:]) / 2
    sizes = np.concatenate([steps[:-1], ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    return np.stack([sizes, -sizes])


def any_bits():
    return np.random.default_rng(0).integers(0, 2**32, 200_001, np.uint32).view(np.float32)


@pytest.mark.parametrize(
    "x",
    [around_every_tie(), around_every_tie().T, any_bits(), any_bits()[abs(any_bits()) < 2**16]],
    ids=["ties", "strided", "any bits", "in range"],
)
def test_rounding_gives_the_bits_that_numpy_does(x):
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(bits(to_half(x)), bits(x.astype(np.float16)), strict=True)


def test_widening_gives_the_bits_that_numpy_does():
    x = EVERY_HALF[::-1].reshape(4, -1).copy()
    np.testing.assert_array_equal(bits(widened(x)), bits(x.astype(np.float32)), strict=True)
