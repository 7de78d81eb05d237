"""How often a fault planted in ONNX Runtime's run gives exactly one culprit, the right one.

    python -m benchmarks.blame_accuracy [--faults N] [NAME ...]

Each fault goes into a random float32 value that is not all zeros and masks. The seed is fixed.
The exit status is 1 if a clean dump has a culprit or a fault is misjudged.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import onnxscope as ox
from benchmarks.make_models import CACHE, build
from benchmarks.ort_dumps import Fault, faulty_dump, one_element, ort_dump


def zeroed_tail(value: NDArray[Any]) -> Fault:
    """Zero the last eight elements that are not zero already."""
    gains = np.ones(value.size)
    gains[np.flatnonzero(value)[-8:]] = 0
    return gains.reshape(value.shape), 0


def rounded(value: NDArray[Any]) -> Fault:
    error = value.astype(ml_dtypes.bfloat16).astype(np.float32) - value
    return 1, np.where(np.isfinite(error), error, 0)


FAULTS: dict[str, Callable[[NDArray[Any]], Fault]] = {
    "one element off by 5%": one_element,
    "scaled by 1.002": lambda value: (1.002, 0),
    "zeroed tail": zeroed_tail,
    "rounded to bfloat16": rounded,
    "one NaN": lambda value: one_element(value, np.nan),
}


def counts(value: NDArray[Any], fault: Fault) -> bool:
    """A fault counts if it moves some element by over 0.1% of the tensor's RMS."""
    value = value.astype(np.float64)
    moved = np.abs(value * fault[0] + fault[1] - value)
    return not moved.max() <= 1e-3 * np.sqrt(np.mean(value[np.abs(value) < 1e30] ** 2))


def measure(name: str, path: Path, number: int) -> bool:
    inputs = dict(np.load(path.with_name("inputs.npz")))
    trace, dump = ox.record(path, inputs), ort_dump(path, inputs)
    clean = ox.compare(trace, dump)
    sound = max(finding.local_error for finding in clean.findings)
    floats = [
        n for n, v in dump.items() if v.dtype == np.float32 and ((v != 0) & (abs(v) < 1e30)).any()
    ]

    random, kinds = np.random.default_rng(0), itertools.cycle(FAULTS)
    planted, found = 0, []
    while planted < number:
        kind, target = next(kinds), floats[random.integers(len(floats))]
        fault = FAULTS[kind](dump[target])
        if counts(dump[target], fault):
            planted += 1
            culprits = ox.compare(trace, faulty_dump(path, inputs, {target: fault})).culprits
            if [finding.value for finding in culprits] == [target]:
                found.append(culprits[0].local_error)
            else:
                print(f"{name}: {target}, {kind}, gave {culprits[:3]}", file=sys.stderr)
    faults = f"{len(found)} of {planted} | {min(found, default=0):.1e}"
    print(f"| {name} | {len(clean.culprits)} | {sound:.1e} | {faults} |", flush=True)
    return clean.ok and len(found) == planted


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "names", nargs="*", default=["minilm", "resnet50", "distilgpt2"], metavar="NAME"
    )
    parser.add_argument("--faults", type=int, default=50, help="per model")
    arguments = parser.parse_args()
    print("| Model | Culprits when clean | Largest sound error | Faults named | Smallest fault |")
    print("|---" * 5 + "|")
    results = [measure(n, build(n, CACHE), arguments.faults) for n in arguments.names]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
