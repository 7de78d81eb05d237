"""A comparison in about twenty lines that lead with the answer."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.classify import Verdict
from onnxscope.comparison.finding import Finding, place_of, suspects_of
from onnxscope.comparison.outputs import lookalikes, unpaired_outputs
from onnxscope.difference.metrics import flat
from onnxscope.model.program import Node
from onnxscope.pytorch.log import Counterpart
from onnxscope.text import count, listing, printable
from onnxscope.values import at_hand, has_nan, is_float

_EXPLAINED, _LISTED, _WEIGHTS_LISTED, _LINES_LISTED = 3, 8, 3, 5
_WIDTH = 96
AGREE = "No culprit: the two sides agree."
_NOT_OFF: Sequence[Verdict] = ("match", "unchecked", "unobserved")


def report(blame: Blame) -> str:
    culprits = _by_node(blame.culprits())
    lines = [headline(blame)]
    if len(culprits) > _EXPLAINED:
        lines += _ranking(worst := [findings[0] for findings in culprits.values()])
        lines += wrapped(worst[0].explanation if worst[0].optimization else "", "")
        lines += _lines_at_fault(worst)
    else:
        for findings in culprits.values():
            lines += _explained(findings, titled=len(culprits) > 1)
    if not culprits:
        lines += wrapped(" ".join(parting(blame)))
    else:
        lines += wrapped(" ".join(about_the_arithmetic(blame)), "")
    lines += [f"Workaround: {code}" for code in workarounds(blame)]
    return "\n".join(map(printable, [*lines, *_about_the_devices(blame), *remarks(blame)]))


def headline(blame: Blame) -> str:
    culprits = list(_by_node(blame.culprits()).values())
    if len(culprits) == 1:
        first = next(finding for finding in blame.findings if finding.verdict == "culprit")
        return f"Culprit: {suspects_of(first)}"
    if culprits:
        return f"{len(culprits):,} culprits, worst first:"
    if blame.unfinished():
        return " ".join(["No culprit so far.", *_economies(blame)])
    if blame.unexposed.fail:
        return "No faulty node, but the runtime cannot run the model as its users do."
    if economies := [*_economies(blame)]:
        doubt = _reservation(blame) if blame.outputs_match() else "the outputs do not match"
        return " ".join(
            [f"No faulty node, but {doubt}." if doubt else "No faulty node.", *economies]
        )
    if blame.outputs_match():
        doubt = _reservation(blame)
        return f"No culprit. The outputs match, but {doubt}." if doubt else AGREE
    if blame.differing_outputs() or blame.other.has_every_output:
        return "No culprit, but the outputs differ."
    if lookalikes(blame.top):
        return "No culprit in what was compared, but the outputs seem to differ."
    return "No culprit in what was compared, but no output could be compared."


def workarounds(blame: Blame) -> list[str]:
    """Return the lines of code that keep an optimiser from its faults."""
    codes = (each.optimization.workaround for each in blame.culprits() if each.optimization)
    return [*filter(None, dict.fromkeys(codes))]


def about_the_arithmetic(blame: Blame) -> list[str]:
    """Say which side computes more coarsely than its types say, and how to accept that."""
    return [*_economies(blame), *_about_allowing(blame)]


def _economies(blame: Blame) -> Iterator[str]:
    ours, theirs = blame.criteria.oriented("The actual run", "The expected run")
    for is_ours, side in ((False, theirs if blame.other.run else "The other side"), (True, ours)):
        for is_unexposed, subject in ((False, side), (True, f"Optimised, {side.lower()}")):
            found = (
                e for e in blame.economies if (e.is_ours, e.is_unexposed) == (is_ours, is_unexposed)
            )
            if ways := [str(each.economy) for each in found]:
                yield f"{subject} {', and '.join(ways)}."


def _about_allowing(blame: Blame) -> Iterator[str]:
    if unasked := [found.economy.format for found in blame.economies if not found.is_asked_for]:
        name = max(unasked).name.lower()
        yield f"That is coarser than the model asks for. To accept it, pass allow={name!r}."


def _reservation(blame: Blame) -> str:
    """Say why outputs that match do not show that the two sides agree, or return ""."""
    top, verdicts = blame.top, Counter(finding.verdict for finding in blame.findings)
    if not top.differing.isdisjoint(top.graph.inputs):
        return "the inputs differ"
    if off := verdicts.total() - sum(verdicts[each] for each in _NOT_OFF):
        return f"{count(off, 'inner value')} {'differs' if off == 1 else 'differ'}"
    if blame.weights(top):
        return "the weights differ"
    if absent := unpaired_outputs(top):
        return f"{listing(absent, 3)} could not be compared"
    return why_agreement_is_empty(blame)


def why_agreement_is_empty(blame: Blame) -> str:
    """Say why equal outputs prove nothing here, or return ""."""
    top, other = blame.top, blame.other
    verdicts = {finding.verdict for finding in blame.findings}
    outputs = {n: (at_hand(top.held(n)), other.held(n)) for n in top.graph.outputs if n in other}
    if with_nan := [name for name, both in outputs.items() if all(has_nan(flat(v)) for v in both)]:
        return f"both sides give NaN in {listing(with_nan, 3)}"
    computed = [both for name, both in outputs.items() if name in top.graph.producers]
    if other.journal is blame.journal or (computed and all(a is b for a, b in computed)):
        return "both sides are the same run"
    if "unchecked" in verdicts and "match" not in verdicts:
        return "the same kernels computed both sides"
    return ""


def parting(blame: Blame) -> list[str]:
    """Say what stands in the way of `ok`, although no node is to blame."""
    graph, waiting = blame.journal.graph, blame.differing_outputs()
    findings, upstream = blame.findings_in(()), set(waiting)
    while waiting:
        value = waiting.pop()
        # A difference that has vanished, such as noise times zero, is not the cause.
        has_vanished = value in findings and findings[value].total_error == 0
        if (node := graph.producers.get(value)) and not has_vanished:
            waiting += (name for name in node.reads if name not in upstream)
            upstream.update(node.reads)
    causes = [f for f in findings.values() if f.value in upstream]
    for verdicts in (("random",), ("amplified", "discontinuous")):
        for cause in causes:
            if cause.verdict in verdicts and cause not in blame.divergences:
                return [*_about_allowing(blame), f"They part at {cause.node}.", cause.explanation]
    return [*_about_allowing(blame)]


def remarks(blame: Blame) -> list[str]:
    """Say what was and was not compared, and whatever else limits the answer."""
    return [*_about_the_runs(blame), *_about_the_weights(blame), *_about_the_coverage(blame)]


def _by_node(culprits: Sequence[Finding]) -> dict[Node, list[Finding]]:
    found: dict[Node, list[Finding]] = {}
    for finding in culprits:
        found.setdefault(finding.node, []).append(finding)
    return found


def _explained(findings: Sequence[Finding], *, titled: bool) -> Iterator[str]:
    worst = findings[0]
    if titled:
        yield suspects_of(worst)
    yield from wrapped(worst.explanation)
    figures = f"local error {worst.local_error:.2g}, tolerance {worst.tolerance:.2g}"
    if not (worst.optimization and worst.local_error == math.inf):
        yield f"  Value {worst.value!r}: {figures}."
    if (runs := len({finding.frames for finding in findings})) > 1:
        yield f"  It is off in {runs:,} runs. The worst is {place_of(worst.node, worst.frames)}."
    if worst.pytorch:
        yield from _in_python(worst.pytorch)
    elif worst.node.source:
        yield f"  Source: {worst.node.source}"


def _in_python(found: Counterpart) -> Iterator[str]:
    yield f"  In PyTorch{f', in {found.module}' if found.module else ''}:"
    yield from (f"    {line}" for line in found.lines[:_LINES_LISTED])
    if len(found.lines) > _LINES_LISTED:
        yield f"    and {count(len(found.lines) - _LINES_LISTED, 'more line')}"


def _lines_at_fault(culprits: Sequence[Finding]) -> Iterator[str]:
    """One line of Python is often behind the culprits of every layer."""
    by_line: dict[str, list[Counterpart]] = {}
    for found in (finding.pytorch for finding in culprits if finding.pytorch):
        by_line.setdefault(found.source, []).append(found)
    for line, (first, *others) in islice(by_line.items(), _EXPLAINED):
        yield f"{count(1 + len(others), 'culprit')} at {line}"
        yield from wrapped(f"In {first.module}: {first.cause}" if first.module else first.cause)


def wrapped(text: str, indent: str = "  ") -> list[str]:
    lines = textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
    return [indent + line for line in lines]


def _ranking(culprits: Sequence[Finding]) -> Iterator[str]:
    yield "  local error  local SQNR  node"
    for finding in culprits[:_LISTED]:
        place = place_of(finding.node, finding.frames)
        if before := len(finding.region) - 1:
            place += f", with {before:,} before it"
        noise = _decibels(finding.local_error, finding.local_sqnr)
        yield f"  {finding.local_error:11.2g}  {noise:>10}  {place}"
    if len(culprits) > _LISTED:
        yield f"  and {len(culprits) - _LISTED:,} more"


def _decibels(error: float, sqnr: float) -> str:
    """SQNR leaves out what is not finite, so an overflow would read as a perfect signal."""
    return "no SQNR" if error == math.inf else f"{sqnr + 0.0:.1f} dB"


def _about_the_devices(blame: Blame) -> Iterator[str]:
    actual, expected = runs = blame.criteria.oriented(blame.journal, blame.other.journal)
    if actual and expected and actual.options.device != expected.options.device:
        yield f"Actual ran on {actual.options.device}, and expected on {expected.options.device}."
    for side, run in zip(("Actual", "Expected"), runs, strict=True):
        for note in run.notes if run else ():
            yield from wrapped(f"{side} run: {note}", "")


def _about_the_runs(blame: Blame) -> Iterator[str]:
    for side, journal in blame.unfinished().items():
        ending = str(journal.error).splitlines()[0] if journal.error else "It is paused."
        yield f"The {side} run has not reached its end. {ending}"
    for finding in blame.divergences[:2]:
        if finding.verdict != "culprit":
            yield f"{place_of(finding.node, finding.frames)}: {finding.explanation}"
    if len(blame.divergences) > 2:
        yield f"Control flow differs in {count(len(blame.divergences) - 2, 'more place')}."
    for finding in blame.nan_births[:1]:
        side = "actual" if blame.criteria.ours_is_actual else "expected"
        birth = place_of(finding.node, finding.frames)
        yield f"Only the {side} run has NaN or infinity, from {birth} on."
    if differing := blame.differing_outputs():
        yield f"Outputs that differ: {listing(differing)}."
    if not blame.unfinished() and (absent := unpaired_outputs(blame.top)):
        yield f"Outputs that only one side holds: {listing(absent)}."
    for ours, theirs in list(lookalikes(blame.top).items())[:1]:
        yield (
            f"{theirs!r} has the shape of {ours!r} but other content. "
            f"If they are one value, pass names={{{theirs!r}: {ours!r}}}."
        )
    if differing := [name for name in blame.journal.graph.inputs if name in blame.top.differing]:
        yield f"Inputs that differ: {listing(differing)}."
        if unbounded := [name for name in differing if blame.top.lineages[name].error == math.inf]:
            yield from _about_unbounded_inputs(blame, unbounded)
    elif blame.journal.feeds_generated and not blame.other.journal:
        yield "The inputs were generated, so they may not be the other side's."
    elif (inputs := blame.journal.graph.required_inputs) and not any(
        n in blame.other for n in inputs
    ):
        yield f"No input could be compared: the other side lacks {listing(inputs, 3)}."


def _about_unbounded_inputs(blame: Blame, names: Sequence[str]) -> Iterator[str]:
    """The same input differs from itself in a type that cannot hold it."""
    for name in names[:1]:
        ours = blame.top.our(name)
        sides = flat(ours), flat(blame.other.value(name, ours))
        narrow, wide = sorted(sides, key=lambda side: side.itemsize)
        retyped = is_float(narrow.dtype) and is_float(wide.dtype) and narrow.dtype != wide.dtype
        if retyped and np.isinf(narrow).any() and np.isfinite(wide).all():
            yield f"The input {name!r} overflows {narrow.dtype}."


def _about_the_weights(blame: Blame) -> Iterator[str]:
    if weights := blame.weights(blame.top):
        worst = ", ".join(
            f"{w.name!r} ({_decibels(w.error, w.sqnr)})" for w in weights[:_WEIGHTS_LISTED]
        )
        if len(weights) > _WEIGHTS_LISTED:
            worst += f" and {len(weights) - _WEIGHTS_LISTED:,} more"
        yield f"Weights that differ: {worst}."


def _about_the_coverage(blame: Blame) -> Iterator[str]:
    top, other = blame.top, blame.other
    compared = [finding for finding in blame.findings if finding.verdict != "unobserved"]
    names = [finding.value for finding in compared if not finding.frames]
    verdicts = Counter(finding.verdict for finding in compared)
    tally = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.most_common())
    total, inner = len(top.graph.producers), len(compared) - len(names)
    yield (
        f"Compared {len(names):,} of {count(total, 'computed value')}"
        + f" ({total - len(names):,} not compared)"
        + (f", and {inner:,} inside bodies" if inner else "")
        + (f": {tally}." if tally else ".")
    )
    if verdicts["unchecked"]:
        yield "Unchecked values agree, but one kernel on one device computed both sides."
    means = Counter(finding.matched_by for finding in compared if not finding.frames)
    if guessed := [
        f"{means[by]:,} by {by}" for by in ("structure", "quantization", "content") if means[by]
    ]:
        yield f"Paired otherwise than by name: {', '.join(guessed)}."
    if blame.criteria.mask.is_idle and compared:
        yield "The mask fits the shape of no compared value, so it left nothing out."
    if blame.retyped:
        yield f"The two sides' dtypes differ in {count(len(blame.retyped), 'value')}."
    if blame.rebatched:
        yield f"Only one side has a batch dimension of 1 in {listing(blame.rebatched, 3)}."
    yield from other.remarks()
    if (unused := other.alignment.unmatched) and not other.graph:
        yield f"Not in the model, so not compared: {listing(unused, 3)}."
