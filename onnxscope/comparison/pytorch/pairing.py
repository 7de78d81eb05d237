"""Pair a graph's values with the tensors of a captured call, also behind a fault.

One pass over the nodes pairs each result with the tensor that it equals, within rounding. Behind a
fault nothing does. So the pass then looks for a value and a tensor that stand for each other though
they differ: with the tensor in its place, the next nodes give PyTorch's next tensors again. It goes
on from there. No names are needed, so this serves any exporter, and whatever optimised the graph.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from onnxscope.comparison.alignment import Evaluate
from onnxscope.comparison.alignment.samples import deviation, is_sampled
from onnxscope.comparison.alignment.side import Side
from onnxscope.comparison.pytorch.catalogue import Catalogue, Near, gap_between, is_as_near
from onnxscope.comparison.recompute import as_operand
from onnxscope.difference.arithmetic import format_of
from onnxscope.difference.bounds import quantizes
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.pytorch.inputs import plain_name
from onnxscope.pytorch.log import Log
from onnxscope.values import HostArray, Value, holds_floats, is_float, is_tensor, kind_of, to_host

# Of a value from their operands: in float32 and TF32, in units of a half type, and if quantized.
_TOLERANCE, _UNITS, _QUANTIZED = 1.5e-3, 12, 5e-2
_PATIENCE = 40  # Computing nodes without a pair, before a fault is looked for.
_LOOKAHEAD = 30  # Computing nodes that a trial runs.
_TRIED = 6  # Values for each tensor.
_RUNS = 8  # Of the whole graph: what trials that find nothing may cost.
_SHAPE_SIZED = 8


class Pairing:
    """Finds the tensor for each value that has one. `inputs` are those of the graph's inputs."""

    def __init__(self, log: Log, side: Side, evaluate: Evaluate, inputs: Mapping[str, int]) -> None:
        self._log, self._side, self._graph, self._evaluate = log, side, side.graph, evaluate
        self._catalogue = Catalogue(log, _tolerance(log, side))
        self.pairs = dict(inputs)
        self._gaps = {n: gap_between(side.tensor(n), log.values[t]) for n, t in inputs.items()}
        """For the pairs that are no coincidence, how far apart the run's value and theirs are."""
        self._holders = {tensor: name for name, tensor in inputs.items()}
        self._made: dict[str, Value] = {}
        """The values that have been computed from tensors of theirs."""
        self._settled = {*inputs}
        """The values that a pair lies behind. Later nodes read their tensors, if they have any."""
        self.explained = log.upstream(inputs.values())
        """The tensors that are paired, or that a pair lies behind."""
        self._sound: set[str] = set()
        """The same for our values."""
        self._last_resort: dict[str, int] = {}
        self._outputs = {plain_name(name): tensor for name, tensor in log.outputs.items()}
        self._budget = _RUNS * len(self._graph.nodes) + 1000
        with np.errstate(all="ignore"):
            self._walk()
        self._pair_outputs()

    def _walk(self) -> None:
        nodes, place, idle, patience = self._graph.nodes, 0, 0, _PATIENCE
        while True:
            while place < len(nodes) and idle < patience:
                node, place = nodes[place], place + 1
                if self._sound.isdisjoint(node.outputs):
                    idle = 0 if self._visit(node) else idle + self._computes(node)
            if place == len(nodes) and self._sound.issuperset(
                self._graph.producers.keys() & self._graph.outputs
            ):
                return
            if found := self._way_back(
                place, 4 * patience if place == len(nodes) else patience // 2
            ):
                self._pair(*found, gap=np.inf)
                self._settled.add(found[0])
                place, idle, patience = (
                    self._graph.order[self._graph.producers[found[0]]] + 1,
                    0,
                    _PATIENCE,
                )
            elif place == len(nodes):
                return
            else:
                patience *= 2

    def _computes(self, node: Node) -> bool:
        name = node.outputs[0] if node.outputs else ""
        return not (has_trait(node, "never_rounds") or name in self._side.fixed)

    def _operand(self, name: str, reader: Node) -> Value:
        """Return what a node reads: PyTorch's tensor, unless the pair may yet move on."""
        own = self._own(name)
        if self._gaps.get(name, 0) > self._catalogue.tolerance / 30 and (
            name in self._settled or has_trait(reader, "product")
        ):
            return self._theirs(self.pairs[name], own)
        return own

    def _own(self, name: str) -> Value:
        return self._made[name] if name in self._made else self._side.values.get(name)

    def _theirs(self, tensor: int, ours: Value) -> Value:
        theirs = to_host(self._log.values[tensor])
        is_alike = is_tensor(ours) and ours.size == theirs.size
        return as_operand(theirs.reshape(ours.shape) if is_alike else theirs, ours)

    def _results(self, node: Node, reads: Mapping[str, Value]) -> dict[str, Value]:
        """Return what a node makes of some operands. For those of the run, that is known."""
        recorded, names = self._side.values, [*filter(None, node.outputs)]
        if all(reads[name] is recorded.get(name) for name in reads):
            return (
                {name: recorded.get(name) for name in names}
                if names and names[0] in recorded
                else self._run(node, reads)
            )
        return self._run(node, reads)

    def _run(self, node: Node, reads: Mapping[str, Value]) -> dict[str, Value]:
        can_run = all(value is not None for value in reads.values())
        made = self._evaluate(node, reads.__getitem__) if can_run else {}
        return {name: made.get(name) for name in node.outputs if name}

    def _visit(self, node: Node) -> bool:
        """Pair a node's results, and return whether any shows that all before it is accounted for."""
        reads, found = {name: self._operand(name, node) for name in node.reads}, False
        for name, value in self._results(node, reads).items():
            self.pairs.pop(name, None)
            recorded = self._side.values.get(name)
            is_shape = is_tensor(value) and value.size <= _SHAPE_SIZED and not is_float(value.dtype)
            if value is recorded or (is_shape and np.array_equal(value, recorded)):
                self._made.pop(name, None)
            else:
                self._made[name] = value
            if is_tensor(value) and is_sampled(value) and name not in self._side.constants:
                found |= self._find(node, name, value, is_shape=is_shape)
        return found

    def _find(self, node: Node, name: str, value: HostArray, *, is_shape: bool) -> bool:
        wanted = self._allowed(name)
        if near := self._catalogue.nearest(value, wanted):
            free = [each for each in near if wanted or each.tensor not in self._holders]
            if free:
                tensor, gap = min(
                    free, key=lambda each: self._log.values[each.tensor].shape != value.shape
                )
                self._pair(
                    name, *(Near(tensor, gap) if wanted else self._last_alike(value, tensor, gap))
                )
                return True
            return self._move_on(node, name, near[-1])
        if wanted and (near := self._catalogue.nearest(value)):
            self._last_resort[name] = near[0].tensor
            self._account_for(name)
        elif not (is_shape and name in self._side.fixed):
            # Equal masks or indices may be a coincidence, but pairing them does no harm.
            equal = [
                *islice((t for t in self._catalogue.equal(value) if not wanted or t in wanted), 1)
            ]
            self.pairs |= dict.fromkeys([name] * len(equal), *equal)
        return False

    def _allowed(self, name: str) -> set[int] | None:
        """Return the tensors that a value can be, if it is an output."""
        if name not in self._side.outputs:
            return None
        named = self._outputs.get(plain_name(name))
        is_numbered = name.startswith("output")  # Exporters number those in their own ways.
        return {*self._outputs.values()} if named is None or is_numbered else {named}

    def _last_alike(self, value: HostArray, tensor: int, gap: float) -> Near:
        """Pass PyTorch's steps that change next to nothing, as a fresh BatchNorm does.

        One node may do the work of both, and then only the last is its result.
        """
        while (
            len(readers := self._log.readers.get(tensor, ())) == 1 and len(readers[0].results) == 1
        ):
            (later,) = readers[0].results
            after = self._log.values[later]
            if (
                after is None
                or later in self._holders
                or after.shape != self._log.values[tensor].shape
            ):
                break
            if not 0 < deviation(after, self._log.values[tensor]) < self._catalogue.tolerance:
                break
            if not is_as_near(
                gap_between(value, after), gap_between(value, self._log.values[tensor])
            ):
                break
            tensor = later
        return Near(tensor, gap)

    def _move_on(self, node: Node, name: str, near: Near) -> bool:
        """Give a tensor to a later value that is as near, as a product is after a small bias."""
        holder, value = self._holders[near.tensor], self._own(name)
        chain = holder
        while len(readers := self._side.data_readers(chain)) == 1 and readers[0] is not node:
            if (chain := readers[0].outputs[0]) in self._gaps or self._graph.order[
                readers[0]
            ] > self._graph.order[node]:
                return False
        if (
            readers != [node]
            or holder in self._settled
            or holder in self._side.outputs
            or has_trait(node, "never_rounds")
        ):
            return False
        theirs = self._log.values[near.tensor]
        if not is_as_near(gap_between(value, theirs), gap_between(self._own(holder), theirs)):
            return False
        del self.pairs[holder], self._gaps[holder]
        self._pair(name, *near)
        return True

    def _pair(self, name: str, tensor: int, gap: float) -> None:
        self.pairs[name], self._holders[tensor] = tensor, name
        self._gaps[name] = np.inf if name in self._made else gap
        self.explained |= self._log.upstream([tensor], self.explained)
        self._account_for(name)

    def _account_for(self, name: str) -> None:
        self._sound.add(name)
        waiting = [name]
        while waiting:
            node = self._graph.producers.get(waiting.pop())
            for read in node.reads if node and not has_trait(node, "reads_shape") else ():
                if read in self._gaps:
                    self._settled.add(read)
                if read not in self._sound:
                    self._sound.add(read)
                    waiting.append(read)

    def _way_back(self, place: int, most: int) -> tuple[str, int] | None:
        """Return the earliest value and tensor that differ, yet lead to the same."""
        made = (name for node in self._graph.nodes[:place] for name in node.outputs)
        lost = {name: self._own(name) for name in made if name and name not in self._sound}
        lost = {
            n: v
            for n, v in lost.items()
            if is_tensor(v) and is_sampled(v) and n not in self._side.outputs
        }
        for tensor in islice(self._suspects(), most):
            theirs = to_host(self._log.values[tensor])
            ranks = {name: _unlikeness(value, theirs) for name, value in lost.items()}
            later = self._log.downstream([tensor]) - self.explained - {tensor}
            for name in sorted(filter(ranks.get, ranks), key=lambda n: ranks[n])[:_TRIED]:
                if self._budget < 0:
                    return None
                budget = self._budget
                if self._leads_to(name, self._theirs(tensor, lost[name]), later):
                    self._budget = budget
                    return name, tensor
        return None

    def _suspects(self) -> Iterator[int]:
        """Yield the tensors that no pair explains, each after the paired ones that it is made of."""
        log, seen = self._log, set[int]()
        needed = log.upstream(log.outputs.values()) - self.explained
        for is_needed in (True, False):
            for operation in log.operations:
                results = [
                    t
                    for t in operation.results
                    if t not in self.explained and (t in needed) == is_needed
                ]
                paired = filter(self._holders.__contains__, operation.operands)
                for tensor in (*paired, *results) if results else ():
                    if (
                        tensor not in seen
                        and is_sampled(log.values[tensor])
                        and tensor in log.readers
                    ):
                        seen.add(tensor)
                        yield tensor

    def _leads_to(self, start: str, substitute: Value, tensors: set[int]) -> bool:
        """Whether the nodes after a value compute one of some tensors, given a substitute for it."""
        graph, made, computed, left = self._graph, {start: substitute}, set[str](), _LOOKAHEAD
        for node in graph.nodes[graph.order[graph.producers[start]] + 1 :]:
            if made.keys().isdisjoint(node.reads):
                continue
            reads = {n: made[n] if n in made else self._operand(n, node) for n in node.reads}
            made |= (results := self._run(node, reads))
            self._budget -= 1
            # What is only moved equals what PyTorch has only moved, whatever it stands for.
            if self._computes(node) or not computed.isdisjoint(node.reads):
                computed.update(results)
            for name, value in results.items():
                if holds_floats(value) and (name in computed or name in self._side.outputs):
                    if self._catalogue.nearest(value, tensors):
                        return True
            if (left := left - self._computes(node)) < 0:
                break
        return False

    def _pair_outputs(self) -> None:
        """Pair those that differ: by name, by size, by place, and last with an inner tensor."""
        outputs, theirs = self._graph.outputs, [*self._log.outputs.values()]

        def unclaimed(tensor: int | None) -> bool:
            claimed = (self.pairs.get(name) for name in outputs)
            return (
                tensor is not None
                and tensor not in claimed
                and self._log.values[tensor] is not None
            )

        def by_size(name: str) -> int | None:
            size = getattr(self._own(name), "size", None)
            return next(
                (t for t in theirs if unclaimed(t) and self._log.values[t].size == size), None
            )

        def by_name(name: str) -> int | None:
            allowed = self._allowed(name) or ()
            return next(iter(allowed)) if len(allowed) == 1 < len(theirs) else None

        by_place = dict(zip(outputs, theirs, strict=False))
        in_order = [by_place.get] if len(outputs) == len(theirs) else []
        for rule in (by_name, *in_order, by_size, by_place.get, self._last_resort.get):
            for name in outputs:
                if (
                    name not in self.pairs
                    and name in self._graph.producers
                    and unclaimed(tensor := rule(name))
                ):
                    assert tensor is not None
                    self.pairs[name] = tensor


def _unlikeness(ours: HostArray, theirs: HostArray) -> tuple[int, float] | None:
    """Order the values that a tensor may stand for, or return None for one that it cannot."""
    if kind_of(ours) != kind_of(theirs):
        return None
    if ours.size == theirs.size:
        return 1, deviation(ours.reshape(theirs.shape) if ours.flags.c_contiguous else ours, theirs)
    differing = sum(a != b for a, b in zip(ours.shape, theirs.shape, strict=False))
    return (2, differing) if ours.ndim == theirs.ndim else None


def _tolerance(log: Log, side: Side) -> float:
    tensors = (*log.values, *side.graph.weights.values())
    unit = max(
        (
            format_of(each).unit
            for each in {t.dtype: t for t in tensors if holds_floats(t)}.values()
        ),
        default=0,
    )
    is_quantized = any(map(quantizes, side.graph.nodes))
    return max(_TOLERANCE, min(_UNITS * unit, _QUANTIZED), _QUANTIZED * is_quantized)
