"""Find what the loop around a model has fed it wrongly."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxscope.calls.history import History, rows_of
from onnxscope.calls.series import Series
from onnxscope.calls.state import is_same, links, outputs_of, recurrent_links
from onnxscope.calls.uncached import unjudged
from onnxscope.calls.verdict import Verdict
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.classify import Classification, Reason
from onnxscope.comparison.finding import Finding, finding_of
from onnxscope.comparison.report import wrapped
from onnxscope.difference.metrics import UNKNOWN
from onnxscope.errors import InputError
from onnxscope.model.program import Node
from onnxscope.runtime.decoder import Cache, Decoder
from onnxscope.text import count, listing
from onnxscope.trace.journal import Journal
from onnxscope.values import HostArray, Value, describe, is_tensor, to_host

_SHOWN, _LISTED = 6, 3  # Numbers, and inputs.


class Misfed(NamedTuple):
    """An input of a call, and a sentence on what is wrong with it."""

    name: str
    why: str


def misfed_state(
    calls: Sequence[Journal], number: int, source: int | None, state: Mapping[str, str]
) -> Iterator[Misfed]:
    """Yield the inputs that are not the outputs of the call `source`."""
    if source is None:
        return
    call, before = calls[number], calls[source]
    for name, output in state.items():
        if name not in call.feeds or is_same(given := call.feeds[name], before.values.get(output)):
            continue
        wanted = f"{name!r} is not the output {output!r} of call {source}."
        others = (other for other, made in outputs_of(before).items() if is_same(given, made))
        older = (n for n in reversed(range(number)) if is_same(given, calls[n].values.get(output)))
        if not np.size(given):
            yield Misfed(name, f"{wanted} It is empty.")
        elif other := next(others, None):
            yield Misfed(name, f"{wanted} It is that call's {other!r}.")
        elif (giver := next(older, None)) is not None:
            yield Misfed(name, f"{wanted} It is stale: call {giver} gave it.")
        elif np.shape(given) != np.shape(made := before.values[output]):
            yield Misfed(name, f"{wanted} It is {describe(given)}, and that was {describe(made)}.")
        else:
            yield Misfed(name, f"{wanted} It has that shape, but other contents.")


def is_reset(call: Journal, first: Journal, state: Iterable[str]) -> bool:
    """Whether all of a call's state is zero, or as in the first call."""
    given = {name: call.feeds.get(name) for name in state}
    return all(
        is_same(value, first.feeds.get(name)) or (is_tensor(value) and not to_host(value).any())
        for name, value in given.items()
    )


def misfed_decoder(
    calls: Sequence[Journal], number: int, source: int | None, decoder: Decoder, history: History
) -> Iterator[Misfed]:
    """Yield the inputs of a decoder's call that do not go with the `history` that it ends."""
    feeds = calls[number].feeds
    ids = np.atleast_2d(to_host(feeds[decoder.ids]))
    length, new = history.ids.shape[1], ids.shape[1]
    if length > new:
        if decoder.branch and not np.any(feeds[decoder.branch]):
            yield Misfed(decoder.branch, f"{decoder.branch!r} is false, so the cache is not read.")
        own = {cache.name: cache.present for cache in decoder.own_caches}
        yield from misfed_state(calls, number, source, own)
        for cache in (cache for cache in decoder.caches if cache.is_cross):
            if source is not None and not is_same(feeds[cache.name], _cross(calls[source], cache)):
                yield Misfed(
                    cache.name, f"{cache.name!r} is not the first call's {cache.present!r}."
                )
        for name in changed_inputs(calls[number], decoder, history):
            if "encoder" in name:
                yield Misfed(name, f"{name!r} has changed since the first call.")
    if decoder.mask and (mask := np.atleast_2d(to_host(feeds[decoder.mask]))).ndim == 2:
        held = decoder.cached(feeds) + new  # A mask can slide along with a window.
        whole = history.mask[:, -held:] if mask.shape[1] == held > new else history.mask
        if mask.shape != whole.shape:
            tokens = (
                f"there are {length:,} tokens: {length - new:,} before this call, and {new:,} in it"
            )
            yield Misfed(
                decoder.mask, f"{decoder.mask!r} has a length of {mask.shape[1]:,}, but {tokens}."
            )
        elif (wrong := np.argwhere((mask != 0) != (whole != 0))).size:
            at = tuple(wrong[0])
            words = f"is {mask[at]} for token {at[1]:,}, where {whole[at]} is expected"
            yield Misfed(decoder.mask, f"{decoder.mask!r} {words}.")
    if decoder.positions:
        given, wanted = to_host(feeds[decoder.positions]), history.positions[:, -new:]
        if (rows := rows_of(given, ids)) is None or (rows != wanted).any():
            yield Misfed(
                decoder.positions,
                f"{decoder.positions!r} is {_short(given)}, where {_short(wanted)} is expected.",
            )


