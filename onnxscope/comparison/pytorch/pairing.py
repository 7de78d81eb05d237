"""Pair a graph's values with the tensors of a captured call, also behind a fault.

One pass over the nodes pairs each result with the tensor that it equals, within rounding. Behind a
fault nothing does. So the pass then looks for a value and a tensor that stand for each other though
they differ: with the tensor in its place, the next nodes give PyTorch's next tensors again. It goes
on from there. No names are needed, so this serves any exporter, and whatever optimised the graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from onnxscope.comparison.alignment import Evaluate
from onnxscope.comparison.alignment.samples import deviation, is_sampled
from onnxscope.comparison.alignment.side import Side
from onnxscope.comparison.pytorch.catalogue import Catalogue, Near, gap_between, is_as_near
from onnxscope.comparison.pytorch.operations import unmoved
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
_DRIFT = 1 / 30  # Of the tolerance. A value that is further off gives way to its tensor.
_NOISE, _STANDS_OUT = 2e-6, 4  # A gap of sound float32 nodes, and the factor that raises doubt.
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
        self._noise = _NOISE
        """The largest gap in which no fault could be found."""
        self._place = 0
        """That of the next node to visit."""
        self._varying = log.downstream(log.inputs.values())
        self._last_resort: dict[str, int] = {}
        self._outputs = {plain_name(name): tensor for name, tensor in log.outputs.items()}
        self._budget = _RUNS * len(self._graph.nodes) + 1000
        with np.errstate(all="ignore"):
            self._walk()
        self._pair_outputs()

    def _walk(self) -> None:
        graph, idle, patience = self._graph, 0, _PATIENCE
        while True:
            while self._place < len(graph.nodes) and idle < patience:
                node = graph.nodes[self._place]
                self._place += 1
                if self._sound.isdisjoint(node.outputs):
                    idle = 0 if self._visit(node) else idle + self._computes(node)
            has_ended = self._place == len(graph.nodes)
            if has_ended and self._sound.issuperset(graph.producers.keys() & graph.outputs):
                return
            if self._finds_way_back(4 * patience if has_ended else patience // 2):
                idle, patience = 0, _PATIENCE
            elif has_ended:
                return
            else:
                patience *= 2

    def _computes(self, node: Node) -> bool:
        name = node.outputs[0] if node.outputs else ""
        return not (has_trait(node, "never_rounds") or name in self._side.fixed)

    def _operand(self, name: str, reader: Node) -> Value:
        """Return what a node reads: PyTorch's tensor, unless the pair may yet move on."""
        own, is_final = self._own(name), name in self._settled or has_trait(reader, "product")
        if self._gaps.get(name, 0) > self._catalogue.tolerance * _DRIFT and is_final:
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
        is_as_run = all(reads[name] is recorded.get(name) for name in reads)
        if is_as_run and names and names[0] in recorded:
            return {name: recorded.get(name) for name in names}
        return self._run(node, reads)

    def _run(self, node: Node, reads: Mapping[str, Value]) -> dict[str, Value]:
        can_run = all(value is not None for value in reads.values())
        made = self._evaluate(node, reads.__getitem__) if can_run else {}
        return {name: made.get(name) for name in node.outputs if name}

    def _visit(self, node: Node) -> bool:
        """Pair a node's results, and return whether one of them accounts for all before it."""
        reads, place = {name: self._operand(name, node) for name in node.reads}, self._place
        results, found = self._results(node, reads), False
        for name, value in results.items():
            self.pairs.pop(name, None)
            recorded: Value = self._side.values.get(name)
            if value is recorded or (_is_shape(value) and np.array_equal(value, recorded)):
                self._made.pop(name, None)
            else:
                self._made[name] = value
        for name, value in results.items():
            is_tellable = is_sampled(value) and name not in self._side.constants
            if is_tellable and self._place == place:
                found |= self._find(node, name, value)
        return found

    def _find(self, node: Node, name: str, value: HostArray) -> bool:
        wanted = self._allowed(name)
        accepts = _among(wanted) if wanted else partial(self._may_be, name)
        if near := self._catalogue.nearest(value, accepts):
            held = [] if wanted else [each for each in near if each.tensor in self._holders]
            if held and self._move_on(node, name, held[-1]):
                return True
            free = [each for each in near if wanted or each.tensor not in self.explained]
            if not free:
                return False
            tensor, gap = min(free, key=lambda n: self._log.values[n.tensor].shape != value.shape)
            if not self._hides_fault(name, tensor, gap):
                self._pair(name, tensor if wanted else self._last_alike(value, tensor), gap)
            return True
        if wanted and (near := self._catalogue.nearest(value)):
            self._last_resort[name] = near[0].tensor
            self._account_for(name)
        elif not (_is_shape(value) and name in self._side.fixed):
            # Equal masks or indices may be a coincidence, but pairing them does no harm.
            for tensor in self._catalogue.equal(value):
                if not wanted or tensor in wanted:
                    self.pairs[name] = tensor
                    break
        return False

    def _may_be(self, name: str, near: Near) -> bool:
        """Whether a value and a tensor have like origins. Two layers can be near by chance."""
        if self._is_folded_away(name, near.tensor):
            return False
        if near.gap < _NOISE:
            return True
        log, side, known = self._log, self._side, self.explained
        reads = {read for node in self._lost(name) for read in _data_reads(node)}
        floats = (n for n in reads - side.fixed if n in self._gaps and side.holds_floats(n))
        sources = {unmoved(log, self.pairs[read]) for read in floats}
        if sources and not sources <= log.upstream([near.tensor], range(min(sources))):
            return False
        if any(np.ndim(side.constants.get(read, 0)) > 1 for read in reads):
            return True
        between = (self._varying & log.upstream([near.tensor], known)) - known
        operands = (t for each in between if each in log.makers for t in log.makers[each].operands)
        return not any(len(log.weights[t].shape) > 1 for t in operands if t in log.weights)

    def _is_folded_away(self, name: str, tensor: int) -> bool:
        """Whether a tensor goes on to a BatchNorm, which a Conv of ours has taken in."""
        readers = [each.name for each in self._log.readers.get(tensor, ())]
        is_conv = self._graph.producers[name].op_type.startswith("Conv")
        stays = self._side.reader(name, "BatchNormalization")
        return readers == ["batch_norm"] and is_conv and not stays

    def _lost(self, name: str) -> Iterator[Node]:
        """Yield the nodes between a value and those before it that are accounted for."""
        waiting, seen = [name], {name}
        while waiting:
            if node := self._graph.producers.get(waiting.pop()):
                yield node
                new = [n for n in _data_reads(node) if n not in seen and n not in self._gaps]
                seen.update(new)
                waiting += (n for n in new if n not in self._sound or n in self._side.static)

    def _hides_fault(self, name: str, tensor: int, gap: float) -> bool:
        """Look for a fault that has faded by the time of a pair, as at a residual connection."""
        if gap < _STANDS_OUT * self._noise or sum(map(self._computes, self._lost(name))) < 2:
            return False
        if self._finds_way_back(_PATIENCE, Near(tensor, gap)):
            return True
        self._noise = gap
        return False

    def _allowed(self, name: str) -> set[int] | None:
        """Return the tensors that a value can be, if it is an output."""
        if name not in self._side.outputs:
            return None
        named = self._outputs.get(plain_name(name))
        is_numbered = name.startswith("output")  # Exporters number those in their own ways.
        return {*self._outputs.values()} if named is None or is_numbered else {named}

    def _last_alike(self, value: HostArray, tensor: int) -> int:
        """Pass PyTorch's steps that change next to nothing, as a fresh BatchNorm does.

        One node may do the work of both, and then only the last is its result.
        """
        log = self._log
        while len(readers := log.readers.get(tensor, [])) == 1 and len(readers[0].results) == 1:
            (later,) = readers[0].results
            before, after = log.values[tensor], log.values[later]
            if after is None or later in self._holders or after.shape != before.shape:
                break
            if not 0 < deviation(after, before) < self._catalogue.tolerance:
                break
            if not is_as_near(gap_between(value, after), gap_between(value, before)):
                break
            tensor = later
        return tensor

    def _move_on(self, node: Node, name: str, near: Near) -> bool:
        """Give a tensor to a later value that is as near, as a product is after a small bias."""
        order, holder = self._graph.order, self._holders[near.tensor]
        if holder in self._settled or holder in self._side.outputs or not self._computes(node):
            return False
        chain = holder
        while len(readers := self._side.data_readers(chain)) == 1 and readers[0] is not node:
            chain = readers[0].outputs[0]
            if chain in self._gaps or order[readers[0]] > order[node]:
                return False
        theirs = self._log.values[near.tensor]
        gaps = (gap_between(self._own(each), theirs) for each in (name, holder))
        if readers != [node] or not is_as_near(*gaps):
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
            for read in _data_reads(node) if node else ():
                if read in self._gaps:
                    self._settled.add(read)
                if read not in self._sound:
                    self._sound.add(read)
                    waiting.append(read)

    def _finds_way_back(self, most: int, goal: Near | None = None) -> bool:
        """Pair the earliest value and tensor that differ yet lead to the same, and go on there.

        It tries the first `most` tensors that can be it, and a few more if the lead is only near.
        With a `goal`, the last node visited must come clearly nearer to that.
        """
        graph, budget = self._graph, self._budget
        found: tuple[str, int] | None = None
        least, end = (goal.gap, self._place) if goal else (math.inf, len(graph.nodes))
        for turn, name, tensor in self._trials(goal):
            if turn >= most or self._budget < 0:
                break
            # A bias that changes next to nothing still belongs to PyTorch's step.
            node = graph.producers[name]
            is_next = found in [(read, tensor) for read in node.reads] and self._computes(node)
            if found and least < self._noise and not is_next:
                continue
            for gap in self._gaps_after(name, tensor, end):
                if gap < least / _STANDS_OUT or (is_next and is_as_near(gap, least)):
                    found, least = (name, tensor), gap
                    most = turn + (1 if gap < self._noise else _TRIED)
                    break
        if found:
            self._pair(*found, math.inf)
            self._settled.add(found[0])
            self._budget, self._place = budget, graph.order[graph.producers[found[0]]] + 1
        return bool(found)

    def _trials(self, goal: Near | None) -> Iterator[tuple[int, str, int]]:
        """Yield the likeliest values for each suspect: its turn, a value's name and the tensor."""
        made = (name for node in self._graph.nodes[: self._place] for name in node.outputs)
        lost = {name: self._own(name) for name in made if name and name not in self._sound}
        lost = {n: x for n, x in lost.items() if is_sampled(x) and n not in self._side.outputs}
        for turn, tensor in enumerate(self._suspects(goal)):
            theirs = to_host(self._log.values[tensor])
            ranks = {n: rank for n, value in lost.items() if (rank := _unlikeness(value, theirs))}
            for name in sorted(ranks, key=ranks.__getitem__)[:_TRIED]:
                if not self._is_folded_away(name, tensor):
                    yield turn, name, tensor

    def _suspects(self, goal: Near | None) -> Iterator[int]:
        """Yield the tensors that no pair explains, each after the paired ones that it is made of.

        Those that no output needs come last.
        """
        log, known, seen = self._log, self.explained, set[int]()
        needed = log.upstream([goal.tensor] if goal else log.outputs.values(), known) - known
        for tensors in (needed, () if goal else log.makers.keys() - known - needed):
            for made in sorted(log.makers.keys() & tensors):
                paired = filter(self._holders.__contains__, log.makers[made].operands)
                for tensor in (*paired, made):
                    is_new = tensor not in seen and tensor in log.readers
                    if is_new and is_sampled(log.values[tensor]):
                        seen.add(tensor)
                        yield tensor

    def _gaps_after(self, start: str, tensor: int, end: int) -> Iterator[float]:
        """Yield how near the next nodes come to later tensors, given one in a value's place.

        That is no lead if they come as near from the value, or if the tensor is as near itself.
        """
        later = _among(self._log.downstream([tensor]) - self.explained - {tensor})
        substitute = self._theirs(tensor, own := self._own(start))
        controls, control = self._run_on(start, own, end), dict[str, Value]()
        for name, value in self._run_on(start, substitute, end):
            for near in self._catalogue.nearest(value, later) if holds_floats(value) else ():
                while name not in control:
                    control.update([next(controls)])
                theirs = self._log.values[near.tensor]
                rivals = [control[name], None if name in self._side.outputs else substitute]
                least = min(gap_between(rival, theirs) for rival in rivals)
                if not is_as_near(least, gap_between(value, theirs)):
                    yield near.gap

    def _run_on(self, start: str, substitute: Value, end: int) -> Iterator[tuple[str, Value]]:
        """Yield what the next nodes, up to the place `end`, compute from a value's substitute."""
        graph, made, computed, left = self._graph, {start: substitute}, set[str](), _LOOKAHEAD
        for node in graph.nodes[graph.order[graph.producers[start]] + 1 : end]:
            if made.keys().isdisjoint(node.reads):
                continue
            reads = {n: made[n] if n in made else self._operand(n, node) for n in node.reads}
            made |= (results := self._run(node, reads))
            self._budget -= 1
            # What is only moved equals what PyTorch has only moved, whatever it stands for.
            if self._computes(node) or not computed.isdisjoint(node.reads):
                computed.update(results)
            yield from ((n, x) for n, x in results.items() if n in computed or n in graph.outputs)
            if (left := left - self._computes(node)) < 0:
                return

    def _pair_outputs(self) -> None:
        """Pair those that differ: by name, by size, by place, and last with an inner tensor."""
        outputs, theirs = self._graph.outputs, [*self._log.outputs.values()]

        def is_free(tensor: int) -> bool:
            claimed = (self.pairs.get(name) for name in outputs)
            return tensor not in claimed and self._log.values[tensor] is not None

        def by_size(name: str) -> int | None:
            size = getattr(self._own(name), "size", None)
            fitting = (t for t in filter(is_free, theirs) if self._log.values[t].size == size)
            return next(fitting, None)

        def by_name(name: str) -> int | None:
            allowed = self._allowed(name) or ()
            return next(iter(allowed)) if len(allowed) == 1 < len(theirs) else None

        by_place = dict(zip(outputs, theirs, strict=False)).get
        rules: list[Callable[[str], int | None]] = [by_name, by_place, by_size]
        if len(outputs) != len(theirs):
            rules = [by_name, by_size, by_place]
        rules.append(self._last_resort.get)
        for rule in rules:
            for name in outputs:
                is_unpaired = name not in self.pairs and name in self._graph.producers
                if is_unpaired and (tensor := rule(name)) is not None and is_free(tensor):
                    self.pairs[name] = tensor


def _data_reads(node: Node) -> Sequence[str]:
    return () if has_trait(node, "reads_shape") else node.reads


def _among(tensors: Container[int]) -> Callable[[Near], bool]:
    return lambda near: near.tensor in tensors


def _is_shape(value: Value) -> bool:
    return is_tensor(value) and value.size <= _SHAPE_SIZED and not is_float(value.dtype)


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
    one_of_each = {tensor.dtype: tensor for tensor in tensors if holds_floats(tensor)}
    unit = max((format_of(each).unit for each in one_of_each.values()), default=0)
    is_quantized = any(map(quantizes, side.graph.nodes))
    return max(_TOLERANCE, min(_UNITS * unit, _QUANTIZED), _QUANTIZED * is_quantized)
