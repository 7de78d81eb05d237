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
from benchmarks.ort_dumps import faulty_dump, ort_dump

_ROUNDS = 5


def row(name: str) -> str:
    path = build(name, CACHE)
    inputs = dict(np.load(path.with_name("inputs.npz")))
    trace, dumping, comparing, blaming = ox.record(path, inputs), [], [], []
    # All that follows the first large float value then differs by more than rounding.
    computed = (name for step in trace.steps if not step.frames for name in step.outputs)
    first = next(n for n in computed if trace[n].dtype == np.float32 and trace[n].size > 999)
    faulty = faulty_dump(path, inputs, {first: (1.5, 0.1)})
    for _ in range(_ROUNDS):
        start = perf_counter()
        dump = ort_dump(path, inputs)
        dumping.append((middle := perf_counter()) - start)
        ox.compare(trace, dump)
        comparing.append((late := perf_counter()) - middle)
        ox.compare(trace, faulty)
        blaming.append(perf_counter() - late)
    tracemalloc.start()
    ox.compare(trace, dump)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    ours, worst, theirs = map(statistics.median, (comparing, blaming, dumping))
    size = sum(np.asarray(value).nbytes for value in dump.values() if not isinstance(value, list))
    ratios = f"{ours / theirs:.2f}× | {worst / theirs:.2f}×"
    return f"| {name} | {ours:.2f} s | {ratios} | {peak / size:.0%} |"


if __name__ == "__main__":
    print("| Model | Our time | Time ratio | With an early fault | Memory |")
    print("|---" * 5 + "|")
    for model in sys.argv[1:] or BUILDERS:
        print(row(model), flush=True)
