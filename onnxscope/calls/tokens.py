"""The token that a decoder's call chooses."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onnxscope.runtime.decoder import Decoder
from onnxscope.trace.journal import Journal
from onnxscope.values import HostArray, to_host


class Top(NamedTuple):
    token: int
    margin: float
    """The lead of its logit over the next."""
    is_nan: bool
    """Whether a logit is NaN, so that no token is the top one."""


def scores_of(call: Journal, decoder: Decoder) -> HostArray:
    """Return the logits for the next token, of the first entry of the batch."""
    logits = call.values[decoder.logits]
    logits = to_host(logits)[0] if logits.ndim > 2 else to_host(logits)
    return np.asarray(np.atleast_2d(logits)[-1], np.float32)


def top_of(call: Journal, decoder: Decoder) -> Top | None:
    """Return None if the call has failed, or the model gives no logits for ids."""
    if not decoder.ids or decoder.logits not in call.values or not call.values[decoder.logits].size:
        return None
    token = int((scores := scores_of(call, decoder)).argmax())
    margin = float(scores[token]) - float(np.delete(scores, token).max(initial=-np.inf))
    return Top(token, margin, bool(np.isnan(scores[token])))


def first_nan(tops: Iterable[Top | None]) -> int | None:
    """Return the first call whose logits have a NaN."""
    return next((number for number, top in enumerate(tops) if top and top.is_nan), None)
