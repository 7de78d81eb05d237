"""Find the line of Python behind a culprit, and what kind of fault it is."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnxscope.comparison.alignment.samples import is_sampled
from onnxscope.comparison.alignment.side import Side
from onnxscope.comparison.pytorch.catalogue import gap_between
from onnxscope.comparison.pytorch.operations import RESHAPES, computes, is_a_test, writes
from onnxscope.comparison.pytorch.weights import stale_weight
from onnxscope.comparison.recompute import Region, as_operand
from onnxscope.ops.registry import has_trait
from onnxscope.pytorch.log import (
    READS,
    UNSEEN,
    Counterpart,
    Kind,
    Line,
    Log,
    Operation,
)
from onnxscope.runtime.engine import Engine
from onnxscope.text import listing
from onnxscope.values import HostArray, Value, holds_floats, is_tensor, to_host

_CURED = 0.1  # The share of a difference that may be left by what explains it.
_TRIED = 12  # Substitutions.
_RECENT = 400  # Operations in which to look back for what a line of Python has read.
_FEW = 8  # Elements of a tensor that holds numbers from Python.
# Operations that any exporter turns into a node of the same name.
_PLAIN = frozenset("abs add cos div exp log mul neg relu sigmoid sin sqrt sub tanh".split())  # noqa: SIM905
_SPELLINGS = {"rsub": "sub", "truediv": "div", "radd": "add", "rmul": "mul"}


class Diagnosis:
    """Sets our nodes behind one value beside PyTorch's operations behind its tensor.

    Both go back as far as the nearest pairs. `paired` has the tensors of those.
    """

    def __init__(
        self,
        log: Log,
        side: Side,
        engine: Engine,
        region: Region,
        tensor: int,
        paired: Collection[int],
    ) -> None:
        self._log, self._side, self._engine = log, side, engine
        self._region, self._nodes, self._tensor = region, region.nodes, tensor
        self._tensors = log.upstream([tensor], paired) if tensor not in paired else set()
        makers = {log.makers[each] for each in self._tensors if each in log.makers}
        self._operations = [each for each in log.operations if each in makers]
        made = dict.fromkeys(name for node in self._nodes for name in node.outputs)
        self._reads = [name for node in self._nodes for name in node.reads if name not in made]
        self._names = [*self._reads, *made]

    @np.errstate(all="ignore")
    def counterpart(self) -> Counterpart:
        if not self._operations:
            return self._baked(is_misshapen=True) or self._extra()
        result, goal = self._region.result(self._engine), self._log.values[self._tensor]
        found = (
            self._stale_weight()
            or self._by_substitution(result)
            or self._baked(is_misshapen=np.shape(result) != goal.shape)
            or self._other_branch()
        )
        last = _last_computing(self._operations)
        return found or self._of(
            "result", last, f"Both do this step, PyTorch in {_name(last)}, and the results differ."
        )

    def failure(self) -> Counterpart:
        """Return the counterpart of a node that fails, where PyTorch went on."""
        if baked := self._baked(is_misshapen=True):
            return baked
        if not self._operations:
            return self._extra()
        last = _last_computing(self._operations)
        return self._of("result", last, f"PyTorch does this step in {_name(last)}.")

    def _of(self, kind: Kind, operation: Operation, cause: str, *also: Line | str) -> Counterpart:
        lines = (operation.line, *also, *(each.line for each in self._operations[::-1]))
        return Counterpart(operation.module, tuple(dict.fromkeys(map(str, lines))), kind, cause)

    def _extra(self) -> Counterpart:
        """PyTorch passes on the very tensor that our nodes start from."""
        log, maker = self._log, self._log.makers.get(self._tensor)
        later = log.operations[log.operations.index(maker) + 1 if maker else 0 :]
        readers = (each for each in later if self._tensor in each.operands)
        onward = next((e for e in readers if e.name not in READS and not self._is_idle(e)), None)
        passed = later[: later.index(onward)] if onward else later
        tests = [*filter(is_a_test, passed)][-1:]
        own = [node.source for node in reversed(self._nodes) if node.source and node.reads]
        beside = [*filter(None, [onward or maker])]
        lines = (*(str(each.line) for each in tests), *own, *(str(each.line) for each in beside))
        words = (
            "The graph has a step that PyTorch did not run.",
            *(_frozen(t.line) for t in tests),
        )
        module = next((each.module for each in (*tests, *beside)), "")
        return Counterpart(module, tuple(dict.fromkeys(lines)), "extra", " ".join(words))

    def _is_idle(self, operation: Operation) -> bool:
        """Whether no output needs it, as none needs the sum that a condition tests."""
        made = self._log.downstream(operation.results)
        return bool(made) and made.isdisjoint(self._log.outputs.values())

    def _stale_weight(self) -> Counterpart | None:
        if found := stale_weight(self._log, self._operations, self._side, self._nodes):
            name, parameter, operation = found
            cause = f"The graph's weight {name!r} differs from the parameter {parameter!r}."
            return replace(self._of("weight", operation, cause), parameter=parameter)
        return None

    def _by_substitution(self, result: Value) -> Counterpart | None:
        """Look for operations that come before our nodes' work, or after it."""
        log, region, goal = self._log, self._region, self._log.values[self._tensor]
        enough = _CURED * min(gap_between(result, goal), 1)
        made = (self._tensors - {self._tensor}) & log.makers.keys()
        inner = sorted(tensor for tensor in made if log.values[tensor] is not None)
        for tensor in reversed(inner):
            if gap_between(result, log.values[tensor]) < enough:
                after = log.downstream([tensor]) - {tensor}
                return self._lacking(
                    [each for each in self._operations if after.intersection(each.results)]
                )
        trials = (
            (name, tensor)
            for tensor in inner
            for name in dict.fromkeys(self._reads)
            if _may_stand_for(log.values[tensor], region.given(name))
        )
        for _, (name, tensor) in zip(range(_TRIED), trials, strict=False):
            given = _with(region.given, name, log.values[tensor])
            if gap_between(replace(region, given=given).result(self._engine), goal) < enough:
                before = log.upstream([tensor])
                lacking = [each for each in self._operations if before.intersection(each.results)]
                if name in self._side.static:
                    return self._frozen_operand(name, tensor, lacking)
                return self._lacking(lacking)
        return None

    def _frozen_operand(self, name: str, tensor: int, makers: Sequence[Operation]) -> Counterpart:
        """PyTorch computes one of our constants: from the input, or as a parametrization does."""
        log, last = self._log, _last_computing(makers)
        origins = log.upstream([tensor])
        weights = sorted({log.weights[each].name for each in origins & log.weights.keys()})
        if baked := self._baked(is_misshapen=False):
            return baked
        if not (weights and origins.isdisjoint(log.inputs.values())):
            return self._constant(last)
        cause = (
            f"The graph's weight {name!r} differs from what PyTorch makes of {listing(weights)}."
        )
        return replace(self._of("weight", last, cause), parameter=weights[0])

    def _lacking(self, operations: Sequence[Operation]) -> Counterpart:
        operation = _last_computing(operations)
        cause = "PyTorch ran a line that the graph lacks."
        if test := self._test_around(operation):
            return self._of("missing", operation, f"{cause} {_frozen(test)}", test)
        if writes(operation):
            cause += " An export can lose a write in place, as through a view or `.data`."
        return self._of("missing", operation, cause)

    def _constant(self, operation: Operation, read: Line | None = None) -> Counterpart:
        cause = "The graph holds a constant where PyTorch computed from the input."
        if read:
            place = f"{read.file}:{read.number}"
            cause += f" Python reads it at {place}, so the export has kept the example's value."
        return self._of("constant", operation, cause, *filter(None, [read]))

    def _baked(self, *, is_misshapen: bool) -> Counterpart | None:
        """Look for a number that went from a tensor through Python into an operation."""
        small = (x for name in self._names if (x := self._side.tensor(name)) is not None)
        ours = {n for x in small if x.size <= _FEW and is_sampled(x) for n in x.ravel().tolist()}
        # A slice or a view of all of a tensor makes no new one.
        idle = (e for e in self._log.operations if self._tensor in e.operands and not e.results)
        suspects = [
            (evidence, operation, read)
            for operation in self._operations[::-1] or [e for e in idle if e.name not in READS]
            if is_misshapen or operation.name not in RESHAPES
            for read in self._reads_before(operation)
            if (evidence := _evidence(read, operation, ours))
        ]
        if suspects:
            _, operation, read = max(suspects, key=lambda suspect: suspect[0])
            return self._constant(operation, read.line)
        varying = self._log.downstream(self._log.inputs.values())
        is_static = all(name in self._side.static for name in self._reads)
        if is_static and self._operations and self._tensor in varying:
            return self._constant(_last_computing(self._operations))
        return None

    def _other_branch(self) -> Counterpart | None:
        """Both have a step here, but they are of different lines."""
        operation = _last_computing(self._operations)
        name = operation.name.strip("_")
        name, types = _SPELLINGS.get(name, name), {node.op_type.lower() for node in self._nodes}
        is_other = name in _PLAIN and not any(name in each for each in types)
        is_other = is_other and not any(has_trait(node, "product") for node in self._nodes)
        is_lost = writes(operation) and types <= RESHAPES | {"constant", "identity", "transpose"}
        if is_other or is_lost or self._test_around(operation):
            return self._lacking(self._operations)
        return None

    def _reads_before(self, operation: Operation) -> Iterator[Operation]:
        """Yield what the function around an operation has read into Python, latest first."""
        end, line = self._log.operations.index(operation), operation.line
        for each in reversed(self._log.operations[max(end - _RECENT, 0) : end]):
            is_near = each.line.file == line.file and each.line.function == line.function
            if is_near and each.name in READS:
                yield each

    def _test_around(self, operation: Operation) -> Line | None:
        """Return the condition on a tensor or a shape that an operation ran under."""
        line = operation.line
        for test in (each.line for each in self._reads_before(operation) if is_a_test(each)):
            if test == line or (test.number < line.number and test.indent < line.indent):
                return test
        return None


