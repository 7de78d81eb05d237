"""Compare two sequences of calls, and blame each fault in the call where it is born."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from onnxscope.calls.series import Series
from onnxscope.calls.state import is_same, links
from onnxscope.calls.tokens import first_nan, scores_of
from onnxscope.calls.verdict import CallsComparison, Verdict
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.criteria import Call
from onnxscope.comparison.finding import Finding, place_of
from onnxscope.comparison.mask import MaskOption
from onnxscope.comparison.ranking import harms
from onnxscope.comparison.reference import Side
from onnxscope.comparison.report import AGREE, headline, remarks, report
from onnxscope.comparison.result import open_blame
from onnxscope.comparison.track import Lineage
from onnxscope.difference.tolerance import Tolerances
from onnxscope.errors import InputError
from onnxscope.model.program import Node
from onnxscope.progress import progress
from onnxscope.runtime.run import Run
from onnxscope.text import count
from onnxscope.values import HostArray


def compare_calls(
    ours: Series,
    theirs: Series | Sequence[Side],
    tolerances: Tolerances,
    names: Mapping[str, str] | None,
    mask: MaskOption,
    *,
    ours_is_actual: bool = True,
) -> CallsComparison:
    """Judge each call against the other side's, which can be saved values for each."""
    others = (
        [Run(j, sealed=True) for j in theirs.journals] if isinstance(theirs, Series) else theirs
    )
    if not (ours.runs and others):
        raise InputError("One side has no calls. Run its session first.")
    if isinstance(theirs, Series) and theirs.dropped != ours.dropped:
        raise InputError(
            f"The sides begin at different calls, {ours.dropped:,} and {theirs.dropped:,}, since "
            "last= has dropped the earlier ones."
        )
    state, blames = links(ours.journals), dict[int, Blame]()
    carried = dict.fromkeys(state, Lineage()) if ours.dropped else {}
    with progress("Comparing", "call") as show:
        for number, (run, other) in enumerate(zip(ours.runs, others, strict=False)):
            if number and isinstance(theirs, Series) and _has_other_tokens(ours, theirs, number):
                break
            carried = _carried(carried, blames.get(number - 1), run, state)
            whole, call = run.with_every_value(), Call(number, carried, {*state.values()})
            blames[number] = open_blame(
                whole, other, tolerances, names, mask, ours_is_actual=ours_is_actual, call=call
            )
            blames[number].catch_up()
            if show:
                show(number + 1, len(ours.runs))
    return CallsComparison(_Judgement(ours, theirs, blames, len(others)).verdict())


def _has_other_tokens(ours: Series, theirs: Series, number: int) -> bool:
    """Whether each side has gone on from a token of its own, so that nothing more can agree."""
    call, decoder = ours.journals[number], ours.decoders[number]
    other = theirs.journals[number].feeds.get(theirs.decoders[number].ids)
    if other is None or not decoder.cached(call.feeds):
        return False
    return not np.array_equal(call.feeds[decoder.ids], other)


def _carried(
    carried: Mapping[str, Lineage], before: Blame | None, run: Run, state: Mapping[str, str]
) -> dict[str, Lineage]:
    """Return what each input went through that is an earlier call's output."""
    if before is None:
        return dict(carried)
    found = {}
    for name, output in state.items():
        given = run.journal.feeds.get(name)
        if output in before.top.lineages and is_same(given, before.journal.values.get(output)):
            made = before.top.lineages[output]
            found[name] = Lineage(made.precision, made.faulty, made.blamed)
        elif name in carried and is_same(given, before.journal.feeds.get(name)):
            found[name] = carried[name]
    return found


