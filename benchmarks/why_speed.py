"""Time `why` against running the same nodes, and `health()` against `record`.

    python -m benchmarks.why_speed [--operators] [NAME]...

A link is a random element of a node's result: finding its terms, and reading the first. Its peer
is that node alone on a warm engine. Nodes without a rule are left out. The path is that of the
largest element of the first output, in a new trace. Each time is the least of three.
"""

from __future__ import annotations

import argparse
import timeit
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

import onnxscope as ox
from benchmarks.blame_accuracy import FLOAT_MODELS
from benchmarks.make_models import CACHE, build
from onnxscope.recorded import journal_of
from onnxscope.runtime.run import Run


def least(job: Callable[[], object]) -> float:
    return min(timeit.repeat(job, number=1, repeat=3))


def link_seconds(trace: ox.Trace) -> dict[str, list[tuple[float, float]]]:
    """Return, by operator, the time of a link through each node and of the node itself."""
    engine, random = Run(journal_of(trace)).engine, np.random.default_rng(0)
    seconds = defaultdict(list)
    for step in trace.steps:
        node, (name, value) = step.node, next(iter(step.outputs.items()))
        index = tuple(int(random.integers(max(size, 1))) for size in value.shape)
        if value.size and (element := trace.why(name, index)).terms and not element.approximate:
            fresh = iter([trace.why(name, index) for _ in range(3)])
            link = least(lambda: next(fresh).terms[0])  # noqa: B023
            again = least(partial(engine.evaluate, [node], step.inputs.__getitem__, [name]))
            seconds[node.op_type].append((link, again))
    return seconds


def walk(trace: ox.Trace) -> None:
    trace.why(next(iter(trace.outputs))).path()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=FLOAT_MODELS, metavar="NAME")
    parser.add_argument("--operators", action="store_true", help="add a row for each")
    arguments = parser.parse_args()
    print("| Model | Median link | Links over nodes | Path over `record` | `health()` over that |")
    print("|---" * 5 + "|")
    for name in arguments.names:
        path = build(name, CACHE)
        record = partial(ox.record, path, dict(np.load(path.with_name("inputs.npz"))))
        recording, walks, checks = least(record), [], []
        for _ in range(3):
            trace = record()
            walks.append(timeit.timeit(partial(walk, trace), number=1))
            checks.append(timeit.timeit(trace.health, number=1))
        seconds = link_seconds(trace)
        ratios = f"{min(walks) / recording:.2f}× | {min(checks) / recording:.2f}×"
        rows = {name: [pair for pairs in seconds.values() for pair in pairs]}
        for label, pairs in (rows | (seconds if arguments.operators else {})).items():
            links, nodes = np.transpose(pairs)
            cells = f"{np.median(links) * 1e6:.0f} µs | {links.sum() / nodes.sum():.2f}×"
            print(f"| {label} | {cells} | {ratios if label == name else '|'} |", flush=True)


if __name__ == "__main__":
    main()
