"""Run the original model and the drafts of a repair, in this process or in an executor's."""

from __future__ import annotations

import threading
import uuid
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from onnxscope.comparison.mask import Mask, MaskOption
from onnxscope.errors import InputError, NodeError
from onnxscope.model.declared import element_type
from onnxscope.model.draft import Draft
from onnxscope.model.loading import Model
from onnxscope.model.program import Graph, Node, Program
from onnxscope.ops.random import draws
from onnxscope.repairing.opsets import originals_of
from onnxscope.runtime.casts import HALVES, in_width
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.interpreter import Interpreter, Scope
from onnxscope.runtime.options import prepare
from onnxscope.runtime.run import Run
from onnxscope.trace.extents import NAN, kinds_in
from onnxscope.values import HostArray, Value, to_host

if TYPE_CHECKING:
    from onnxscope.repairing.bench import Bench

Choice: TypeAlias = Hashable
"""What stays in float32, in an editor's own terms. It travels to the workers."""
Feeds: TypeAlias = Mapping[str, Value]
_SLACK = 10  # Times the original's steps. Rounding can keep a loop from ever ending.


class Editor(Protocol):
    """One kind of repair. Each worker makes its own, and only the caller's searches."""

    title: str
    """What the result is, to follow "repaired": "in float16", or "from its quantized copy"."""
    base: Program
    """The original, at the opset of the drafts."""

    def draft(self, choice: Any) -> Draft:
        """Return the model in which that stays in float32."""

    def survey(self, run: Run) -> Any:
        """Return what `search` needs to know of a run of the original. It is pickled."""

    def search(self, bench: Bench) -> Choice:
        """Return the least choice that meets the goal, or else the nearest.

        It is called again if that fails on the samples held back, or in ONNX Runtime.
        """

    def kept(self, choice: Any) -> Mapping[Node, str]:
        """Return the original's nodes that stay in float32, each with a phrase that says why."""

    def notes(self, choice: Any) -> list[str]:
        """Return sentences for the report."""


@dataclass(frozen=True, eq=False)
class Job:
    """What a worker needs. It holds only what can be pickled."""

    model: Model
    editor: Callable[[Draft, Program], Editor]
    mask: MaskOption
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self) -> Worker:
        return Worker(self)


class Baseline(NamedTuple):
    """What the original model makes of a sample."""

    outputs: dict[str, Value]
    masks: dict[str, HostArray | None]
    steps: int
    survey: Any


class Worker:
    """Does tasks. Each is a method of it, followed by the arguments."""

    def __init__(self, job: Job) -> None:
        self.original = Draft.open(job.model)
        self.program = self.original.program()
        self._baseline, self._mask = prepare(self.program), job.mask
        self._baseline.check()
        self.editor = job.editor(self.original, self.program)
        graph = self.program.graph
        # A draft's nodes have the original's names, or those that inlining gave them.
        self.random = _random_nodes(graph, graph) | _random_nodes(self.editor.base.graph, graph)
        self._lock, self._last = threading.Lock(), dict[Choice, Engine]()

    def __call__(self, task: tuple[Any, ...]) -> Any:
        return task[0](self, *task[1:])

    def baseline(self, feeds: Feeds, name: str) -> Baseline:
        run = Run.start(self._baseline, feeds, timed=False).finish()
        journal = run.journal
        if journal.error:
            raise InputError(f"The original model fails on sample {name}. {journal.error}")
        outputs = {n: to_host(journal.values[n]) for n in journal.graph.outputs}
        for output, value in outputs.items():
            if NAN in kinds_in([value]):
                raise InputError(
                    f"The original model itself gives NaN in {output!r} on sample {name}, so there "
                    "is nothing to hold a repair to. record(model, inputs).health() tells why."
                )
        mask = Mask(self._mask, journal)
        masks = {output: mask.kept(output, value) for output, value in outputs.items()}
        return Baseline(outputs, masks, len(journal.stops), self.editor.survey(run))

    @np.errstate(all="ignore")
    def outputs(self, choice: Choice, feeds: Feeds, steps: int) -> dict[str, Value] | str:
        """Return what a draft gives, or why it gives nothing. The original took `steps`."""
        engine, scope = self._engine(choice), Scope()
        graph = engine.program.graph
        running = Interpreter(engine, release=True).run_graph(graph, as_fed(graph, feeds), scope)
        try:
            deque(islice(running, _SLACK * (steps + sum(1 for _ in graph.walk()))), maxlen=0)
            if unfinished := next(running, None):
                return f"It does not end: it is still at {unfinished[0]}."
        except NodeError as error:
            return str(error)
        return {name: to_host(scope[name]) for name in graph.outputs}

    def _engine(self, choice: Choice) -> Engine:
        with self._lock:
            if choice not in self._last:
                self._last.clear()
                program = self.editor.draft(choice).program(self.random)
                # Else its engine would keep a float32 copy of every weight.
                saved = _weight_bytes(self.program) - _weight_bytes(program)
                self._last[choice] = prepare(program, memory_limit=max(saved, 0))
            return self._last[choice]


def _weight_bytes(program: Program) -> int:
    return sum(tensor.nbytes for tensor in program.graph.tensors())


def _random_nodes(graph: Graph, original: Graph) -> dict[tuple[str, str], list[int]]:
    """Return the original's ids for the nodes that draw random numbers, as `load` takes them."""
    ids: dict[tuple[str, str], list[int]] = {}
    for node, old in sorted(originals_of(graph, original).items(), key=lambda pair: pair[0].id):
        if draws(node) and not node.bodies:
            ids.setdefault((node.op_type, node.outputs[0]), []).append(old.id)
    return ids


def as_fed(graph: Graph, feeds: Feeds) -> dict[str, Value]:
    """Round the inputs that a draft takes in half precision."""
    dtypes = {name: element_type(graph.types.get(name)) for name in feeds}
    return {
        name: in_width(value, dtype)
        if (dtype := dtypes[name]) is not None and dtype in HALVES
        else value
        for name, value in feeds.items()
    }
