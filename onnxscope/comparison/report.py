"""A comparison in a few lines that lead with the answer."""

from __future__ import annotations

import textwrap
from collections import Counter

from onnxscope.comparison.blame import Blame
from onnxscope.text import count, listing, printable

_CULPRITS_SHOWN = 3


def report(blame: Blame) -> str:
    lines = [headline(blame)]
    culprits = blame.culprits()
    for finding in culprits[:_CULPRITS_SHOWN]:
        if len(culprits) > 1:
            lines.append(f"{finding.node}")
        lines += textwrap.wrap(
            finding.explanation,
            98,
            initial_indent="  ",
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        lines.append(
            f"  Value {finding.value!r}: local error {finding.local_error:.2g}, "
            f"tolerance {finding.tolerance:.2g}."
        )
        if finding.node.source:
            lines.append(f"  Source: {finding.node.source}")
    if len(culprits) > _CULPRITS_SHOWN:
        lines.append(f"And {count(len(culprits) - _CULPRITS_SHOWN, 'more culprit')}.")
    return "\n".join(map(printable, [*lines, *remarks(blame)]))


def headline(blame: Blame) -> str:
    culprits = blame.culprits()
    if len(culprits) == 1:
        return f"Culprit: {culprits[0].node}"
    if culprits:
        return f"{len(culprits):,} culprits, worst first:"
    if blame.unfinished():
        return "No culprit so far."
    if blame.differing_outputs():
        return "No culprit, but the outputs differ."
    return "No culprit: the two sides agree."


def remarks(blame: Blame) -> list[str]:
    """Say what was and was not compared, and whatever else limits the answer."""
    graph = blame.journal.graph
    lines = []
    for side, journal in blame.unfinished().items():
        ending = str(journal.error).splitlines()[0] if journal.error else "It is paused."
        lines.append(f"The {side} run has not reached its end. {ending}")
    if differing := blame.differing_outputs():
        lines.append(f"Outputs that differ: {listing(differing)}.")
    if not blame.unfinished() and (absent := [n for n in graph.outputs if n not in blame.theirs]):
        lines.append(f"Outputs that only one side holds: {listing(absent)}.")
    for kind, names in (("Inputs", graph.required_inputs), ("Weights", graph.weights)):
        if differing := [name for name in blame.differing_givens if name in names]:
            lines.append(f"{kind} that differ: {listing(differing)}.")
    if blame.journal.setup.feeds_generated:
        lines.append("The inputs were generated, so they may not be the other side's.")

    verdicts = Counter(finding.verdict for finding in blame.findings.values())
    tally = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.most_common())
    lines.append(
        f"Compared {len(blame.findings):,} of {count(len(graph.producers), 'computed value')}"
        + (f": {tally}." if tally else ".")
    )
    retyped = [n for n in blame.findings if blame.journal.values[n].dtype != blame.theirs[n].dtype]
    if retyped:
        lines.append(f"The two sides' dtypes differ in {count(len(retyped), 'value')}.")
    if unknown := [name for name in blame.theirs if name not in graph.value_names]:
        lines.append(f"Not in the model, so not compared: {listing(unknown, 3)}.")
    return lines