class _Judgement:
    def __init__(
        self,
        ours: Series,
        theirs: Series | Sequence[Side],
        blames: Mapping[int, Blame],
        others: int,
    ) -> None:
        self._ours, self._blames = ours, blames
        self._theirs = theirs if isinstance(theirs, Series) else None
        self._oriented = blames[0].criteria.oriented
        self._lengths = self._oriented(len(ours.runs), others)
        self._wrong = [number for number, blame in blames.items() if not blame.is_ok()]
        self._faulty = [number for number in self._wrong if blames[number].culprits()]
        self._errors = {number: _error(blame) for number, blame in blames.items()}
        self._other_token = next(filter(self._has_other_top, blames), None)

    def verdict(self) -> Verdict:
        blames, flip, is_whole = (
            self._blames,
            self._other_token,
            len(self._blames) == max(self._lengths),
        )
        usual = max(blames, key=self._errors.__getitem__) if is_whole else max(blames)
        focus = next(iter((*self._faulty, *self._wrong)), usual if flip is None else flip)
        blames[focus].harms = harms(blames[focus])
        culprits: dict[Node, list[Finding]] = {}
        for finding in (each for number in self._faulty for each in blames[number].culprits()):
            first = culprits.setdefault(finding.node, [])
            first += [finding] if not first or first[0].call == finding.call else []
        is_tie = flip is not None and self._is_near_tie(flip)
        found = [finding for each in culprits.values() for finding in each]
        return Verdict(
            self._ours,
            ok=is_whole and not self._wrong and (flip is None or is_tie),
            outputs_match=is_whole and all(blame.outputs_match() for blame in blames.values()),
            lines=[*self._lines(focus, found, is_tie=is_tie)],
            errors=self._errors,
            blames=blames,
            focus=focus,
            culprits=found,
            first_other_token=flip,
            is_near_tie=is_tie,
        )

    def _lines(self, focus: int, culprits: Sequence[Finding], *, is_tie: bool) -> Iterator[str]:
        blame, compared = self._blames[focus], count(len(self._blames), "call")
        answer, *details = report(blame).splitlines()
        details = details if self._wrong else []
        remarked = len("\n".join(remarks(blame)).splitlines())
        indented = (n + 1 for n, line in enumerate(details[: -remarked or None]) if line[:1] == " ")
        explained = max(indented, default=0)
        if self._wrong:
            yield f"Call {focus} {'fails' if blame.unfinished() else 'goes wrong'}. {answer}"
            yield from details[:explained]
        elif len(self._blames) < max(self._lengths):
            yield f"No culprit in the first {compared}, but the others could not be compared."
        elif self._other_token is not None:
            yield f"No culprit in {compared}, but a top token differs."
        elif headline(blame) == AGREE:
            yield f"No culprit: the two sides agree in {compared}."
        else:
            doubt = answer.removeprefix("No culprit. ")
            yield f"No culprit in {compared}. In call {focus}: {doubt}"
        yield from self._about_the_tokens(is_tie=is_tie)
        yield from details[explained:]
        for finding in [each for each in culprits if each.call != focus][:3]:
            place = place_of(finding.node, finding.frames)
            yield f"Call {finding.call} has another culprit: {place}."
        if again := [n for n in self._faulty if n > focus and not self._is_new(n, culprits)]:
            yield f"The same nodes are at fault again in {count(len(again), 'later call')}."
        if heirs := [
            number for number in self._wrong if number > focus and number not in self._faulty
        ]:
            yield f"The difference carries on into {count(len(heirs), 'call')} with no culprit."
        worst = max(self._errors, key=self._errors.__getitem__)
        yield f"The largest error of an output is {self._errors[worst]:.2g}, in call {worst}."
        if len(self._blames) < min(self._lengths):
            yield f"From call {len(self._blames)} on, the sides ran other tokens."
            yield "  To keep them on the same ones, pass one side to decode as follow=."
        elif len({*self._lengths}) > 1:
            actual, expected = self._lengths
            yield f"The actual side has {count(actual, 'call')}, and the expected one {expected:,}."

    def _is_new(self, number: int, culprits: Sequence[Finding]) -> bool:
        return any(finding.call == number for finding in culprits)

    def _about_the_tokens(self, *, is_tie: bool) -> Iterator[str]:
        if not (self._theirs and self._ours.tops[0] and self._theirs.tops[0]):
            return
        sides = zip(("actual", "expected"), self._oriented(self._ours, self._theirs), strict=True)
        number, nans = self._other_token, {name: first_nan(side.tops) for name, side in sides}
        end = len(self._blames) - 1 if number is None else number
        if spoilt := {name: n for name, n in nans.items() if n is not None and n <= end}:
            for name, first in spoilt.items():
                yield f"The {name} logits are NaN in call {first}, so it has no top token."
            return
        if number is None:
            yield "The top token is the same in each call that was compared."
            return
        speller = self._ours if self._ours.detokenize else self._theirs
        actual, expected = (
            speller.spelled(int(scores.argmax())) for scores in self._scores(number)
        )
        margin, error = self._margin(number)
        tokens = f"{actual} where {expected} is expected"
        yield f"The top token first differs in call {number}: {tokens}."
        gap = f"differ by up to {error:.2g}" if np.isfinite(error) else "are not finite"
        verdict = "a near tie, and no fault" if is_tie else "no mere tie"
        yield f"  The expected one leads by {margin:.2g}, and the logits {gap}. That is {verdict}."

    def _has_other_top(self, number: int) -> bool:
        tops = [side.tops[number] for side in (self._ours, self._theirs) if side]
        return len({(top.token, top.is_nan) for top in tops if top}) > 1

    def _scores(self, number: int) -> tuple[HostArray, HostArray]:
        assert self._theirs
        ours, theirs = (
            scores_of(s.journals[number], s.decoders[number]) for s in (self._ours, self._theirs)
        )
        size = min(ours.size, theirs.size)  # An exporter can pad the vocabulary.
        return self._oriented(ours[:size], theirs[:size])

    @np.errstate(all="ignore")
    def _margin(self, number: int) -> tuple[float, float]:
        """Return the expected token's lead over the actual one, and the logits' largest error."""
        actual, expected = self._scores(number)
        gaps = np.where(actual == expected, 0, np.abs(actual - expected))
        return float(expected.max() - expected[actual.argmax()]), float(gaps.max())

    def _is_near_tie(self, number: int) -> bool:
        is_sound = not any(faulty <= number for faulty in self._faulty)
        return is_sound and self._blames[number].outputs_match()


def _error(blame: Blame) -> float:
    findings = (blame.findings_in(()).get(name) for name in blame.top.graph.outputs)
    errors = (np.inf if f.total_error == np.inf else f.relative_l2 for f in findings if f)
    return np.inf if blame.unfinished() else float(np.fmax.reduce([0.0, *errors]))
