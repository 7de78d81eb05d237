"""Find a parameter that differs from the graph's copy of it, however the exporter stored that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from onnxscope.comparison.alignment.side import Side
from onnxscope.comparison.pytorch.catalogue import gap_between
from onnxscope.difference.arithmetic import format_of
from onnxscope.model.program import Node
from onnxscope.pytorch.log import Log, Operation, Weight, probes
from onnxscope.values import HostArray, holds_floats, to_host

_GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}
"""Where ONNX has each of PyTorch's gates."""


def stale_weight(
    log: Log, operations: Sequence[Operation], side: Side, nodes: Sequence[Node]
) -> tuple[str, str, Operation] | None:
    """Return a weight of some nodes, the parameter that it fails to be, and what reads that."""
    if any(node.attributes.get("training_mode") for node in nodes):
        return None  # Its statistics have moved during the export, but are not used.
    theirs = {
        log.weights[tensor].name: (log.weights[tensor], operation)
        for operation in operations
        for tensor in filter(log.weights.__contains__, operation.operands)
    }
    # An exporter folds a BatchNorm into the weights before it, which scales each row.
    is_folded = any("batch_norm" in each.name for each in operations)
    is_folded = is_folded and all(node.op_type != "BatchNormalization" for node in nodes)
    ours = [*_constants(side, nodes)]
    absent, taken = [], set[int]()
    for weight, operation in theirs.values():
        equal = {n for n, (_, x) in enumerate(ours) if _is_weight(x, weight, is_scaled=is_folded)}
        taken |= equal
        if not (equal or (is_folded and len(weight.shape) < 3)):
            absent.append((weight, operation))
    # A constant that is another parameter too, as fresh ones are, counts only by its name.
    suspects = [
        (f".{name}".endswith(f".{weight.name}"), number not in taken, name, weight.name, operation)
        for weight, operation in absent
        for number, (name, constant) in enumerate(ours)
        if _readings(constant, weight)
    ]
    likeliest = max(suspects, key=lambda suspect: suspect[:2], default=None)
    return likeliest[2:] if likeliest and any(likeliest[:2]) else None


def _constants(side: Side, nodes: Sequence[Node]) -> Iterator[tuple[str, HostArray]]:
    """Yield the float constants of some nodes. An RNN's come apart into PyTorch's parameters."""
    for node in nodes:
        for name in (*node.reads, *node.outputs):
            if name not in side.constants or not holds_floats(constant := side.constants[name]):
                continue
            if (gates := _GATES.get(node.op_type)) and name in node.inputs[1:4]:
                rest, size = constant.shape[2:], node.attributes["hidden_size"]
                parts = constant.reshape(-1, len(gates), size, *rest)[:, gates]
                yield from ((name, part.reshape(-1, *rest)) for part in parts)
            else:
                yield name, constant


def _readings(ours: HostArray, weight: Weight) -> list[HostArray]:
    """Return one of our weights in a parameter's shape, in each way that an exporter stores one."""
    ways = (ours, ours.T) if ours.ndim == 2 else (ours,)
    sizes = [size for size in weight.shape if size != 1]
    return [x.reshape(weight.shape) for x in ways if [n for n in x.shape if n != 1] == sizes]


def _is_weight(ours: HostArray, weight: Weight, *, is_scaled: bool) -> bool:
    """Whether ours is a parameter, perhaps with each row scaled."""
    if weight.fingerprint is None:
        return True
    theirs = to_host(weight.fingerprint).astype(np.float32)
    for reading in _readings(ours, weight):
        marks = reading.astype(np.float32, copy=False)
        if marks.shape != theirs.shape:
            rows = marks.reshape(len(marks), -1)
            marks = rows @ probes(rows.shape[1], marks.ndim).T
        if is_scaled and marks.ndim > 1:
            marks, theirs = (side.reshape(len(side), -1) for side in (marks, theirs))
            marks = (
                marks * np.nan_to_num((marks * theirs).sum(1) / np.square(marks).sum(1))[:, None]
            )
        if gap_between(marks, theirs) <= max(weight.tolerance, 4 * format_of(ours).unit):
            return True
    return False
