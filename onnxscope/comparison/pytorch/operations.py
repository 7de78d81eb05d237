"""What kind of step an operation of PyTorch is, going by its name and its line."""

from __future__ import annotations

import re

from onnxscope.pytorch.log import READS, UNSEEN, Log, Operation

RESHAPES = frozenset({"expand", "flatten", "reshape", "squeeze", "unsqueeze", "view"})
_COPIES = frozenset({"clone", "contiguous", "float", "to", "type_as"})
_MOVES = RESHAPES | _COPIES | {"__getitem__", "permute", "transpose"}
_DRAWS = re.compile("bernoulli|dropout|multinomial|normal_?$|poisson|rand|uniform")


def computes(operation: Operation) -> bool:
    return operation.name not in _MOVES


def draws(operation: Operation) -> bool:
    """Whether it drew random numbers. Dropout in evaluation mode has no result of its own."""
    return bool(operation.results and _DRAWS.search(operation.name))


def writes(operation: Operation) -> bool:
    """Whether it may have changed a tensor in place."""
    return operation.name in (UNSEEN, "__setitem__") or bool(re.search("[^_]_$", operation.name))


def is_a_test(operation: Operation) -> bool:
    """Whether it reads a tensor or a shape for a condition."""
    words = operation.line.text.replace("(", " ").split()
    return operation.name in READS and not {"if", "elif", "while"}.isdisjoint(words)


def unmoved(log: Log, tensor: int) -> int:
    """Return the tensor that one is a view or a copy of, or else itself."""
    while (maker := log.makers.get(tensor)) and maker.operands and not computes(maker):
        tensor = maker.operands[0]
    return tensor
