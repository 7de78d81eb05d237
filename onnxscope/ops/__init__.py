"""Kernels: plain functions over an array module, by family. Importing a family registers it.

A kernel never modifies an operand, touches tensors only through `xp`, and knows nothing of
events, devices or precision. docs/architecture.md has the rules in full.
"""

from onnxscope.ops import (
    activation,
    conv,
    create,
    elementwise,
    index,
    linear,
    normalize,
    reduce,
    shape,
)

__all__ = [
    "activation",
    "conv",
    "create",
    "elementwise",
    "index",
    "linear",
    "normalize",
    "reduce",
    "shape",
]
