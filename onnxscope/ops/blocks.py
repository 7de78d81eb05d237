"""Cut a large computation into blocks, so that its temporaries stay small."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from onnxscope.ops.registry import Ints
from onnxscope.values import ArrayModule

_GPU_FACTOR = 64  # A GPU gains less from its cache than it loses by launching many kernels.


def blocks(xp: ArrayModule, shape: Ints, limit: int) -> Iterator[tuple[slice, ...]]:
    """Cover a shape with blocks, each contiguous in row-major order.

    On the host, each has at most `limit` elements, but never less than one.
    """
    if 0 in shape:
        return
    limit = max(limit, 1) * (1 if xp is np else _GPU_FACTOR)
    cuts = []
    for axis, size in enumerate(shape):
        count = math.ceil(size / max(limit // math.prod(shape[axis + 1 :]), 1))
        cuts.append([slice(i * size // count, (i + 1) * size // count) for i in range(count)])
    yield from itertools.product(*cuts)