def _frozen(test: Line) -> str:
    return f"An export keeps only the branch that its example took at {test.file}:{test.number}."


def _name(operation: Operation) -> str:
    return operation.name if operation.name == UNSEEN else operation.name.strip("_")


def _last_computing(operations: Sequence[Operation]) -> Operation:
    return next(filter(computes, reversed(operations)), operations[-1])


def _evidence(read: Operation, operation: Operation, ours: Container[float]) -> float:
    """Return how surely an operation uses what was read, or 0. Small numbers are often chance.

    A number among `ours` is none that the export has frozen at another value.
    """
    is_beside = read.line == operation.line
    is_whole = read.name in ("numpy", "__array__", "tolist")
    if is_whole and operation.name in (UNSEEN, "tensor", "as_tensor"):
        return math.inf
    if is_beside and operation.numbers and read.name not in ("shape", "size", "__bool__"):
        return math.inf
    numbers = (n for n in operation.numbers if n not in ours)
    passed = (r for n in numbers for r in read.numbers if _follows(n, r, is_beside))
    return max(map(abs, passed), default=0)


def _follows(number: float, read: float, is_beside: bool) -> bool:
    """Whether a number is one that was read or, on the same line, a simple function of that."""
    forms = (
        [read, read - 1, read + 1, read // 2, 1 / read, abs(read) ** 0.5, abs(read) ** -0.5]
        if is_beside and read
        else [read]
    )
    return (
        abs(read) not in (0, 1)
        and abs(number) not in (0, 1)
        and any(math.isclose(number, form) for form in forms)
    )


def _may_stand_for(theirs: HostArray, ours: Value) -> bool:
    return (
        is_tensor(ours)
        and holds_floats(ours) == holds_floats(theirs)
        and (ours.size == theirs.size or ours.ndim == theirs.ndim)
    )


def _with(given: Callable[[str], Value], name: str, tensor: HostArray) -> Callable[[str], Value]:
    ours, theirs = given(name), to_host(tensor)
    substitute = as_operand(
        theirs.reshape(ours.shape) if theirs.size == ours.size else theirs, ours
    )
    return lambda read: substitute if read == name else given(read)
