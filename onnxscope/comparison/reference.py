"""The side of a comparison that is not judged: saved values, or a run that may still grow."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Protocol, TypeAlias

import numpy as np

from onnxscope.comparison.alignment import Alignment, Evaluate, Match, align
from onnxscope.comparison.recompute import Region, recomputed
from onnxscope.device.base import Details
from onnxscope.difference.arithmetic import NO_FLOAT, SIX_DIGITS, Format
from onnxscope.errors import InputError
from onnxscope.model.declared import TensorType
from onnxscope.model.program import Graph, Node
from onnxscope.pytorch.log import Counterpart
from onnxscope.recorded import Trace, journal_of
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.run import Run
from onnxscope.storage import Storage
from onnxscope.text import listing
from onnxscope.trace.journal import Journal
from onnxscope.trace.saved import read_saved
from onnxscope.trace.saved.trtexec import Printed
from onnxscope.trace.steps import Frame, Frames, Step, Values, innermost
from onnxscope.values import HostArray, Value, from_foreign, is_tensor, plain_array, to_host

Side: TypeAlias = Trace | Mapping[str, Any] | str | os.PathLike[str]


class Reference(Protocol):
    """The values that one run of one of our graphs is compared with: "theirs".

    It has `values` and their `alignment`. The methods take our names and nodes, and their
    defaults suit a reference that knows nothing of how its values came about.
    """

    values: Mapping[str, Value]
    """By their names."""
    alignment: Alignment
    run: Run | None = None
    journal: Journal | None = None
    graph: Graph | None = None
    frames: Frames = ()
    resolution: Format = NO_FLOAT
    """The format that their floats were rounded to when they were saved, if any."""
    has_every_output: bool = False
    """Whether it is all of a run, so that an output which it lacks is a difference."""

    def __contains__(self, name: str) -> bool:
        match = self.alignment.matches.get(name)
        return match is not None and match.name in self.values

    @property
    def device_details(self) -> Details:
        """What is known of the device that made their values."""
        return self.journal.options.device_details if self.journal else {}

    def stored(self, name: str) -> Value:
        return self.values[self.alignment.matches[name].name]

    def held(self, name: str) -> Value:
        """Return their value wherever it lies, for its type and shape."""
        return self.stored(name)

    def value(self, name: str, ours: Value) -> Value:
        """Return their value, in our shape if only its layout sets them apart."""
        return self.alignment.layouts.arranged(name, ours, self.stored(name))

    def laid_out(self, name: str, ours: HostArray) -> HostArray:
        """Return a tensor of our shape in the layout of their value, for their nodes to read."""
        theirs = self.stored(name)
        return self.alignment.layouts.restored(name, ours, theirs) if is_tensor(theirs) else ours

    def compared_outputs(self, graph: Graph) -> list[str]:
        """Return the outputs of our graph that they hold too, as values or as weights."""
        weights = {pair.name for pair in self.alignment.weights}
        return [name for name in graph.outputs if name in self or name in weights]

    def producer(self, name: str) -> Node | None:
        """Return their node that gives the value that we call `name`."""
        match, graph = self.alignment.matches.get(name), self.graph
        return graph.producers.get(match.name) if match and graph else None

    def twin(self, node: Node) -> Node | None:
        """Return their node that gives a result of ours."""
        return next(filter(None, map(self.producer, node.outputs)), None)

    def remarks(self) -> Iterator[str]:
        """Yield sentences on how their values were read."""
        return self.alignment.layouts.remarks()

    def counterpart(
        self, name: str, region: Callable[[], Region] | None = None
    ) -> Counterpart | None:
        """Return what PyTorch does in the place of a value. For a culprit, give its `region`."""
        return None

    def explains_failure(self, region: Region) -> bool:
        """Whether their side has done what the last of some nodes fails at."""
        return False

    def hidden_terms(self, name: str) -> HostArray | None:
        """Return the size of what they round inside one node of ours, for each element."""
        return None

    def may_draw(self, node: Node) -> bool:
        """Whether their side may have drawn random numbers where a node of ours does."""
        return True

    def step_of(self, twin: Node) -> Step | None:
        """Return the step in which a node of theirs ran."""
        return None

    def was_replaced(self, name: str) -> bool:
        """Whether the user has put another value in the place of theirs."""
        return False

    def calls_of(self, node: Node, ours: Sequence[Frame]) -> Sequence[Frame] | None:
        """Return their runs of a node's bodies, or None if they cannot be set beside `ours`."""
        return None

    def inside(self, graph: Graph, ours: Mapping[str, Value], call: Frame) -> Reference:
        """Return the reference for one run of our body `graph`, from one of `calls_of`."""

    def overtake(self, ours: Journal, number: int) -> Iterator[None]:
        """Compute their values as far as one of our steps, and yield after each bit of work."""
        return iter(())

    def renewed(self) -> Reference:
        """Return this reference or, if Ctrl-C has cut it off from its run, one that can go on."""
        return self


