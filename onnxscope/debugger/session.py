"""`debug` and the `Debugger` that it returns."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from numpy.typing import DTypeLike

from onnxscope.cases.case import Case, expected_outputs, rtol_for
from onnxscope.comparison.padding import Mask
from onnxscope.comparison.result import Comparison, open_blame
from onnxscope.comparison.sides import Side
from onnxscope.comparison.tolerance import Tolerances
from onnxscope.debugger.breakpoints import Breakpoint, before_nodes
from onnxscope.debugger.cursor import Cursor
from onnxscope.display import Displayable
from onnxscope.errors import InputError, NodeError
from onnxscope.model.loading import Model
from onnxscope.model.program import Node
from onnxscope.runtime.custom import NewOps
from onnxscope.runtime.feeds import Inputs
from onnxscope.runtime.recording import Recording, set_up
from onnxscope.trace.steps import Frame, Step, Values
from onnxscope.trace.trace import Trace, journal_of
from onnxscope.values import Value

_PATH_SHOWN = 5


def debug(
    model: Model | Trace | Case,
    inputs: Inputs | None = None,
    *,
    device: str = "cpu",
    precision: DTypeLike | None = None,
    keep_float32: Iterable[str] = (),
    expected: Side | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    names: Mapping[str, str] | None = None,
    mask: Mask = None,
    new_ops: NewOps | None = None,
    seed: int = 0,
) -> Debugger:
    """Return a debugger, paused before the first node of a model or of a recorded run.

    Each value is compared with `expected` as `compare` would, with `rtol`, `atol`, `names` and
    `mask`. The other options are `record`'s. A test case brings its inputs, expected outputs and
    tolerances.
    """
    if isinstance(model, Case) and inputs is None and expected is None:
        outputs = expected_outputs(model)
        expected = outputs or None
        if rtol is None and atol is None:
            rtol, atol = rtol_for(model, outputs.values()), model.atol
    if isinstance(model, Trace):
        if (
            inputs is not None
            or device != "cpu"
            or precision is not None
            or keep_float32
            or new_ops
            or seed
        ):
            raise InputError(
                "A Trace has its own inputs, device and other settings. For others, pass the model."
            )
        cursor = Cursor(journal_of(model))
    else:
        setup = set_up(
            model, inputs, device, new_ops, seed, precision=precision, keep_float32=keep_float32
        )
        recording = Recording(setup)
        recording.advance()
        cursor = Cursor(recording.journal, recording)
    if expected is not None:
        cursor.blame = open_blame(cursor.journal, expected, Tolerances(rtol, atol), names, mask)
    return Debugger(cursor)


class Debugger(Displayable):
    """Steps through a run, forwards and backwards. Get one from `debug`.

    A move returns when it has stopped: at its goal, a breakpoint, a failure, the end or Ctrl-C.
    Going back costs nothing and recomputes nothing. Any widget that shows the debugger follows.
    """

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._trace = Trace(cursor.journal)

    @property
    def node(self) -> Node | None:
        """The node about to run. At the end, the node that failed, or None."""
        return stop.node if (stop := self._cursor.stop) else None

    @property
    def last(self) -> Step | None:
        """The step that finished most recently before this position."""
        return self._cursor.last

    @property
    def values(self) -> Mapping[str, Value]:
        """The values in scope at this position."""
        with self._cursor.lock:
            return Values(self._cursor.values())

    @property
    def watches(self) -> Mapping[str, Value]:
        """The watched values that are in scope at this position."""
        with self._cursor.lock:
            values = self._cursor.values()
            return Values({name: values[name] for name in self._cursor.watches if name in values})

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
        if journal_of(self._trace) is not self._cursor.journal:
            self._trace = Trace(self._cursor.journal)
        return self._trace

    @property
    def comparison(self) -> Comparison | None:
        """`trace` compared with `expected`, or None if none was given."""
        with self._cursor.lock:
            return Comparison(self._cursor.blame) if self._cursor.blame else None

    @property
    def breakpoints(self) -> Sequence[Breakpoint]:
        return list(self._cursor.breakpoints)

    def step(self) -> None:
        """Run one node, or enter its body if it has one."""
        self._forward("step")

    def next(self) -> None:
        """Run one node, with any body that it has."""
        self._forward("next")

    def finish(self) -> None:
        """Run until the enclosing call, branch or loop has ended."""
        self._forward("finish")

    def resume(self) -> None:
        """Run to the next breakpoint, or to the end."""
        self._forward("resume")

    def back(self) -> None:
        """Undo one `step`."""
        with self._cursor.changing():
            self._cursor.back()

    def resume_back(self) -> None:
        """Go back to the previous breakpoint hit, or to the start."""
        with self._cursor.changing():
            self._cursor.backward_to_breakpoint()

    def goto(self, index: int) -> None:
        """Go to a position, ignoring breakpoints. One past the end goes to the end."""
        if not hasattr(index, "__index__") or index < 0:
            raise InputError(f"A position is a whole number from 0, not {index!r}.")
        with self._cursor.changing(), suppress(KeyboardInterrupt):
            self._cursor.goto(operator.index(index))

    def restart(self) -> None:
        """Go back to the start. Breakpoints stay."""
        self.goto(0)

    def break_at(self, name: str | Node | None = None, *, op: str | None = None) -> Breakpoint:
        """Stop before the nodes that match a name, a glob or an output's name, or an operator."""
        return self._add(before_nodes(self._cursor.journal.graph, name, op))

    def break_on(self, what: str | Callable[[Step], object]) -> Breakpoint:
        """Stop just after a step that makes "nan", is a culprit ("mismatch") or fits a predicate.

        A predicate is called with each `Step` that the debugger passes, in either direction.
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

    def set_value(self, name: str, array: Any) -> None:
        """Replace a value in scope. A new run starts from here; the old `trace` stays whole."""
        with self._cursor.changing():
            self._cursor.set_value(name, array)

    def __repr__(self) -> str:
        cursor, setup = self._cursor, self._cursor.journal.setup
        if cursor.error:
            state = f"stopped by a failure\n{cursor.error}"
        elif cursor.done:
            state = "at the end of the run"
        else:
            state = f"at position {cursor.position:,}, before {self.node}"
        lines = [f"Debugger of {setup.program.name} on {setup.device}, {state}"]
        if not cursor.error:
            lines += [f"  inside {f.node}, iteration {f.iteration}" for f in reversed(self.stack)]
        if path := self.failure_path:
            lines.append("Its operands come from, nearest first:")
            lines += [f"  {step}" for step in path[:_PATH_SHOWN]]
            lines += ["  and more, in failure_path"] * (len(path) > _PATH_SHOWN)
        if cursor.watches:
            lines.append(f"Watching {self.watches}")
        if setup.feeds_generated:
            lines.append("The inputs were generated from their declared types.")
        if (comparison := self.comparison) and (comparison.culprits or cursor.done):
            lines.append(str(comparison))
        return "\n".join(lines)

    def _forward(self, move: str) -> None:
        with self._cursor.changing(), suppress(KeyboardInterrupt):
            self._cursor.forward(self._cursor.goal(move))

    def _add(self, point: Breakpoint) -> Breakpoint:
        with self._cursor.changing():
            self._cursor.breakpoints.append(point)
        return point


def cursor_of(debugger: Debugger) -> Cursor:
    """Give the other layers what the public interface does not promise."""
    return debugger._cursor
