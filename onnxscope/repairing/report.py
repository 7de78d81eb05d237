"""What a search has come to, and that in words."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxscope.model.program import Node
from onnxscope.repairing.bench import Bench, Miss, Trial
from onnxscope.repairing.worker import Worker
from onnxscope.text import bytes_text, count, listing, printable
from onnxscope.trace.extents import parts_of
from onnxscope.values import is_tensor

_WIDTH, _NODES_SHOWN = 100, 3
_NO_GAIN = 0.98  # Of the original's size.


class Point(NamedTuple):
    """One draft that was tried."""

    size: int
    error: float
    kept: int
    """The number of nodes in float32."""
    is_result: bool


class Outcome:
    """The chosen draft with its figures. It holds neither the samples nor the other drafts."""

    def __init__(self, worker: Worker, bench: Bench, trial: Trial, remarks: Sequence[str]) -> None:
        editor, self.goal, self.trial = worker.editor, bench.goal, trial
        self.program, self.original_size = worker.program, worker.original.size
        self.title = printable(f"{worker.program.name} {editor.title}")
        self.draft = editor.draft(trial.choice)
        self.kept = dict(sorted(editor.kept(trial.choice).items(), key=lambda each: each[0].id))
        self.error = trial.error(bench.everything)
        self.is_met = (
            trial.is_checked and self.error <= self.goal.error and trial.size <= self.goal.size
        )
        self.searched = [number for number in bench.samples if number in trial.ours]
        self.held_out = [number for number in trial.ours if number not in bench.samples]
        self.held_out_error = trial.error(self.held_out) if self.held_out else None
        self.names, self.runs = bench.names, bench.runs
        self.points = [
            Point(each.size, each.error(bench.everything), len(editor.kept(choice)), each is trial)
            for choice, each in bench.trials.items()
        ]
        judged = _how_outputs_are_judged(worker, bench)
        self.notes = [*remarks, *editor.notes(trial.choice), *judged, *trial.remarks]


def report(outcome: Outcome) -> str:
    lines = (line for text in _paragraphs(outcome) for line in _wrapped(text))
    return "\n".join(lines)


def headline(outcome: Outcome) -> str:
    title, error, limit = outcome.title, f"{outcome.error:.2g}", f"{outcome.goal.error:g}"
    size = outcome.trial.size
    if outcome.is_met and size > _NO_GAIN * outcome.original_size:
        return f"Repaired {title}, but it is no smaller: error {error}, within {limit}."
    if outcome.is_met:
        return f"Repaired {title}: error {error}, within {limit}."
    if size > outcome.goal.size:
        return f"Could not repair {title} within {bytes_text(outcome.goal.size)}."
    return f"Could not repair {title}: the best has an error of {error}, for a goal of {limit}."


def _paragraphs(outcome: Outcome) -> Iterator[str]:
    yield headline(outcome)
    yield from figures(outcome)
    yield from _kept(outcome)
    yield from outcome.notes


def figures(outcome: Outcome) -> Iterator[str]:
    """Say what limits the result, and give its size and its errors."""
    trial, before = outcome.trial, outcome.original_size
    if not outcome.is_met:
        yield f"  {_limit(outcome)}"
    size, searched = trial.size, outcome.searched
    yield f"Size: {bytes_text(size)}, which is {size / before:.0%} of {bytes_text(before)}."
    errors = [f"{trial.error(searched):.2g} on {count(len(searched), 'sample')}"]
    if outcome.held_out:
        errors.append(
            f"{outcome.held_out_error:.2g} on {len(outcome.held_out):,} that the search never saw"
        )
    yield f"Error: {', and '.join(errors)}."
    if any(miss.output or miss.failure for miss in trial.shipped.values()):
        ours, shipped = (
            max(m.error for m in each.values()) for each in (trial.ours, trial.shipped)
        )
        yield f"  It is {ours:.2g} on onnxscope's kernels, and {shipped:.2g} in ONNX Runtime."


def _kept(outcome: Outcome) -> Iterator[str]:
    by_reason: dict[str, list[Node]] = {}
    for node, reason in outcome.kept.items():
        by_reason.setdefault(reason, []).append(node)
    if not by_reason:
        yield "No node is kept in float32."
        return
    total = sum(node.op_type != "Constant" for node in outcome.program.graph.walk())
    yield f"Kept in float32, {len(outcome.kept):,} of {count(total, 'node')}:"
    for reason, nodes in sorted(by_reason.items(), key=lambda each: -len(each[1])):
        names = listing([node.label for node in nodes], _NODES_SHOWN)
        yield f"  {count(len(nodes), 'node')} {reason}: {names}"


def _limit(outcome: Outcome) -> str:
    """Say what keeps the best draft from the goal."""
    trial, most = outcome.trial, outcome.goal.size
    runs: list[tuple[Miss, int]] = [
        (m, n) for each in (trial.ours, trial.shipped) for n, m in each.items()
    ]
    miss, sample = max(runs)
    if trial.size > most:
        return f"Even the smallest model is over the size limit of {bytes_text(most)}."
    if miss.error <= outcome.goal.error:
        return "It has not been checked on every sample and in ONNX Runtime."
    if miss.failure:
        return f"It fails on sample {outcome.names[sample]}. {miss.failure.splitlines()[0]}"
    what = "NaN, infinity or another rank" if miss.error == math.inf else "the worst error"
    worst = f"Output {miss.output!r} has {what}, on sample {outcome.names[sample]}."
    if most < math.inf and trial.size < outcome.original_size:
        return f"{worst} No more fits within the size limit of {bytes_text(most)}."
    if not trial.is_checked:
        return worst
    if max(each.error for each in trial.ours.values()) <= outcome.goal.error:
        return f"{worst} Only ONNX Runtime is that far off: record(device='ort') can tell why."
    return f"{worst} Keeping more in float32 does not bring it within the goal."


def _how_outputs_are_judged(worker: Worker, bench: Bench) -> Iterator[str]:
    outputs = bench.baselines[0].outputs
    if exact := [name for name, x in outputs.items() if is_tensor(x) and not parts_of(x)]:
        yield f"{listing(exact)} holds no floats, so its error is the share that differs."
    if worker.random:
        yield "The model draws random numbers. On onnxscope's kernels, both get the same ones."
    if any(miss.is_reshaped for trial in bench.trials.values() for miss in trial.ours.values()):
        yield "Rounding can change an output's length. What only one side has counts as wrong."
    if any(mask is not None for mask in bench.baselines[0].masks.values()):
        yield "Elements that the mask leaves out do not count."


def _wrapped(text: str) -> list[str]:
    indent = " " * (len(text) - len(text.lstrip()) + 2)
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