@dataclass(eq=False)
class SavedValues(Reference):
    """Values without a model, from a file or a mapping."""

    values: Mapping[str, Value]
    alignment: Alignment
    in_branches: Mapping[str, Value]
    """Those that are named as values inside an If. It runs a branch once, so a name is enough."""
    resolution: Format = NO_FLOAT

    def remarks(self) -> Iterator[str]:
        yield from self.alignment.layouts.remarks()
        if self.resolution is SIX_DIGITS:
            yield "trtexec prints six digits, so an error that is smaller cannot show."

    def calls_of(self, node: Node, ours: Sequence[Frame]) -> Sequence[Frame] | None:
        names = (name for call in ours for name in _names_in_branches(node, call.graph))
        return ours if any(name in self.in_branches for name in names) else None

    def inside(self, graph: Graph, ours: Mapping[str, Value], call: Frame) -> Reference:
        matches = {n: Match(n, "name") for n in graph.producers if n in self.in_branches}
        alignment = replace(self.alignment, matches=matches, weights=[], unmatched=[])
        return replace(self, values=self.in_branches, alignment=alignment)


@dataclass(eq=False)
class RecordedRun(Reference):
    """One run of a graph in another `Run`. It grows with that run, unless that is sealed."""

    values: Values
    alignment: Alignment
    run: Run = field()
    journal: Journal = field()
    graph: Graph = field()
    frames: Frames = ()
    has_every_output = True
    evaluate: Evaluate | None = None
    _alignments: dict[tuple[Graph, Graph], Alignment] = field(default_factory=dict)

    def held(self, name: str) -> Value:
        return self.values.held(self.alignment.matches[name].name)

    def step_of(self, twin: Node) -> Step | None:
        return self.journal.step_of(twin, self.frames)

    def was_replaced(self, name: str) -> bool:
        theirs = self.alignment.matches[name].name
        return bool(self.journal.replacement(theirs, innermost(self.frames)))

    def calls_of(self, node: Node, ours: Sequence[Frame]) -> Sequence[Frame] | None:
        twin = self.twin(node)
        if not twin or (twin.op_type, twin.bodies.keys()) != (node.op_type, node.bodies.keys()):
            return None
        return self.journal.calls_of(twin, innermost(self.frames))

    def inside(self, graph: Graph, ours: Mapping[str, Value], call: Frame) -> Reference:
        values, pair = Values(self.journal.values_in(call), to_host), (graph, call.graph)
        if pair not in self._alignments:
            self._alignments[pair] = align(
                graph, lambda: Values(ours), values, call.graph, None, self.evaluate
            )
        frames, alignment = (*self.frames, call), self._alignments[pair]
        return replace(self, values=values, alignment=alignment, graph=call.graph, frames=frames)

    def overtake(self, ours: Journal, number: int) -> Iterator[None]:
        return self.run.overtake(ours, number)

    def renewed(self) -> Reference:
        if not self.run.sealed:
            self.run.recover()
        journal = self.run.journal
        if journal is self.journal:
            return self
        return replace(self, values=Values(journal.values, to_host), journal=journal)


def reference_for(ours: Run, side: Side | Run, names: Mapping[str, str] | None = None) -> Reference:
    """Read the other side. Some of its values must line up with ours."""
    graph, foreseen = ours.journal.graph, Foreseen(ours)

    def evaluate(node: Node, given: Callable[[str], Value]) -> dict[str, Value]:
        return evaluated(ours.engine, node, given)  # Looking at a run needs no engine.

    if isinstance(side, Trace):
        side = Run(journal_of(side), sealed=True)
    reference: Reference
    if isinstance(side, Run):
        theirs = side.journal
        alignment = align(
            graph, lambda: foreseen, Values(theirs.values, to_host), theirs.graph, names, evaluate
        )
        alignment = _with_inputs(alignment, {*ours.journal.feeds, *theirs.feeds} & {*graph.weights})
        reference = RecordedRun(
            Values(theirs.values, to_host), alignment, side, theirs, theirs.graph, evaluate=evaluate
        )
        if theirs.error or not theirs.ended:
            return reference
    else:
        values, resolution = _read(side, ours.journal, names)
        inner = {n for node in graph.nodes for n in _names_in_branches(node, *node.bodies.values())}
        inner -= {*graph.value_names, *(names if isinstance(names, Mapping) else ())}
        in_branches = {name: values.pop(name) for name in inner & values.keys()}
        alignment = align(graph, lambda: foreseen, values, None, names, evaluate)
        for match in alignment.matches.values():
            if isinstance(value := values[match.name], dict):
                _check_map(match.name, value)
        alignment = _with_inputs(alignment, {*ours.journal.feeds} & {*graph.weights})
        reference = SavedValues(values, alignment, in_branches, resolution)
        if in_branches:
            return reference
    if not (reference.compared_outputs(graph) or any(n in reference for n in graph.producers)):
        held = reference.graph.producers if reference.graph else reference.values
        raise InputError(
            "Nothing lines up: no computed value of the model is on the other side, by name or by "
            f"content. The model computes {listing(graph.producers)}; the other side has "
            f"{listing(held)}. To map its names to the model's, pass names={{'theirs': 'ours'}}."
        )
    return reference


