"""Workers in other processes import this."""

import os

import numpy as np

from tests.support.models import floats


def samples(count=12):
    """For `chain`. In float16, sample 7 overflows in head/double, and 3 in no node."""
    for index in range(count):
        yield {"x": floats(index, {7: 40_000, 3: 30_000}.get(index, 4))}


def skewed_root(x):
    """Off by a thousandth of the first element."""
    return np.sqrt(x) * (1 + (x[0] - 1) / 2000)


def deadly_root(x):
    if x[0] == 11:
        os._exit(1)
    return np.sqrt(x)


class FailsWhenRedone:
    """A job whose task is a path. It has a result once, which kills the worker that sends it."""

    key = "fails when redone"

    def __call__(self):
        return lambda path: path.touch(exist_ok=False) or _Deadly()


class _Deadly:
    def __reduce__(self):
        os._exit(1)
