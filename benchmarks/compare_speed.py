"""Time a comparison against getting the dump that it reads from ONNX Runtime, from the file.

    python -m benchmarks.compare_speed [NAME ...]

The two take turns, and each figure is a median. Memory is what NumPy allocates at its peak during
the comparison, as a share of the dump's size.
"""

from __future__ import annotations

import statistics
import sys
import tracemalloc
from time import perf_counter

import numpy as np

import onnxscope as ox
from benchmarks.make_models import BUILDERS, CACHE, build
from benchmarks.ort_dumps import ort_dump

_ROUNDS = 5


def row(name: str) -> str:
    path = build(name, CACHE)
    inputs = dict(np.load(path.with_name("inputs.npz")))
    trace, dumping, comparing = ox.record(path, inputs), [], []
    for _ in range(_ROUNDS):
        start = perf_counter()
        dump = ort_dump(path, inputs)
        dumping.append((middle := perf_counter()) - start)
        ox.compare(trace, dump)
        comparing.append(perf_counter() - middle)
    tracemalloc.start()
    ox.compare(trace, dump)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    ours, theirs = statistics.median(comparing), statistics.median(dumping)
    size = sum(np.asarray(value).nbytes for value in dump.values() if not isinstance(value, list))
    return f"| {name} | {ours:.2f} s | {ours / theirs:.2f}× | {peak / size:.0%} |"


if __name__ == "__main__":
    print("| Model | Our time | Time ratio | Memory |\n|---|---|---|---|")
    for model in sys.argv[1:] or BUILDERS:
        print(row(model), flush=True)