def evaluated(engine: Engine, node: Node, given: Callable[[str], Value]) -> dict[str, Value]:
    """Return a node's results from these values, or nothing if it cannot run on them."""
    return recomputed(engine, [node], given, [*filter(None, node.outputs)]) or {}


def _names_in_branches(node: Node, *branches: Graph) -> Iterator[str]:
    """Yield the names that these bodies of an If compute, through any Ifs inside them."""
    for branch in branches if node.is_if else ():
        yield from branch.producers
        for inner in branch.nodes:
            yield from _names_in_branches(inner, *inner.bodies.values())


def _with_inputs(alignment: Alignment, fed: Set[str]) -> Alignment:
    """A weight that is only an input's default is an input once a run is given a value for it."""
    pairs = [
        pair for pair in alignment.weights if pair.name in fed and pair.name == pair.their_name
    ]
    inputs = {pair.name: Match(pair.name, "name") for pair in pairs}
    weights = [pair for pair in alignment.weights if pair.name not in inputs]
    return replace(alignment, matches={**alignment.matches, **inputs}, weights=weights)


class Foreseen(Mapping[str, Value]):
    """Our values. One that a paused run lacks comes from a second run, so that it stays paused."""

    def __init__(self, run: Run) -> None:
        self._run, self._journal = run, run.journal

    @cached_property
    def _ahead(self) -> Run:
        return self._run.again()

    def __getitem__(self, name: str) -> Value:
        journal = self._journal
        if not journal.ended and name not in journal.values and name in journal.graph.value_names:
            journal = self._ahead.journal
            while not journal.ended and name not in journal.values:
                self._ahead.advance(len(journal.stops))
        return to_host(journal.values[name])

    def __iter__(self) -> Iterator[str]:
        graph = self._journal.graph
        names = dict.fromkeys((*graph.weights, *graph.inputs, *graph.producers))
        return (name for name in names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _read(
    side: Side, ours: Journal, names: Mapping[str, str] | None
) -> tuple[dict[str, Value], Format]:
    """Return saved values, and the format that they were rounded to."""
    if isinstance(side, str | os.PathLike):
        graph = ours.graph
        known = (*graph.value_names, *(names if isinstance(names, Mapping) else ()))
        seen = {n: TensorType(v.dtype, None) for n, v in ours.values.items() if is_tensor(v)}
        types = {**dict.fromkeys(known), **seen, **graph.types}
        saved = read_saved(side, inputs=graph.required_inputs, outputs=graph.outputs, types=types)
        values = {name: value for name, value in saved.items() if value is not None}
        return values, SIX_DIGITS if isinstance(saved, Printed) else NO_FLOAT
    if not isinstance(side, Mapping):
        raise InputError(
            "Values to compare are a Trace, a mapping from names to arrays, or a path to saved "
            f"values, not {type(side).__name__}."
        )
    if odd := [name for name in side if not isinstance(name, str)]:
        raise InputError(f"Values to compare are named by strings, not by {odd[0]!r}.")
    storage = Storage()
    values = {
        name: value if _is_ours(value, ours.values.get(name)) else _copy(name, value, storage)
        for name, value in side.items()
        if value is not None
    }
    return values, NO_FLOAT


def _is_ours(given: Any, ours: Value) -> bool:
    """Whether it is the run's own array. That never changes, and the report says that it is."""
    return isinstance(ours, np.ndarray) and given is to_host(ours)


def _copy(name: str, given: Any, storage: Storage) -> Value:
    """Copy a caller's value. Even a read-only array can be a view of a buffer that is reused."""
    given = from_foreign(given)
    if isinstance(given, dict):
        return {
            key: deepcopy(from_foreign(item)) if _is_0d(item) else item
            for key, item in given.items()
        }
    if isinstance(given, tuple) and len(given) == 1 and _is_an_item(given[0]):
        return _copy(name, given[0], storage)  # What a forward hook gets from many a layer.
    if isinstance(given, list | tuple) and all(map(_is_an_item, given)):
        return [_copy(name, item, storage) for item in given]
    subject = f"value {name!r} to compare"
    return storage.copy(plain_array(given, f"The {subject}"), f"the {subject}")


def _check_map(name: str, given: dict[Any, Any]) -> None:
    """Hooks often save a dict of tensors, which is no ONNX map."""
    keys_alike = any(all(isinstance(key, kind) for key in given) for kind in (str, Integral))
    if not keys_alike or not all(np.isscalar(item) or _is_0d(item) for item in given.values()):
        raise InputError(
            f"The value {name!r} to compare is a dict, but not a map from strings or integers to "
            "single numbers or strings. Give each tensor in it a name of its own."
        )


def _is_0d(item: Any) -> bool:
    return is_tensor(item) and not item.shape


def _is_an_item(given: Any) -> bool:
    """Whether a list that holds this is a sequence, and not a tensor spelled as a list."""
    return isinstance(given, dict) or (is_tensor(given) and not isinstance(given, np.generic))
