"""Whether `compare`, given a capture, passes sound exports and names the line of each bug.

    python -m benchmarks.capture_accuracy [--bug GLOB]... [--exporter E]... [NAME]...

Each real model's export is compared with its module in float32 and in bfloat16, and each small
model's with a module that it does agree with. A bug is found exactly if there is one culprit and
its line is right, and in a region if a right line is among those of any culprit.

The exit status is 1 if a sound export is not `ok`, if a bug is missed, or if under 90% of the bugs
are found exactly. The report of each case that falls short goes to stderr.
"""

from __future__ import annotations

import itertools
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

import onnxscope as ox
from benchmarks import exports
from benchmarks.export_case import Case, Inputs
from benchmarks.export_selection import select

EXACT, REGION, MISSED = "exact", "region", "missed"
ALLOWANCES = {torch.float32: None, torch.bfloat16: "bfloat16"}


class Score(NamedTuple):
    """How well a comparison answers a bug."""

    found: str
    is_right_kind: bool = False
    """For a weight, the parameter must be right too."""
    is_right_module: bool = False
    source: str = ""


def comparison(
    path: Path, module: nn.Module, inputs: Inputs, allow: str | None = None
) -> ox.Comparison:
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # For Dropout.
        capture = ox.capture(module, **inputs)
    return ox.compare(path, capture, allow=allow)


def score(case: Case, result: ox.Comparison) -> Score:
    """Score the first culprit that holds a right line."""
    answer = case.answer
    for finding in result.culprits:
        told = finding.pytorch
        if told is not None and any(map(answer.accepts, told.lines)):
            is_exact = len(result.culprits) == 1 and answer.accepts(told.source)
            is_right_parameter = answer.parameter in (None, told.parameter)
            return Score(
                EXACT if is_exact else REGION,
                told.kind in answer.kinds and is_right_parameter,
                finding.other_name == answer.path,
                told.source,
            )
    return Score(MISSED)


def is_ok(label: str, path: Path, module: nn.Module, inputs: Inputs, allow: str | None) -> bool:
    try:
        result = comparison(path, module, inputs, allow)
    except Exception:  # One case that raises must not hide the others.
        print(f"{label}: sound: {traceback.format_exc()}", file=sys.stderr)
        return False
    if not result.ok:
        print(f"{label}: sound: {result}", file=sys.stderr)
    return result.ok


def scored(label: str, case: Case) -> Score:
    try:
        result = comparison(case.path, case.module, case.inputs)
    except Exception:
        print(f"{label}: {traceback.format_exc()}", file=sys.stderr)
        return Score(MISSED)
    outcome = score(case, result)
    if outcome.found != EXACT or not outcome.is_right_kind:
        print(f"{label}: expected {case.answer}, and got: {result}", file=sys.stderr)
    return outcome


def cells(*flags: bool) -> str:
    return " | ".join("yes" if flag else "NO" for flag in flags)


def main() -> int:
    selection = select(__doc__.splitlines()[0])
    sound: list[bool] = []
    print("| Model | Module's type | Exporter | Ok |")
    print("|---" * 4 + "|")
    for name, (dtype, allow) in itertools.product(selection.models, ALLOWANCES.items()):
        module, inputs = exports.load(name, dtype)
        for exporter in selection.exporters:
            label = f"{name} | {allow or 'float32'} | {exporter}"
            sound.append(is_ok(label, exports.exported(name, exporter), module, inputs, allow))
            print(f"| {label} | {cells(sound[-1])} |", flush=True)

    print("\n| Bug | Exporter | Made by | Sound twin ok | Found | Kind | Module | Line |")
    print("|---" * 8 + "|")
    scores: list[Score] = []
    for label, case in selection.cases():
        twin = ""
        if case.control:
            sound.append(is_ok(label, case.path, *case.control, None))
            twin = cells(sound[-1])
        scores.append(outcome := scored(label, case))
        right = cells(outcome.is_right_kind, outcome.is_right_module)
        row = f"{label} | {case.origin} | {twin} | {outcome.found} | {right} | {outcome.source}"
        print(f"| {row} |", flush=True)

    exact, region, missed = (sum(s.found == how for s in scores) for how in (EXACT, REGION, MISSED))
    print(f"\nSound exports that are ok: {sum(sound)} of {len(sound)}.")
    print(f"Of {len(scores)} bugs: {exact} exact, {region} in a region, {missed} missed.")
    print(f"Right kind: {sum(s.is_right_kind for s in scores)} of {len(scores)}.")
    return int(not all(sound) or missed > 0 or exact < 0.9 * len(scores))


if __name__ == "__main__":
    sys.exit(main())
