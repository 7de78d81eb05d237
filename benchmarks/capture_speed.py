"""Time `capture` against the eager call, and `compare` against `record` plus that call.

    python -m benchmarks.capture_speed [--exporter E]... [--rounds N] [NAME]...

The four take turns, and each figure is a median. A first round warms them up and is not counted.
`compare` and `record` both start from the file.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch

import onnxscope as ox
from benchmarks import exports


def seconds(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> float:
    start = perf_counter()
    function(*args, **kwargs)
    return perf_counter() - start


@torch.no_grad()
def row(name: str, exporter: str, rounds: int) -> str:
    path = exports.exported(name, exporter)
    module, inputs = exports.load(name)
    arrays = {key: value.numpy() for key, value in inputs.items()}
    capture = ox.capture(module, **inputs)
    times = [
        (
            seconds(module, **inputs),
            seconds(ox.capture, module, **inputs),
            seconds(ox.record, path, arrays),
            seconds(ox.compare, path, capture),
        )
        for _ in range(rounds + 1)
    ]
    eager, capturing, recording, comparing = map(statistics.median, zip(*times[1:], strict=True))
    first = f"{eager:.3f} s | {capturing / eager:.2f}×"
    second = f"{recording:.2f} s | {comparing / (recording + eager):.2f}×"
    return f"| {name} | {exporter} | {first} | {second} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(exports.MODELS), metavar="NAME")
    parser.add_argument("--exporter", action="append", choices=exports.EXPORTERS)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(exports.MODELS)):
        parser.error(f"unknown models: {', '.join(unknown)}")
    print("| Model | Exporter | Eager call | Capture ratio | Record | Compare ratio |")
    print("|---" * 6 + "|")
    exporters = arguments.exporter or exports.EXPORTERS
    for name, exporter in itertools.product(arguments.names, exporters):
        print(row(name, exporter, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
