"""Converted models against their originals: is the fused one ok, and does each ranking hold?

    python -m benchmarks.conversions

Every culprit of a quantized model is confirmed by substitution. The figure that tests its rank is
`error_caused`: the error of the float model's output when only that node's result is put into it.
The exit status is 1 unless the three culprits that cause most are among the first ten, the first
five cause more than the last five, and the fused model is ok.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

import onnxscope as ox
from benchmarks.make_models import CACHE, build

QUANTIZED = (("minilm-int8", "minilm"), ("resnet50-qdq", "resnet50"), ("smollm2-int4", "smollm2"))
_ENDS = 5


def recorded(name: str) -> ox.Trace:
    path = build(name, CACHE)
    return ox.record(path, path.with_name("inputs.npz"))


def rank_correlation(in_ranked_order: Sequence[float]) -> float:
    """Spearman's, between the order given and that of the figures, largest first."""
    ranks = np.argsort(np.argsort(np.negative(in_ranked_order)))
    return float(np.corrcoef(np.arange(len(ranks)), ranks)[0, 1])


def main() -> int:
    fused = ox.compare(recorded("minilm-fused"), recorded("minilm"))
    print(f"minilm-fused against minilm:\n{fused}\n")
    print(
        "| Model | Culprits | Places of the 3 that cause most | Top 5 cause | Bottom 5 cause "
        "| Rank correlation | Top 1 removes |"
    )
    print("|---" * 7 + "|")
    holds = fused.ok
    for quantized, original in QUANTIZED:
        comparison = ox.compare(recorded(quantized), recorded(original))
        confirmations = comparison.confirm(len(comparison.culprits))
        caused = [each.error_caused for each in confirmations]
        top, bottom = np.mean(caused[:_ENDS]), np.mean(caused[-_ENDS:])
        places = np.argsort(np.negative(caused), kind="stable")[:3] + 1
        ranking = f"{top:.0%} | {bottom:.0%} | {rank_correlation(caused):.2f}"
        counts = f"{len(caused)} | {', '.join(map(str, places))}"
        print(f"| {quantized} | {counts} | {ranking} | {confirmations[0].error_removed:.0%} |")
        holds = holds and top > bottom and places.max() <= 10
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
