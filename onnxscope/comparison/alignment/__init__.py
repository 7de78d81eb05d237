"""Decide which of the other side's values is which of ours.

A wrong pair makes a false culprit, while a missing one only makes a region larger. So a value in
doubt stays unpaired, but a fault never unpairs one that its name or its place vouches for.
"""

from onnxscope.comparison.alignment.aligning import align
from onnxscope.comparison.alignment.folds import Evaluate
from onnxscope.comparison.alignment.pairs import Alignment, Match, WeightPair

__all__ = ["Alignment", "Evaluate", "Match", "WeightPair", "align"]
