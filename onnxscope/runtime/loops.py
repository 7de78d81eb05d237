"""The drivers of Loop and Scan."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from onnxscope.device.base import Device
from onnxscope.model.declared import Declared, TensorType, type_of
from onnxscope.model.program import Graph, Node
from onnxscope.model.protos import inferred_outputs
from onnxscope.ops.checks import checked_axis
from onnxscope.runtime.bodies import BodyRun, Control, Visible, scalar
from onnxscope.values import (
    FLOAT32,
    Array,
    HostArray,
    Value,
    compute_type,
    describe,
    freeze,
    is_tensor,
    to_host,
)

_TRUE = freeze(np.array(True))
_AS_GOOD_AS_ENDLESS = 2**31 - 1  # Trips. Exporters write the largest integer for "no limit".
_NEVER_ENDS = (
    "it would never end. Its body's condition is false after iteration {}, but ONNX ignores that "
    "in a Loop without a condition input, and no trip count limits it. ONNX Runtime stops here. "
    "To stop everywhere, pass true as its second input"
)


def loop(node: Node, operands: Sequence[Value], visible: Visible, device: Device) -> Control:
    body: Graph = node.attributes["body"]
    trips, condition, *state = operands
    going = _TRUE if condition is None else condition
    rows = _Rows(body, 1 + len(state), device)
    limit = None if trips is None else int(scalar(trips, "trip count"))
    is_unbounded = limit is None or limit >= _AS_GOOD_AS_ENDLESS
    for i in itertools.count() if limit is None else range(limit):
        if (condition is not None or is_unbounded) and not scalar(going, "condition"):
            if condition is None:
                raise ValueError(_NEVER_ENDS.format(i - 1))
            break
        results = yield BodyRun(body, [freeze(np.array(i, np.int64)), going, *state], i)
        going, *state = rows.take_from(results)
    inputs = [TensorType(np.dtype(np.int64), ()), *map(type_of, (going, *state))]
    return [*state, *rows.stacked(inputs, visible)]


def scan(node: Node, operands: Sequence[Value], visible: Visible, device: Device) -> Control:
    if node.opset < 9:
        return (yield from _batched_scan(node, operands, visible, device))
    state, sources = _state_and_sources(node, operands)
    oriented = [
        _axis_moved(_held(source, device), checked_axis(axis, source.ndim), 0)[::step]
        for source, (axis, step) in zip(
            sources, scan_layout(node, "input", len(sources)), strict=True
        )
    ]
    results = yield from _scan_forwards(node.attributes["body"], state, oriented, visible, device)
    stacks = results[len(state) :]
    layouts = zip(stacks, scan_layout(node, "output", len(stacks)), strict=True)
    turned = [_axis_moved(x[::step], 0, checked_axis(axis, x.ndim)) for x, (axis, step) in layouts]
    return [*results[: len(state)], *turned]


def _batched_scan(
    node: Node, operands: Sequence[Value], visible: Visible, device: Device
) -> Control:
    """Scan at opset 8: one scan for each entry of a batch, padded with zeros to one length."""
    state, sources = _state_and_sources(node, [to_host(value) for value in operands[1:]])
    if len({x.shape[:2] for x in sources}) > 1 or sources[0].ndim < 2:
        raise ValueError("the scanned inputs must share a batch size and a length")
    batch, longest = sources[0].shape[:2]
    lengths = [longest] * batch if operands[0] is None else operands[0].tolist()
    if len(lengths) != batch or not all(0 <= length <= longest for length in lengths):
        raise ValueError(f"sequence_lens must be {batch} numbers from 0 to {longest}")
    if not batch or any(x.shape[:1] != (batch,) for x in state):
        raise ValueError("the batch must not be empty, and the states must share its size")
    steps = _steps(node.attributes.get("directions"), len(sources))
    entries = []
    for entry, length in enumerate(lengths):
        oriented = [x[entry, :length][::step] for x, step in zip(sources, steps, strict=True)]
        start = [x[entry, ...] for x in state]
        results = yield from _scan_forwards(
            node.attributes["body"], start, oriented, visible, device
        )
        padded = [_padded(x, longest) for x in results[len(state) :]]
        entries.append([*map(to_host, results[: len(state)]), *padded])
    return [freeze(np.stack(parts)) for parts in zip(*entries, strict=True)]


def _scan_forwards(
    body: Graph, state: list[Value], sources: list[Array], visible: Visible, device: Device
) -> Control:
    if len(lengths := {len(source) for source in sources}) != 1:
        raise ValueError(f"the scanned inputs differ in length: {sorted(lengths)}")
    rows = _Rows(body, len(state), device)
    for i in range(len(sources[0])):
        state = rows.take_from((yield BodyRun(body, [*state, *(x[i, ...] for x in sources)], i)))
    inputs = [*map(type_of, state), *(TensorType(x.dtype, x.shape[1:]) for x in sources)]
    return [*state, *rows.stacked(inputs, visible)]


def _state_and_sources(node: Node, operands: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    scanned = node.attributes["num_scan_inputs"]
    if not 1 <= scanned <= len(operands):
        raise ValueError(f"num_scan_inputs must be from 1 to {len(operands)}, not {scanned}")
    return list(operands[:-scanned]), list(operands[-scanned:])


def scan_layout(node: Node, side: str, number: int) -> list[tuple[int, int]]:
    """Return the axis and the step of each scanned input or output."""
    axes = node.attributes.get(f"scan_{side}_axes") or [0] * number
    if len(axes) != number:
        raise ValueError(f"scan_{side}_axes must have {number} entries, not {len(axes)}")
    steps = _steps(node.attributes.get(f"scan_{side}_directions"), number)
    return list(zip(axes, steps, strict=True))


def _steps(directions: Sequence[int] | None, number: int) -> list[int]:
    directions = directions or [0] * number
    if len(directions) != number or not set(directions) <= {0, 1}:
        raise ValueError(f"the directions must be {number} zeros or ones, not {directions}")
    return [-1 if backwards else 1 for backwards in directions]


def _held(tensor: Array, device: Device) -> Array:
    return tensor if device.lacks([tensor]) else device.adopt(tensor)


def _axis_moved(x: Array, source: int, target: int) -> Array:
    others = [axis for axis in range(x.ndim) if axis != source]
    return x.transpose([*others[:target], source, *others[target:]])


def _padded(rows: HostArray, length: int) -> HostArray:
    blank = np.full((length - len(rows), *rows.shape[1:]), "" if rows.dtype == object else 0)
    return np.concatenate([rows, blank.astype(rows.dtype)])


class _Rows:
    """Collects the scan outputs of a body: its outputs from position `first` on."""

    def __init__(self, body: Graph, first: int, device: Device) -> None:
        if len(body.outputs) < first:
            raise ValueError(
                f"its body must give at least {first} outputs, not {len(body.outputs)}"
            )
        self._body, self._first, self._device = body, first, device
        self._rows: list[list[Array]] = [[] for _ in body.outputs[first:]]

    def take_from(self, results: list[Value]) -> list[Value]:
        """Keep one iteration's rows, and return the results before them."""
        for position, rows in enumerate(self._rows, self._first):
            row, name = results[position], self._body.outputs[position]
            if not is_tensor(row):
                raise TypeError(f"the scan output {name!r} must be a tensor, not {describe(row)}")
            if rows and not _stackable(row, rows[0]):
                raise ValueError(
                    f"the scan output {name!r} is {describe(rows[0])} in iteration 0 "
                    f"but {describe(row)} in iteration {len(rows)}"
                )
            rows.append(_held(row, self._device))
        return results[: self._first]

    def stacked(self, inputs: Sequence[Declared | None], visible: Visible) -> list[Array]:
        """With no iteration, the types of the body's `inputs` tell what rows it would have made."""
        if all(self._rows):
            return [self._stack(rows) for rows in self._rows]
        given = dict(zip(self._body.inputs, inputs, strict=False))
        given |= {name: type_of(visible[name]) for name in self._body.captures}
        return [_no_rows(row) for row in inferred_outputs(self._body, given)[self._first :]]

    def _stack(self, rows: list[Array]) -> Array:
        xp = np if self._device.lacks(rows[:1]) else self._device.xp
        return freeze(xp.stack(rows))


def _stackable(row: Value, first: Array) -> bool:
    """Half precision meets float32 where only some of the body's nodes are rounded."""
    return bool(row.shape == first.shape) and compute_type(row.dtype) == compute_type(first.dtype)


def _no_rows(row: Declared | None) -> HostArray:
    row = row if isinstance(row, TensorType) else TensorType(None, None)
    sizes = [size if isinstance(size, int) else 0 for size in row.shape or ()]
    return freeze(np.empty((0, *sizes), FLOAT32 if row.dtype is None else row.dtype))
