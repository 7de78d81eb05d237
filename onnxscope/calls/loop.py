"""Find what the loop around a model has fed it wrongly."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxscope.calls.history import History, rows_of
from onnxscope.calls.record import Record
from onnxscope.calls.state import is_same, links, outputs_of
from onnxscope.calls.uncached import unjudged
from onnxscope.calls.verdict import Verdict
from onnxscope.comparison.classify import Classification, Reason
from onnxscope.comparison.finding import finding_of
from onnxscope.comparison.report import wrapped
from onnxscope.difference.metrics import UNKNOWN
from onnxscope.errors import InputError
from onnxscope.runtime.decoder import Decoder
from onnxscope.text import count, listing
from onnxscope.trace.journal import Journal
from onnxscope.values import HostArray, describe, to_host

_SHOWN, _LISTED = 6, 3  # Numbers, and inputs.


class Misfed(NamedTuple):
    """An input of a call, and a sentence on what is wrong with it."""

    name: str
    why: str


def misfed_state(
    calls: Sequence[Journal], number: int, state: Mapping[str, str]
) -> Iterator[Misfed]:
    """Yield the inputs that are not the output of the call before, nor as at the start."""
    earlier = [n for n in range(number) if not calls[n].error]
    if not earlier:
        return
    call, before = calls[number], calls[earlier[-1]]
    for name, output in state.items():
        if name not in call.feeds or is_same(given := call.feeds[name], before.values.get(output)):
            continue
        wanted = f"{name!r} is not the output {output!r} of call {earlier[-1]}."
        others = (other for other, made in outputs_of(before).items() if is_same(given, made))
        older = (n for n in reversed(earlier) if is_same(given, calls[n].values.get(output)))
        if not np.size(given):
            yield Misfed(name, f"{wanted} It is empty.")
        elif other := next(others, None):
            yield Misfed(name, f"{wanted} It is that call's {other!r}.")
        elif (source := next(older, None)) is not None:
            yield Misfed(name, f"{wanted} It is stale: call {source} gave it.")
        elif np.shape(given) != np.shape(made := before.values[output]):
            yield Misfed(name, f"{wanted} It is {describe(given)}, and that was {describe(made)}.")
        else:
            yield Misfed(name, f"{wanted} It has that shape, but other contents.")


def misfed_decoder(
    calls: Sequence[Journal], number: int, decoder: Decoder, history: History
) -> Iterator[Misfed]:
    """Yield the inputs of a decoder's call that do not go with the `history` that it ends."""
    feeds = calls[number].feeds
    ids = np.atleast_2d(to_host(feeds[decoder.ids]))
    length, new = history.ids.shape[1], ids.shape[1]
    if length > new:
        if decoder.branch and not np.any(feeds[decoder.branch]):
            yield Misfed(decoder.branch, f"{decoder.branch!r} is false, so the cache is not read.")
        own = {cache.name: cache.present for cache in decoder.caches if not cache.is_cross}
        yield from misfed_state(calls, number, own)
        before = next((call for call in reversed(calls[:number]) if not call.error), None)
        was_cached = before and Decoder(before.program).cached(before.feeds)
        for cache in decoder.caches if before else ():
            assert before
            source = (
                before.feeds.get(cache.name) if was_cached else before.values.get(cache.present)
            )
            if cache.is_cross and not is_same(feeds[cache.name], source):
                yield Misfed(
                    cache.name, f"{cache.name!r} is not the first call's {cache.present!r}."
                )
        for name in decoder.fixed:
            if name in history.fixed and not is_same(feeds[name], history.fixed[name]):
                yield Misfed(name, f"{name!r} has changed since the first call.")
    if decoder.mask and (mask := np.atleast_2d(to_host(feeds[decoder.mask]))).ndim == 2:
        if mask.shape != history.mask.shape:
            tokens = (
                f"there are {length:,} tokens: {length - new:,} before this call, and {new:,} in it"
            )
            yield Misfed(
                decoder.mask, f"{decoder.mask!r} has a length of {mask.shape[1]:,}, but {tokens}."
            )
        elif (wrong := np.argwhere((mask != 0) != (history.mask != 0))).size:
            at = tuple(wrong[0])
            words = f"is {mask[at]} for token {at[1]:,}, where {history.mask[at]} is expected"
            yield Misfed(decoder.mask, f"{decoder.mask!r} {words}.")
    if decoder.positions:
        given, wanted = to_host(feeds[decoder.positions]), history.positions[:, -new:]
        if (rows := rows_of(given, ids)) is None or (rows != wanted).any():
            yield Misfed(
                decoder.positions,
                f"{decoder.positions!r} is {_short(given)}, where {_short(wanted)} is expected.",
            )


def state_verdict(record: Record) -> Verdict:
    """Check the loop around a model that is no decoder."""
    calls = record.journals
    if not (state := links(calls)):
        raise InputError(
            "No output of one call comes back as an input of the next, so there is no state to "
            f"check. The model takes {listing(calls[0].graph.required_inputs)}."
        )
    for number, call in enumerate(calls):
        is_reset = all(is_same(call.feeds.get(name), calls[0].feeds.get(name)) for name in state)
        if not is_reset and (faults := [*misfed_state(calls, number, state)]):
            return misfed_verdict(record, number, faults, {})
        if call.error:
            raise InputError(f"Call {number} fails, though its state is right. {call.error}")
    lines = [
        f"No fault in the loop: each call takes {listing(state, 3)} from the last, or starts anew.",
        "The model's nodes were not checked, since only a decoder can run without its state.",
    ]
    return Verdict(record, True, True, lines, {}, {0: unjudged(record.runs[0], 0)}, 0)


def misfed_verdict(
    record: Record, number: int, faults: Sequence[Misfed], errors: Mapping[int, float]
) -> Verdict:
    """Blame each wrong input, at the first node that reads it."""
    blame, call = unjudged(record.runs[number], number), record.journals[number]
    infinite = UNKNOWN._replace(error=math.inf, off=1, size=1)
    wrong, culprits = Classification(Reason.OWN_ERROR, infinite, infinite, 0.0), []
    for name, why in faults:
        node = call.graph.readers.get(name, call.graph.nodes)[0]
        finding = finding_of(node, name, blame.top, wrong, why.strip)
        culprits.append(replace(finding, call=number, _find_region=[node].copy))
    lines = [f"Call {number} gets a wrong {faults[0].name!r}: the loop is at fault, not the model."]
    lines += [line for fault in faults[:_LISTED] for line in wrapped(fault.why)]
    if len(faults) > _LISTED:
        lines.append(f"  and {count(len(faults) - _LISTED, 'more input')}")
    lines += str(call.error or "").splitlines()[:1]
    return Verdict(record, False, False, lines, errors, {number: blame}, number, culprits)


def _short(numbers: HostArray) -> str:
    return f"[{', '.join(map(str, numbers.flat[:_SHOWN]))}{', ...' * (numbers.size > _SHOWN)}]"