def _cross(call: Journal, cache: Cache) -> Value:
    """Return an encoder's cache as a call took it or, if it is the first, gave it."""
    is_first = not Decoder(call.program).cached(call.feeds)
    return call.values.get(cache.present) if is_first else call.feeds.get(cache.name)


def changed_inputs(call: Journal, decoder: Decoder, history: History) -> list[str]:
    """Return the inputs of no known role that are not as in the sequence's first call."""
    names = (name for name in decoder.fixed if name in history.fixed)
    return [name for name in names if not is_same(call.feeds[name], history.fixed[name])]


def state_verdict(series: Series) -> Verdict:
    """Check the loop around a model that cannot run without its state."""
    calls = series.journals
    if not (state := links(calls)):
        raise InputError(
            "No output of one call comes back as an input of the next, so there is no state to "
            f"check. The model takes {listing(calls[0].graph.required_inputs)}."
        )
    state |= recurrent_links(calls[0].graph)
    source, resets = None, []
    for number, call in enumerate(calls):
        faults = [*misfed_state(calls, number, source, state)]
        if faults and not is_reset(call, calls[0], state):
            return misfed_verdict(series, number, faults, {})
        resets += [number] * bool(faults)
        source = source if call.error else number
    if error := calls[-1].error:
        raise InputError(f"Call {len(calls) - 1} fails, though its state is right. {error}")
    if len(resets) == len(calls) - 1:
        raise InputError("No call takes the state of the one before, so there is nothing to check.")
    pairs = [f"{name!r} from {output!r}" for name, output in sorted(state.items())]
    more = f" and {len(pairs) - _LISTED:,} more" * (len(pairs) > _LISTED)
    lines = [f"No fault in the loop: it passes on {', '.join(pairs[:_LISTED])}{more}."]
    if resets:
        lines.append(
            f"The state starts anew in {count(len(resets), 'call')}, first in {resets[0]}."
        )
    lines += _never_passed(calls, state)
    lines.append("The model's nodes were not checked, since it cannot run without its state.")
    return Verdict(series, True, True, lines, {}, {0: unjudged(series.runs[0], 0)}, 0)


def _never_passed(calls: Sequence[Journal], state: Mapping[str, str]) -> Iterator[str]:
    """Point out what looks like state that the loop has forgotten."""
    unused = {n: x for n, x in outputs_of(calls[-1]).items() if n not in state.values()}
    for name, given in calls[0].feeds.items():
        if name not in state and all(is_same(given, call.feeds.get(name)) for call in calls):
            alike = (n for n, x in unused.items() if describe(x) == describe(given))
            if output := next(alike, None):
                yield f"But {name!r} never changes. If it is state too, pass {output!r} on to it."


def misfed_verdict(
    series: Series, number: int, faults: Sequence[Misfed], errors: Mapping[int, float]
) -> Verdict:
    """Blame each wrong input, at the first node that reads it."""
    blame, call = unjudged(series.runs[number], number), series.journals[number]
    culprits = [
        plain_culprit(blame, call.graph.readers.get(name, call.graph.nodes)[0], name, why, number)
        for name, why in faults
    ]
    lines = [f"Call {number} gets a wrong {faults[0].name!r}: the loop is at fault, not the model."]
    lines += [line for fault in faults[:_LISTED] for line in wrapped(fault.why)]
    if len(faults) > _LISTED:
        lines.append(f"  and {count(len(faults) - _LISTED, 'more input')}")
    lines += str(call.error or "").splitlines()[:1]
    return Verdict(series, False, False, lines, errors, {number: blame}, number, culprits)


def plain_culprit(blame: Blame, node: Node, value: str, why: str, call: int) -> Finding:
    """Return a finding that needs no expected value."""
    infinite = UNKNOWN._replace(error=math.inf, off=1, size=1)
    wrong = Classification(Reason.OWN_ERROR, infinite, infinite, 0.0)
    finding = finding_of(node, value, blame.top, wrong, why.strip)
    return replace(finding, call=call, _find_region=[node].copy)


def _short(numbers: HostArray) -> str:
    return f"[{', '.join(map(str, numbers.flat[:_SHOWN]))}{', ...' * (numbers.size > _SHOWN)}]"
