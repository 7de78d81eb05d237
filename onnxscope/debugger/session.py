"""`debug` and the `Debugger` that it returns."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from numpy.typing import DTypeLike

from onnxscope.cases.case import Case, expected_outputs, rtol_for
from onnxscope.comparing import one_run, opened_side
from onnxscope.comparison.mask import MaskOption
from onnxscope.comparison.reference import Side
from onnxscope.comparison.result import Comparison, open_blame
from onnxscope.debugger.breakpoints import Breakpoint, before_nodes
from onnxscope.debugger.cursor import Cursor
from onnxscope.debugger.wording import summary
from onnxscope.difference.tolerance import Tolerances
from onnxscope.display import Displayable
from onnxscope.errors import InputError, NodeError, checked_items
from onnxscope.model.loading import Model
from onnxscope.model.program import Node, Program
from onnxscope.pytorch.capturing import Capture, log_of
from onnxscope.pytorch.inputs import feeds_from
from onnxscope.recorded import Trace, journal_of, opened_subject
from onnxscope.recorder import model_and_inputs
from onnxscope.runtime.choice import DeviceChoice
from onnxscope.runtime.custom import NewOps
from onnxscope.runtime.feeds import Inputs
from onnxscope.runtime.options import options_from, prepare
from onnxscope.runtime.run import Run
from onnxscope.trace.journal import MAX_EVENTS, Journal
from onnxscope.trace.names import RunValues
from onnxscope.trace.steps import Frame, Step, Values
from onnxscope.values import Value
from onnxscope.why.element import Element


def debug(
    model: Model | Trace | Case,
    inputs: Inputs | None = None,
    *,
    device: DeviceChoice = "cpu",
    precision: DTypeLike | None = None,
    keep_float32: Iterable[str] = (),
    overrides: Mapping[str, Any] | None = None,
    expected: Side | None = None,
    against: Any = None,
    allow: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    names: Mapping[str, str] | None = None,
    mask: MaskOption = None,
    new_ops: NewOps | None = None,
    seed: int = 0,
    node_by_node: bool = False,
    memory_limit: int | None = None,
    max_events: int = MAX_EVENTS,
) -> Debugger:
    """Return a debugger, paused before the first node of a model or of a recorded run.

    Each value is compared with `expected` as `compare` would, with `allow`, `rtol`, `atol`, `names`
    and `mask`. The other options are `record`'s. A test case brings its inputs, expected outputs
    and tolerances, and a `Capture` its inputs.

    In place of `expected`, `against` runs the model a second time, in step with the first. It is
    a device, a precision, or a mapping of `record`'s options; the rest is as in the first run,
    but for `overrides`.
    """
    if against is not None and (expected is not None or names is not None):
        raise InputError("against makes the values to compare with, so it takes no expected=.")
    if isinstance(model, Case) and inputs is None and expected is None and against is None:
        outputs = expected_outputs(model)
        expected = outputs or None
        if rtol is None and atol is None:
            rtol, atol = rtol_for(model, outputs.values()), model.atol
    tolerances = Tolerances(rtol, atol, allow)
    theirs: Side | Run | None = opened_side(expected)
    if isinstance(model := opened_subject(one_run(model)), Trace):
        is_set = (inputs is not None, precision is not None, against is not None, device != "cpu")
        if any((*is_set, keep_float32, overrides, new_ops, seed, node_by_node)):
            raise InputError(
                "A Trace has its own inputs, device and other settings. For others, pass the model."
            )
        run = Run(journal_of(model))
        run = run if expected is None else run.with_every_value()
    else:
        model, inputs = model_and_inputs(model, inputs)
        kept = checked_items(keep_float32, str, "keep_float32", "names, globs or operators")
        options: dict[str, Any] = {"device": device, "node_by_node": node_by_node, "seed": seed}
        options |= {"precision": precision, "keep_float32": kept, "new_ops": new_ops}
        options |= {"memory_limit": memory_limit, "max_events": max_events}
        engine = prepare(model, **options)
        if inputs is None and isinstance(theirs, Capture):
            inputs = feeds_from(log_of(theirs), engine.program.graph, names)
        run = Run.start(engine, inputs, overrides=overrides, enters_bodies=True)
        if against is not None:
            theirs = _second_run(run.engine.program, inputs, options, against)
    cursor = Cursor(run)
    if theirs is not None:
        cursor.history.reference = open_blame(run, theirs, tolerances, names, mask)
    return Debugger(cursor)


def _second_run(
    program: Program, inputs: Inputs | None, options: Mapping[str, Any], against: Any
) -> Run:
    """Start the model once more, with `options` apart from those that `against` changes."""
    changes = options_from(against, "against", ("inputs", "overrides", "hooks"))
    inputs = changes.pop("inputs", inputs)
    of_the_run = {name: changes.pop(name) for name in ("overrides", "hooks") if name in changes}
    if "precision" in changes:
        changes.setdefault("keep_float32", ())
    return Run.start(prepare(program, **{**options, **changes}), inputs, **of_the_run)


class Debugger(Displayable):
    """Steps through a run, forwards and backwards. Get one from `debug`.

    A move returns when it has stopped: at its goal, a breakpoint, a failure, the end or Ctrl-C.
    Going back costs nothing and recomputes nothing. Any widget that shows the debugger follows.
    """

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._traces: dict[Journal, Trace] = {}

    @property
    def node(self) -> Node | None:
        """The node about to run. At the end, the node that failed, or None."""
        return stop.node if (stop := self._cursor.stop) else None

    @property
    def last(self) -> Step | None:
        """The step that `break_on` has stopped after, or else the one that finished last."""
        return self._cursor.subject or self._cursor.last

    @property
    def values(self) -> Mapping[str, Value]:
        """The values in scope at this position. Those of an ended branch can be read too."""
        with self._cursor.lock:
            return RunValues(self._cursor.by_name())

    @property
    def watches(self) -> Mapping[str, Value]:
        """The watched values that `values` has at this position."""
        with self._cursor.lock:
            return Values(self._cursor.watched())

    @property
    def stack(self) -> Sequence[Frame]:
        """The calls and loops around `node`, outermost first."""
        return list(self._cursor.frames)

    @property
    def position(self) -> int:
        """How many nodes have been entered. `goto` takes such a number."""
        return self._cursor.position

    @property
    def done(self) -> bool:
        """Whether this is the end of the run, by success or by failure."""
        return self._cursor.done

    @property
    def error(self) -> NodeError | None:
        """The failure at which the debugger stands, if it does."""
        return self._cursor.error

    @property
    def failure_path(self) -> Sequence[Step]:
        """The steps that shaped the failing node's operands, nearest first. Empty without `error`.

        It lists the nearest run of each node, and at most 200.
        """
        with self._cursor.lock:
            return self._cursor.failure_path()

    @property
    def trace(self) -> Trace:
        """All that has been computed so far, which can be ahead of this position."""
        return self._trace_of(self._cursor.journal)

    @property
    def traces(self) -> Sequence[Trace]:
        """Every run, oldest first: the original, then one for each `set_value`.

        The last is `trace`. So that they can be compared, the others are computed as far as it is.
        """
        with self._cursor.lock:
            return [self._trace_of(journal) for journal in self._cursor.history.journals()]

    @property
    def comparison(self) -> Comparison | None:
        """`trace` compared with `expected` or `against`, or None if neither was given."""
        with self._cursor.lock:
            return Comparison(blame) if (blame := self._cursor.history.reference) else None

    @property
    def breakpoints(self) -> Sequence[Breakpoint]:
        return list(self._cursor.breakpoints)

    def step(self) -> None:
        """Run one node, or enter its body if it has one."""
        self._move("step")

    def next(self) -> None:
        """Run one node, with any body that it has."""
        self._move("next")

    def finish(self) -> None:
        """Run until the enclosing call, branch or loop has ended."""
        self._move("finish")

    def resume(self) -> None:
        """Run to the next breakpoint, or to the end."""
        self._move("resume")

    def back(self) -> None:
        """Undo one `step`."""
        with self._cursor.changing():
            self._cursor.back()

    def resume_back(self) -> None:
        """Go back to the previous breakpoint hit, or to the start."""
        self._move("resume_back")

    def goto(self, index: int) -> None:
        """Go to a position, ignoring breakpoints. One past the end goes to the end."""
        if not hasattr(index, "__index__") or index < 0:
            raise InputError(f"A position is a whole number from 0, not {index!r}.")
        with self._cursor.changing(), suppress(KeyboardInterrupt):
            self._cursor.goto(operator.index(index))

    def restart(self) -> None:
        """Go back to the start. Breakpoints stay."""
        self.goto(0)

    def break_at(
        self, name: str | Node | None = None, *, op: str | None = None, scope: str | None = None
    ) -> Breakpoint:
        """Stop before the nodes that match: by name, output, operator, scope or glob.

        `scope` keeps only the nodes inside it. On its own, it stops where the run enters the scope.
        """
        return self._add(before_nodes(self._cursor.journal.graph, name, op, scope))

    def break_on(self, what: str | Callable[[Step], object]) -> Breakpoint:
        """Stop just after a step that makes "nan", is a culprit ("mismatch") or fits a predicate.

        "overflow" stops after one that makes an infinity from finite elements. A predicate is
        called with each `Step` that the debugger passes, in either direction.
        """
        return self._add(self._cursor.condition(what))

    def clear_breakpoints(self, *breakpoints: Breakpoint) -> None:
        """Remove the given breakpoints, or all of them."""
        with self._cursor.changing():
            kept = [b for b in self._cursor.breakpoints if breakpoints and b not in breakpoints]
            self._cursor.breakpoints = kept

    def watch(self, name: str) -> None:
        """Keep a value in sight: in `watches`, in the widget and in this object's text."""
        with self._cursor.changing():
            self._cursor.watch(name)

    def unwatch(self, name: str) -> None:
        with self._cursor.changing():
            self._cursor.unwatch(name)

    def why(self, name: str, index: Any = None) -> Element:
        """Return one element of one of `values`, with its terms, as `Trace.why` does."""
        with self._cursor.lock:
            return self._cursor.why(name, index)

    def set_value(self, name: str, array: Any) -> None:
        """Replace a value in scope. A new run starts from here; the old one stays in `traces`."""
        with self._cursor.changing():
            self._cursor.set_value(name, array)

    def __repr__(self) -> str:
        with self._cursor.lock:
            return summary(self._cursor)

    def _move(self, move: str) -> None:
        with self._cursor.changing(), suppress(KeyboardInterrupt):
            self._cursor.move(self._cursor.goal(move))

    def _trace_of(self, journal: Journal) -> Trace:
        return self._traces.setdefault(journal, Trace(journal))

    def _add(self, point: Breakpoint) -> Breakpoint:
        with self._cursor.changing():
            return self._cursor.add_breakpoint(point)


def cursor_of(debugger: Debugger) -> Cursor:
    """Give the other layers what the public interface does not promise."""
    return debugger._cursor
