"""Unpair the values and weights that a fold has changed without changing what the model computes.

An optimiser can move a scale or a shift into a weight. Between the old and the new place, the
values then differ although their names and places are the same, and after it they agree again.
Such values are no pairs, and without them the region is judged whole. Each rule here needs our
nodes to reproduce one of their values, so a wrong fold keeps its pairs and its culprit.

The search goes backwards, so that a fold does not take in a smaller fault that comes before it.
"""

from onnxscope.comparison.alignment.folds.replay import Evaluate
from onnxscope.comparison.alignment.folds.unfolding import without_folds

__all__ = ["Evaluate", "without_folds"]
