"""Whether `compare`, at its default settings, blames no sound node and each faulty one.

    python -m benchmarks.blame_accuracy [--faults N] [NAME ...]

The seed is fixed. The exit status is 1 if a clean dump has a culprit, or if under 99% of the
planted faults give exactly the right culprits.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np

import onnxscope as ox
from benchmarks.faults import KINDS, Saboteur
from benchmarks.make_models import BUILDERS, CACHE, build
from benchmarks.ort_dumps import Values, ort_dump

FLOAT_MODELS = ("minilm", "resnet50", "distilgpt2", "whisper-tiny-encoder", "piper")
# A NaN leaves nothing downstream to compare, so two faults with one are not independent.
PAIRS = (("one element off by 5%", "scaled by 1.002"), ("corrupt weight", "overwritten tail"))


def sparse(dump: Values, outputs: list[str], share: float) -> Values:
    """Keep the outputs, and a seeded share of the other values."""
    random = np.random.default_rng(0)
    return {name: v for name, v in dump.items() if name in outputs or random.random() < share}


def clean_row(name: str, path: Path, inputs: Values) -> bool:
    trace, dump = ox.record(path, inputs), ort_dump(path, inputs)
    found = [ox.compare(trace, sparse(dump, [*trace.outputs], share)) for share in (1, 0.05, 0)]
    sound = np.nanmax([f.local_error for f in found[0].findings if f.verdict != "random"])
    culprits = " | ".join(str(len(comparison.culprits)) for comparison in found)
    verdict = [f.verdict for f in found[2].findings if f.value in trace.outputs][-1]
    print(f"| {name} | {culprits} | {sound:.1e} | {verdict} |", flush=True)
    return not any(comparison.culprits for comparison in found)


def faults_row(name: str, path: Path, inputs: Values, number: int) -> list[bool]:
    trace, saboteur = ox.record(path, inputs), Saboteur(path, inputs)
    errors: list[float] = []

    def is_named(*kinds: str) -> bool:
        planted = saboteur.plant(*kinds)
        culprits = ox.compare(trace, planted.dump).culprits
        errors.extend(f.local_error for f in culprits if f.value in planted.values)
        if not (is_right := sorted(f.value for f in culprits) == sorted(planted.values)):
            print(f"{name}: {kinds} at {planted.values} gave {culprits[:3]}", file=sys.stderr)
        return is_right

    singles = [*map(is_named, itertools.islice(itertools.cycle(KINDS), number))]
    pairs = [is_named(*kinds) for kinds in itertools.islice(itertools.cycle(PAIRS), number // 10)]
    tallies = f"{sum(singles)} of {len(singles)} | {sum(pairs)} of {len(pairs)}"
    print(f"| {name} | {tallies} | {min(errors):.1e} |", flush=True)
    return singles + pairs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(BUILDERS), metavar="NAME")
    parser.add_argument("--faults", type=int, default=42, help="for each float model")
    arguments = parser.parse_args()
    paths = {name: build(name, CACHE) for name in arguments.names}
    runs = [(n, path, dict(np.load(path.with_name("inputs.npz")))) for n, path in paths.items()]

    print(
        "| Model | Culprits: all values | 5% | Outputs only | Largest sound error | Last output |"
    )
    print("|---" * 6 + "|")
    is_clean = [clean_row(*run) for run in runs]
    print("\n| Model | Single faults named | Pairs named | Smallest local error of a fault |")
    print("|---" * 4 + "|")
    planted = [run for run in runs if run[0] in FLOAT_MODELS and arguments.faults]
    named = [each for run in planted for each in faults_row(*run, arguments.faults)]
    return int(not all(is_clean) or sum(named) < 0.99 * len(named))


if __name__ == "__main__":
    sys.exit(main())
