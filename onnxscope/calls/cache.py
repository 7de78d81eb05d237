"""`check_cache`: hold each cached call to a run of the same tokens without a cache."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np

from onnxscope.calls.history import places_of
from onnxscope.calls.loop import (
    Misfed,
    changed_inputs,
    is_reset,
    misfed_decoder,
    misfed_state,
    misfed_verdict,
    plain_culprit,
    state_verdict,
)
from onnxscope.calls.series import Series
from onnxscope.calls.tokens import top_of
from onnxscope.calls.uncached import Pairs, Span, cut_in, error_of_call, unjudged
from onnxscope.calls.verdict import CallsComparison, Verdict
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.criteria import Call, Criteria
from onnxscope.comparison.finding import Finding, suspects_of
from onnxscope.comparison.mask import Mask
from onnxscope.comparison.report import wrapped
from onnxscope.comparison.track import Lineage
from onnxscope.difference.bounds import accuracy_level, quantizes
from onnxscope.difference.tolerance import Tolerances, precision_of
from onnxscope.errors import InputError
from onnxscope.progress import progress
from onnxscope.runtime.decoder import Decoder
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.feeds import Checked
from onnxscope.runtime.run import Run
from onnxscope.text import count
from onnxscope.trace.journal import Journal
from onnxscope.values import FLOAT32, freeze, holds_floats, to_host

_BUILD_UP = 2  # Times a type's tolerance: the relative L2 error between two sound runs.
# Rounding to int8 tips codes, which moves outputs by a tenth and more. So only a gross error shows
# there, and the nodes decide. A dynamic quantizer's scale also depends on the other tokens.
_GROSS, _OF_DYNAMIC_SCALES = 0.3, 0.15
_DRIFT = 4  # Another device's error grows with the sequence, from what it is without a cache.


def checked_cache(series: Series) -> CallsComparison:
    is_decoder = any(decoder.is_understood for decoder in series.decoders)
    return CallsComparison(_Check(series).verdict() if is_decoder else state_verdict(series))


class _Check:
    """One uncached run of each sequence screens all its calls. A suspect gets a run of its own."""

    def __init__(self, series: Series) -> None:
        self._series, self._calls, self._decoders = series, series.journals, series.decoders
        self._errors: dict[int, float] = {}
        self._show: Callable[[int, int], None] | None = None
        self._is_elsewhere = self._calls[0].options.recorded_on not in ("", "cpu")
        """Whether the calls are from a file, and the CPU stands in for their device."""
        self._places = [*places_of(self._calls, self._decoders, series.history)]
        self._histories = {n: each.history for n, each in enumerate(self._places) if each.history}

    def verdict(self) -> Verdict:
        series, errors = self._series, self._errors
        misfed = ((n, found) for n in range(len(self._calls)) if (found := self._misfed(n)))
        end, faults = next(misfed, (len(self._calls), []))
        cached = [n for n in self._histories if n < end and self._span(n).start]
        for number in cached:
            call, decoder = self._calls[number], self._decoders[number]
            if changed := changed_inputs(call, decoder, self._histories[number]):
                if faults:
                    return misfed_verdict(series, end, faults, errors)
                raise InputError(
                    f"Call {number} has another {changed[0]!r} than the first call, so there is no "
                    "telling what a run without a cache would take for it."
                )
        with progress("Checking the cache", "call") as self._show:
            if verdict := self._first_parting(cached):
                return verdict
        if faults:
            return misfed_verdict(series, end, faults, errors)
        if unknown := [number for number in range(end) if number not in self._histories]:
            raise InputError(
                f"Call {unknown[0]} has a cache of tokens that no recorded call was given, so they "
                "cannot be run without it. Record the sequence from its start, with an empty cache."
            )
        if error := self._calls[-1].error:
            raise InputError(f"Call {len(self._calls) - 1} fails, and not for its cache. {error}")
        if not errors:
            advice = "Make two or more." if end == 1 else "Pass each call's cache on to the next."
            raise InputError(f"No call reads a cache, so there is nothing to check. {advice}")
        worst = max(errors, key=errors.__getitem__)
        lines = [
            f"No culprit: the cache changes nothing in {count(len(errors), 'call')}.",
            f"Against uncached runs, the largest error is {errors[worst]:.2g}, in call {worst}.",
        ]
        if (sequences := len({self._places[number].first for number in errors})) > 1:
            lines.append(f"They belong to {sequences:,} sequences.")
        if failed := [number for number, call in enumerate(self._calls) if call.error]:
            lines.append(f"Call {failed[0]} fails, but not for its cache.")
        if self._rounds_to_int8:
            lines.append(
                "Rounding to int8 moves the outputs, so the last call's nodes were tried too."
            )
        lines += self._about_the_device()
        blames = {worst: unjudged(series.runs[worst], worst)}
        return Verdict(series, True, True, lines, errors, blames, worst)

    def _first_parting(self, cached: Sequence[int]) -> Verdict | None:
        found = next(filter(None, map(self._examined, self._suspects(cached))), None)
        if not (self._rounds_to_int8 and cached):
            return found
        # A fault that the noise hides at first is taken to last, so its start can be bisected.
        examined, end = (
            cache(self._examined),
            cached.index(found.focus) if found else len(cached) - 1,
        )
        if not (found or examined(cached[end])):
            return None
        first = bisect_left(cached, True, hi=end, key=lambda number: bool(examined(number)))
        return examined(cached[first])

    def _misfed(self, number: int) -> list[Misfed]:
        calls, decoder, (source, _, history) = (
            self._calls,
            self._decoders[number],
            self._places[number],
        )
        if history:
            return [*misfed_decoder(calls, number, source, decoder, history)]
        own = {each.name: each.present for each in decoder.own_caches}
        is_new = is_reset(calls[number], calls[0], own)
        return [] if is_new else [*misfed_state(calls, number, source, own)]

    def _span(self, number: int, length: int = 0) -> Span:
        stop = self._histories[number].ids.shape[1]
        feeds, decoder = self._calls[number].feeds, self._decoders[number]
        start = stop - feeds[decoder.ids].shape[-1]
        return Span(start, stop, length or stop, max(start - decoder.cached(feeds), 0))

    def _suspects(self, cached: Sequence[int]) -> Iterator[int]:
        """Yield the calls whose outputs are not those of their whole sequence's run."""
        ends = {self._places[n].first: n for n in cached if not self._calls[n].error}
        wholes: dict[int, Journal] = {}
        for number in cached:
            if self._calls[number].error:
                yield number
                continue
            if (end := ends[self._places[number].first]) not in wholes:
                wholes[end] = self._uncached(end, keep=[])
            whole = wholes.pop(end) if number == end else wholes[end]
            if self._parts(number, whole, self._span(end).stop):
                yield number

    def _uncached(self, number: int, keep: Sequence[str] | None = None) -> Journal:
        starter = Decoder(self._series.starter, self._calls[number].feeds)
        feeds = Checked(self._histories[number].uncached(starter))
        return Run.start(self._engine, feeds, keep=keep, timed=False).finish().journal

    def _parts(self, number: int, uncached: Journal, length: int = 0) -> bool:
        call, span, mask = (
            self._calls[number],
            self._span(number, length),
            self._histories[number].mask,
        )
        self._errors[number] = error_of_call(call, self._decoders[number], uncached, span, mask)
        return self._errors[number] > self._limit

    def _examined(self, number: int) -> Verdict | None:
        """Return the verdict on a call, unless it agrees with a run of exactly its tokens."""
        if self._show:
            self._show(number, len(self._calls))
        if error := (uncached := self._uncached(number)).error:
            if self._calls[number].error:
                return None
            raise InputError(f"The tokens up to call {number} fail without a cache. {error}")
        if not (self._parts(number, uncached) or self._rounds_to_int8):
            return None
        if self._errors[number] > self._limit and (verdict := self._cut_short(number, uncached)):
            return verdict
        run = self._series.runs[number].with_every_value()
        pairs = Pairs(
            run.journal, self._decoders[number], uncached, self._span(number), self._tolerance
        )
        blame, culprits = self._blame(run, pairs, number)
        if culprits and pairs.add_changed_cache(culprits[0].region):
            blame, culprits = self._blame(run, pairs, number)
        if self._rounds_to_int8 and not culprits and self._errors[number] <= 2 * _GROSS:
            return None
        tops = (top_of(each, self._decoders[number]) for each in (run.journal, uncached))
        if not culprits and all(top and top.is_nan for top in tops):
            raise InputError(
                f"The logits of call {number} are NaN with and without a cache, which changes "
                "nothing before. To find the node, compare the calls with those of another "
                f"precision or device, or print calls[{number}]."
            )
        return self._parted(number, blame, culprits)

    def _cut_short(self, number: int, uncached: Journal) -> Verdict | None:
        """Blame the node that cut the cache in the call before, if the whole one would do."""
        decoder, source, span = (
            self._decoders[number],
            self._places[number].source,
            self._span(number),
        )
        call, history = self._calls[number], self._histories[number]
        own = [each for each in decoder.own_caches if each.axis is not None]
        short = [each for each in own if call.feeds[each.name].shape[each.axis] < span.start]
        if source is None or not short:
            return None
        before = self._series.runs[source].with_every_value().journal
        cuts = {each: cut for each in short if (cut := cut_in(before, each, span.start))}
        if len(cuts) < len(short):
            return None
        feeds = {**call.feeds, **{each.name: to_host(whole) for each, (_, whole) in cuts.items()}}
        if decoder.mask:
            feeds[decoder.mask] = freeze(history.mask.astype(feeds[decoder.mask].dtype))
        run = self._series.runs[number]
        again = Run.start(run.engine, Checked(feeds), keep=[], timed=False).finish().journal
        if error_of_call(again, decoder, uncached, span, history.mask) > self._limit:
            return None
        first, blame = short[0], unjudged(run, number)
        held = call.feeds[first.name].shape[first.axis]
        why = (
            f"In call {source}, it cuts {first.present!r} to {held:,} of {span.start:,} tokens. "
            f"With the whole cache, call {number} agrees."
        )
        culprit = plain_culprit(blame, cuts[first][0], first.present, why, number)
        return self._parted(number, blame, [culprit])

    def _parted(self, number: int, blame: Blame, culprits: Sequence[Finding]) -> Verdict:
        lines = [*self._lines(number, culprits), *self._about_the_device()]
        return Verdict(
            self._series, False, False, lines, self._errors, {number: blame}, number, culprits
        )

    def _lines(self, number: int, culprits: Sequence[Finding]) -> Iterator[str]:
        lead, (start, stop, *_) = f"Call {number} parts from its uncached run", self._span(number)
        for culprit in culprits:
            yield f"{lead}. Culprit: {suspects_of(culprit)}"
            yield from wrapped(culprit.explanation)
        if not culprits:
            yield f"{lead}, but at no one node."
        is_dropped = self._places[number].source is None
        inputs = "." if is_dropped else ", and its inputs are right."
        tokens = f"{count(stop - start, 'new token')} after {count(start, 'earlier one')}"
        yield f"The call has {tokens}{inputs}"
        if is_dropped:
            yield "Its cache comes from calls that were not kept, so the fault can begin in those."
        if (error := self._errors[number]) < math.inf:
            yield f"The call's worst output has an error of {error:.2g}."
        if before := sum(each < number for each in self._errors):
            yield f"The cache changes nothing in the {count(before, 'call')} before."

    def _about_the_device(self) -> Iterator[str]:
        if self._is_elsewhere:
            device = self._calls[0].options.device
            yield f"The calls ran on {device} and the uncached runs on cpu, which counts too."

    def _blame(self, run: Run, pairs: Pairs, number: int) -> tuple[Blame, list[Finding]]:
        """Return a call's blame with its first culprit, behind which positions can make others."""
        usual = self._tolerance if self._is_elsewhere and not self._rounds_to_int8 else None
        tolerances = Tolerances(_OF_DYNAMIC_SCALES if self._has_dynamic_scales else usual)
        carried = {each.name: Lineage() for each in self._decoders[number].caches}
        criteria = Criteria(tolerances, Mask(None, run.journal), call=Call(number, carried))
        (blame := Blame(run, pairs.reference(), criteria)).catch_up()
        return blame, [finding for finding in blame.findings if finding.verdict == "culprit"][:1]

    @property
    def _limit(self) -> float:
        """The largest error of a sound call's output."""
        return _GROSS if self._rounds_to_int8 else self._tolerance

    @cached_property
    def _engine(self) -> Engine:
        series = self._series
        run = next((run for run in series.runs if run.journal.program is series.starter), None)
        return run.engine if run else Engine(series.starter, self._calls[0].options)

    @cached_property
    def _rounds_to_int8(self) -> bool:
        """Our kernels take no `accuracy_level` up on that."""
        nodes, device = [*self._calls[-1].graph.walk()], self._calls[-1].options.device
        is_asked = not device.startswith(("cpu", "cuda")) and max(map(accuracy_level, nodes)) > 1
        return is_asked or self._has_dynamic_scales or any(map(quantizes, nodes))

    @cached_property
    def _has_dynamic_scales(self) -> bool:
        return any("DynamicQuantize" in node.op_type for node in self._calls[-1].graph.walk())

    @cached_property
    def _tolerance(self) -> float:
        call = next((call for call in reversed(self._calls) if not call.error), self._calls[-1])
        dtypes = {value.dtype for value in call.values.values() if holds_floats(value)}
        # Other runtimes' accelerators may use TF32 or float16, and for one of the two shapes only.
        is_plain = call.options.device.startswith("cuda") or "cpu" in call.options.device.lower()
        coarsest = precision_of(*dtypes, FLOAT32 if is_plain else np.dtype(np.float16))
        if self._rounds_to_int8 or not self._is_elsewhere:
            return _BUILD_UP * coarsest
        return max(_BUILD_UP * coarsest, min(_DRIFT * self._between_devices(), _GROSS))

    def _between_devices(self) -> float:
        """Return how far the CPU is from the recorded device in a call that reads no cache."""
        whole = (n for n in self._histories if not (self._span(n).start or self._calls[n].error))
        if (number := next(whole, None)) is None:
            return precision_of(np.dtype(np.float16))
        call, uncached = self._calls[number], self._uncached(number, keep=[])
        span, mask = self._span(number), self._histories[number].mask
        error = error_of_call(call, self._decoders[number], uncached, span, mask)
        if error > _GROSS / 2:
            raise InputError(
                f"The cpu cannot stand in for {call.options.device}: they differ in call {number}, "
                "which reads no cache. Compare that call with the model, or check the cache where "
                "it was recorded."
            )
        return error
