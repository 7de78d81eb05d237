"""Whether `compare`, at its default settings, blames no sound node and each faulty one.

    python -m benchmarks.blame_accuracy [--arithmetic A]... [--torch DEVICE] [--faults N] [NAME]...

Each model is compared with a dump of its plain run in ONNX Runtime. The float models are also
compared with a run in each arithmetic, sound and with faults. A value that overflows float16 there
is not sound, yet nothing was planted: it is listed, and blaming it is neither right nor wrong.
The arithmetics are emulated, unless `--torch cuda` has PyTorch compute in them on a GPU.

The exit status is 1 if a sound run has a culprit, or if under 99% of the planted faults give
exactly the right culprits. Each miss goes to stderr.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import onnxscope as ox
from benchmarks.arithmetics import ARITHMETICS, Arithmetic
from benchmarks.faults import Saboteur
from benchmarks.make_models import ALL_BUILDERS, CACHE, build
from benchmarks.ort_dumps import Values, ort_dump

FLOAT_MODELS = ("minilm", "resnet50", "distilgpt2", "whisper-tiny-encoder", "piper")
# A NaN leaves nothing downstream to compare, so two faults with one are not independent.
PAIRS = (("one element off by 5%", "scaled"), ("corrupt weight", "overwritten tail"))
AS_WRITTEN = "as-written"
"""The arithmetic of the model's own types, in one session of ONNX Runtime."""


def sparse(dump: Values, outputs: list[str], share: float) -> Values:
    """Keep the outputs, and a seeded share of the other values."""
    random = np.random.default_rng(0)
    return {name: v for name, v in dump.items() if name in outputs or random.random() < share}


def sound_cells(
    label: str, trace: ox.Trace, dump: Values, is_excused: Callable[[str], bool] = lambda _: False
) -> tuple[str, bool]:
    """Return the cells that describe a sound run, and whether it has no culprit."""
    counts, headlines = [], []
    for share in (1, 0.05, 0):
        comparison = ox.compare(trace, sparse(dump, [*trace.outputs], share))
        if culprits := [f for f in comparison.culprits if not is_excused(f.value)]:
            print(f"{label}: sound, with {share:.0%} of values: {culprits[:3]}", file=sys.stderr)
        counts.append(len(culprits))
        headlines.append(str(comparison).splitlines()[0])
    return f"{' | '.join(map(str, counts))} | {headlines[0]}", not any(counts)


def as_written_row(name: str, path: Path, inputs: Values) -> bool:
    label = f"{name} | {AS_WRITTEN}"
    cells, is_clean = sound_cells(label, ox.record(path, inputs), ort_dump(path, inputs))
    print(f"| {label} | {cells} | | | |", flush=True)
    return is_clean


def arithmetic_row(
    label: str, path: Path, inputs: Values, rounding: Arithmetic, number: int, seed: int
) -> tuple[bool, list[bool]]:
    """Return whether the sound run has no culprit, and whether each fault was named."""
    trace = ox.record(path, inputs, precision=rounding.results if rounding.is_declared else None)
    saboteur = Saboteur(path, inputs, seed, rounding)
    device = saboteur.device

    def is_named(*kinds: str) -> bool:
        values, dump = saboteur.plant(*kinds)
        culprits = [
            finding
            for finding in ox.compare(trace, dump).culprits
            if finding.value in values or not device.overflows(finding.value, dump)
        ]
        if not (is_right := sorted(f.value for f in culprits) == sorted(values)):
            nodes = [device.producers[value] for value in values]
            faults = (f"{k} at {n.name} ({n.op_type})" for k, n in zip(kinds, nodes, strict=True))
            found = f"{len(culprits)} culprits: {culprits[:3]}"
            print(f"{label}: {' and '.join(faults)} gave {found}", file=sys.stderr)
        return is_right

    overflows = [value for value in device.sound if device.overflows(value, device.sound)]
    cells, is_clean = sound_cells(label, trace, device.sound, overflows.__contains__)
    singles = [*map(is_named, itertools.islice(itertools.cycle(saboteur.kinds), number))]
    pairs = [is_named(*kinds) for kinds in itertools.islice(itertools.cycle(PAIRS), number // 7)]
    tallies = f"{sum(singles)} of {len(singles)} | {sum(pairs)} of {len(pairs)}"
    print(f"| {label} | {cells} | {tallies} | {', '.join(overflows)} |", flush=True)
    return is_clean, singles + pairs


def main() -> int:
    arithmetics = [AS_WRITTEN, *ARITHMETICS]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(ALL_BUILDERS), metavar="NAME")
    parser.add_argument("--arithmetic", action="append", choices=arithmetics, help="default: all")
    parser.add_argument("--torch", metavar="DEVICE", help="where PyTorch computes the other side")
    parser.add_argument("--faults", type=int, default=14, help="for each row, and a pair for 7")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(ALL_BUILDERS)):
        parser.error(f"unknown models: {', '.join(unknown)}")
    paths = {name: build(name, CACHE) for name in arguments.names}

    print(
        "| Model | Arithmetic | Culprits: all values | 5% | Outputs only | Report "
        "| Single faults named | Pairs named | Overflows |"
    )
    print("|---" * 9 + "|")
    clean: list[bool] = []
    named: list[bool] = []
    for (name, path), arithmetic in itertools.product(
        paths.items(), arguments.arithmetic or arithmetics
    ):
        inputs = dict(np.load(path.with_name("inputs.npz")))
        if arithmetic == AS_WRITTEN:
            clean.append(as_written_row(name, path, inputs))
        elif name in FLOAT_MODELS and (arguments.torch or not ARITHMETICS[arithmetic].sums_in_half):
            label = f"{name} | {arithmetic}"
            rounding = ARITHMETICS[arithmetic]._replace(torch_device=arguments.torch)
            # Each arithmetic gets other nodes, whichever of them are chosen.
            seed = arguments.seed * len(arithmetics) + arithmetics.index(arithmetic)
            is_clean, each = arithmetic_row(label, path, inputs, rounding, arguments.faults, seed)
            clean.append(is_clean)
            named += each
    print(f"\nSound runs without a culprit: {sum(clean)} of {len(clean)}.")
    print(f"Faults named exactly: {sum(named)} of {len(named)}.")
    return int(not all(clean) or sum(named) < 0.99 * len(named))


if __name__ == "__main__":
    sys.exit(main())
