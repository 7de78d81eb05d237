"""Apply the rules for folds to an alignment: first to its values, then to its weights."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np

from onnxscope.comparison.alignment.folds.between_models import TwoModels
from onnxscope.comparison.alignment.folds.evidence import (
    differ,
    spoils,
)
from onnxscope.comparison.alignment.folds.in_dumps import unfold_dump, unpair_activations
from onnxscope.comparison.alignment.folds.replay import Evaluate, Replay
from onnxscope.comparison.alignment.pairs import Alignment, WeightPair
from onnxscope.comparison.alignment.samples import (
    QUANTIZATION_ERROR,
    agree,
)
from onnxscope.comparison.alignment.side import DEQUANTIZE, Side
from onnxscope.values import Value


@np.errstate(all="ignore")
def without_folds(
    alignment: Alignment,
    ours: Side,
    values: Mapping[str, Value],
    theirs: Side | None,
    evaluate: Evaluate,
) -> Alignment:
    """Return the alignment without the pairs that are within a fold. A dump has no `theirs`."""
    if ours.reuses_names or (theirs and theirs.reuses_names):
        return alignment
    replay = Replay(ours, values, alignment, evaluate)
    if theirs is None:
        unpair_activations(replay)
        unfolded, open_weights = unfold_dump(replay)
    else:
        models = TwoModels(replay, theirs, alignment)
        unfolded, open_weights = models.unfold(), models.differing
        if unfolded:  # Without this sign of a fold, dequantizing every weight is not worth it.
            open_weights |= {pair.name for pair in alignment.weights if pair.quantized}
    replay.trials.clear()
    weights = [
        pair
        for pair in alignment.weights
        if not _only_feeds(replay, pair.name, unfolded)
        and not (pair.name in open_weights and _spoils_weight(replay, pair))
    ]
    return replace(alignment, matches=replay.matches, weights=weights)


def _only_feeds(replay: Replay, weight: str, unfolded: Set[str]) -> bool:
    """Whether a weight goes into nothing but values within folds."""
    side, waiting, results = replay.side, [weight] if unfolded else [], list[str]()
    while waiting:
        for node in side.readers[waiting.pop()]:
            for name in filter(None, node.outputs):
                (waiting if name in side.converted else results).append(name)
    return bool(results) and unfolded >= set(results)


def _spoils_weight(replay: Replay, pair: WeightPair) -> bool:
    """Whether our nodes give their values with our weight, and not with theirs."""
    ours, theirs = pair.arrays()
    if not differ(ours, theirs) or (pair.quantized and agree(ours, theirs, QUANTIZATION_ERROR)):
        return False
    dequantizer = replay.side.reader(pair.name, DEQUANTIZE)
    name = dequantizer.outputs[0] if dequantizer else pair.name
    return differ(replay.side.tensor(name), theirs) and bool(spoils(replay, name, theirs))
