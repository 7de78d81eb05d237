"""The tokens that a decoder's cache stands for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnxscope.calls.state import is_same
from onnxscope.runtime.decoder import Decoder
from onnxscope.trace.journal import Journal
from onnxscope.values import HostArray, Value, to_host


class History(NamedTuple):
    """A sequence so far. Each array has a row for each entry of the batch."""

    ids: HostArray
    mask: HostArray
    positions: HostArray
    fixed: dict[str, Value]

    def uncached(self, decoder: Decoder) -> dict[str, Value]:
        """Return the inputs that run all of it at once."""
        fixed = {name: self.fixed[name] for name in decoder.fixed}
        return decoder.inputs(self.ids, self.mask, fixed, {}, self.positions)


class Place(NamedTuple):
    """Where a call stands among the sequences of a session."""

    source: int | None
    """The call that it goes on from, if that was kept."""
    first: int
    """The first call of its sequence that was kept."""
    history: History | None
    """What it ends, if that is known."""


def places_of(
    calls: Sequence[Journal], decoders: Sequence[Decoder], dropped: History | None
) -> Iterator[Place]:
    """Yield each call's place. Sequences can take turns, as those of threads do."""
    ends: dict[int, Place] = {}  # The last sound call of each sequence.
    for number, (call, decoder) in enumerate(zip(calls, decoders, strict=True)):
        fitting = (end for end in reversed(ends) if _takes_cache(call, decoder, calls[end]))
        source = next(fitting, next(reversed(ends), None))
        before = dropped if source is None else ends[source].history
        history = history_after(before, decoder, call)
        is_new = history is not None and history.ids.shape[1] == call.feeds[decoder.ids].shape[-1]
        if source is None or is_new:
            yield (place := Place(None, number, history))
        else:
            yield (place := Place(source, ends[source].first, history))
        if not call.error:
            if source is not None and not (is_new and _is_prompt(history, before)):
                del ends[source]
            ends[number] = place


def _takes_cache(call: Journal, decoder: Decoder, earlier: Journal) -> bool:
    return bool(decoder.cached(call.feeds)) and all(
        is_same(call.feeds[cache.name], earlier.values.get(cache.present))
        for cache in decoder.own_caches
    )


def _is_prompt(new: History | None, other: History | None) -> bool:
    """One token that does not start the other sequence too is a step of it, without its cache."""
    return not (new and other) or new.ids.shape[1] > 1 or new.ids[0, 0] == other.ids[0, 0]


def history_after(before: History | None, decoder: Decoder, call: Journal) -> History | None:
    """Return the sequence with a call's tokens, or None if its cache holds unknown ones.

    The mask and the positions are those that a right loop gives, as far as that leaves no choice.
    """
    if not decoder.ids or decoder.ids not in call.feeds:
        return None
    feeds = call.feeds
    ids = np.atleast_2d(to_host(feeds[decoder.ids]))
    given = np.atleast_2d(to_host(feeds[decoder.mask])) if decoder.mask else np.ones_like(ids)
    if before is None or starts_anew(before, decoder, call):
        if decoder.cached(feeds):
            return None
        fixed = {name: to_host(feeds[name]) for name in decoder.fixed}
        before = History(ids[:, :0], ids[:, :0], ids[:, :0], fixed)
    if len(ids) != len(before.ids):
        return None
    old, new = before.ids.shape[1], ids.shape[1]
    # New tokens can be padding, as in a prompt, or after a row of the batch has ended.
    fits = given.shape in {(len(ids), size + new) for size in (old, decoder.cached(feeds))}
    is_padded = fits and (len(ids) > 1 or new > 1)
    mask = np.hstack([before.mask, given[:, -new:] if is_padded else np.ones_like(ids)]).astype(int)
    counted = np.broadcast_to(np.arange(old, old + new), ids.shape)
    positions = np.maximum(mask.cumsum(1) - 1, 0)[:, old:]
    if decoder.positions and (own := rows_of(feeds[decoder.positions], ids)) is not None:
        choices = (
            (counted, positions)
            if not old
            else (positions, before.positions[:, -1:] + counted - old + 1)
        )
        is_real = mask[:, old:] > 0
        is_right = any((own == each)[is_real].all() for each in choices)
        positions = own if is_right else positions
    return History(
        np.hstack([before.ids, ids]), mask, np.hstack([before.positions, positions]), before.fixed
    )


def starts_anew(before: History, decoder: Decoder, call: Journal) -> bool:
    """Whether a call begins another sequence, and is no step of this one without its cache."""
    feeds = call.feeds
    if decoder.cached(feeds):
        return False
    new = feeds[decoder.ids].shape[-1]
    has_longer_mask = bool(decoder.mask) and feeds[decoder.mask].shape[-1] > new
    goes_on = (
        bool(decoder.positions) and to_host(feeds[decoder.positions]).min() >= before.ids.shape[1]
    )
    return not (has_longer_mask or goes_on)


def rows_of(positions: Value, ids: HostArray) -> HostArray | None:
    """Return positions in the shape of the ids, or None if they do not have one for each."""
    given = to_host(positions)
    given = given[0] if given.ndim > 2 else np.atleast_2d(given)
    fits = given.shape[1] == ids.shape[1] and len(given) in (1, len(ids))
    return np.broadcast_to(given, ids.shape) if fits else None
