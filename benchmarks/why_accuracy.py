"""Whether the path from any NaN leads back to the one element of a weight that holds it.

    python -m benchmarks.why_accuracy [--faults N] [NAME]...

Each fault is a NaN in a random element of a random weight. One that no node passes on, as in an
unused row of an embedding, is drawn again. The paths start at a random NaN of the last value that
has one, and of some others. The exit status is 1 if one ends elsewhere, or `health()` names
another birth.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import onnxscope as ox
from benchmarks.blame_accuracy import FLOAT_MODELS
from benchmarks.make_models import CACHE, build
from benchmarks.ort_dumps import Values

VALUES_TRIED = 20


def planted(path: Path, inputs: Values, seed: int = 0) -> Iterator[tuple[ox.Trace, list[bool]]]:
    """Yield a run for each fault, and whether each of its paths ends at the fault."""
    model, random = onnx.load(path), np.random.default_rng(seed)
    weights = [w for w in model.graph.initializer if w.data_type == onnx.TensorProto.FLOAT]
    while True:
        weight = weights[random.integers(len(weights))]
        sound = numpy_helper.to_array(weight)
        spoiled, index = sound.copy(), tuple(int(random.integers(n)) for n in sound.shape)
        spoiled[index] = np.nan
        weight.CopyFrom(numpy_helper.from_array(spoiled, weight.name))
        with warnings.catch_warnings(action="ignore"):  # A NaN can make a later node fail.
            trace = ox.record(model, inputs)
        weight.CopyFrom(numpy_helper.from_array(sound, weight.name))
        made = (each for step in trace.steps for each in step.outputs.items())
        names = [name for name, x in made if x.dtype.kind == "f" and np.isnan(x).any()]
        if not names:
            continue
        ends = []
        for name in {*random.choice(names, VALUES_TRIED).tolist(), names[-1]}:
            place = random.choice(np.flatnonzero(np.isnan(trace[name])))
            element = trace.why(name, np.unravel_index(place, trace[name].shape))
            last = element.path()[-1]
            ends.append((last.name, last.index) == (weight.name, index))
            if not ends[-1]:
                print(f"NaN in {weight.name}{[*index]}: {element}", file=sys.stderr)
        yield trace, ends


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=FLOAT_MODELS, metavar="NAME")
    parser.add_argument("--faults", type=int, default=10)
    arguments = parser.parse_args()
    print("| Model | Paths that end at the element | Runs in which it is the only birth of NaN |")
    print("|---" * 3 + "|")
    missed = 0
    for name in arguments.names:
        path, ends, alone = build(name, CACHE), [], []
        faults = planted(path, dict(np.load(path.with_name("inputs.npz"))))
        for _ in range(arguments.faults):
            trace, each = next(faults)
            ends += each
            births = [birth for birth in trace.health().births if birth.kind == "nan"]
            alone.append([birth.node for birth in births] == [None])
        print(f"| {name} | {sum(ends)} of {len(ends)} | {sum(alone)} of {len(alone)} |", flush=True)
        missed += ends.count(False) + alone.count(False)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
