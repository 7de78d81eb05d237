"""`onnxscope check`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from onnxscope.calls.opening import opened_calls
from onnxscope.calls.result import Calls
from onnxscope.cli.output import FINDING, FINE, say, say_json
from onnxscope.cli.running import node_json, recorded
from onnxscope.cli.settings import configured
from onnxscope.errors import InputError, ModelError
from onnxscope.health.report import birth_lines
from onnxscope.model.files import read_skeleton_or_file
from onnxscope.model.loading import load
from onnxscope.model.program import Graph, Node, Program
from onnxscope.model.validation import Validation
from onnxscope.ops.random import is_training
from onnxscope.recorded import Trace, journal_of
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.options import prepare
from onnxscope.text import count, printable
from onnxscope.trace.unexposed import Unexposed
from onnxscope.values import Value

_SHOWN = 20  # For each check.
_TRAINING_SHOWN = 3  # For each operator.


class Problem(NamedTuple):
    node: Node | None
    message: str


class Checks:
    """Each check's problems, or else why it could not be made."""

    def __init__(self, model: Path, **options: Any) -> None:
        self.found: dict[str, list[Problem] | str] = {}
        self.notes: list[str] = []
        self._training: list[Node] = []
        proto = read_skeleton_or_file(model)  # What is no model at all is bad input.
        program = self._loaded(model)
        validation = Validation(proto, program)
        self.found["checker"] = [Problem(*each) for each in validation.checker_problems()]
        self.found["shapes"] = [Problem(*each) for each in validation.inference_problems()]
        self.found |= dict.fromkeys(("operators", "run", "numerics"), "the model cannot be run")
        if program:
            self._training += _set_to_train(program.graph, {})
        if program and (engine := self._engine(program)):
            self.found["operators"] = [Problem(*each) for each in engine.problems(program.graph)]
            self._run(model, options)
        if self._training:
            self.notes.insert(0, _training_note(self._training))

    @property
    def problems(self) -> dict[str, list[Problem]]:
        return {check: found for check, found in self.found.items() if isinstance(found, list)}

    def _loaded(self, model: Path) -> Program | None:
        try:
            self.found["loading"] = []
            return load(model)
        except ModelError as error:
            self.found["loading"] = [Problem(None, str(error))]
            return None

    def _engine(self, program: Program) -> Engine | None:
        try:
            return prepare(program)
        except ModelError as error:
            self.found["operators"] = [Problem(None, str(error))]
            return None

    def _run(self, model: Path, options: dict[str, Any]) -> None:
        try:
            trace = recorded(model, **options)
        except InputError as error:
            if options["inputs"] or options["keep_float32"] or options["seed"] < 0:
                raise
            self.found |= dict.fromkeys(("run", "numerics"), str(error).rstrip("."))
            return
        self.found["run"], self.found["numerics"] = [], list(_harmful_births(trace))
        if trace.error:
            self.found["numerics"] = self.found["numerics"] or "the run did not reach its end"
            unsupported = {node.id for node, _ in self.problems["operators"] if node}
            if trace.error.node.id in unsupported:
                self.found["run"] = f"it gets only as far as {trace.error.node}"
            else:
                self.found["run"] = [Problem(trace.error.node, str(trace.error))]
        elif unexposed := journal_of(trace).unexposed:
            self.found["run"] = [*_when_unexposed(unexposed)]
        self.notes += trace.notes
        self._training += [s.node for s in trace.steps if is_training(s.node, s.inputs)]
        if options["inputs"] is None:
            self.notes.append("It ran on generated inputs. Pass real ones as --inputs.")


def check_file(
    model: Path, device: str, settings: Mapping[str, Any], as_json: bool, **options: Any
) -> int:
    (chosen,) = configured([device], settings)
    if isinstance(calls := opened_calls(model), Calls):
        if device != "cpu" or any(options.values()):
            raise InputError("Saved calls have their own inputs and settings. Pass only --json.")
        check = calls.check_cache()
        say(check.to_json() if as_json else check)
        return FINE if check.ok else FINDING
    checks = Checks(model, device=chosen, **options)
    problems = [(check, each) for check, found in checks.problems.items() for each in found]
    if as_json:
        rows = [{"check": c, **node_json(node), "message": text} for c, (node, text) in problems]
        skipped = {check: why for check, why in checks.found.items() if isinstance(why, str)}
        say_json({"ok": not problems, "problems": rows, "skipped": skipped, "notes": checks.notes})
    else:
        say("\n".join([*_lines(checks), *checks.notes]))
    return FINDING if problems else FINE


def _set_to_train(graph: Graph, around: Mapping[str, Value]) -> Iterator[Node]:
    """Yield the nodes whose attributes or constants ask for training mode, even if none runs."""
    constants: dict[str, Value] = defaultdict(bool, graph.weights)  # What is unknown counts as off.
    constants |= {name: around[name] for name in graph.captures}
    for node in graph.nodes:
        if node.operator == "Constant":
            constants |= dict.fromkeys(node.outputs, node.attributes.get("value", False))
        elif is_training(node, constants):
            yield node
        for body in node.bodies.values():
            yield from _set_to_train(body, constants)


def _training_note(nodes: Iterable[Node]) -> str:
    by_operator: dict[str, dict[int, str]] = defaultdict(dict)
    for node in nodes:  # The run has loaded the model anew, so only ids tell nodes apart.
        by_operator[node.op_type][node.id] = str(node)
    named: list[str] = []
    for found in by_operator.values():
        named += islice(found.values(), _TRAINING_SHOWN)
    more = sum(map(len, by_operator.values())) - len(named)
    others = f" and {count(more, 'other node')}" if more else ""
    return f"In training mode: {', '.join(named)}{others}. Export in evaluation mode."


def _when_unexposed(found: Unexposed) -> Iterator[Problem]:
    for fault in found.miscompilations:
        what = f"fails: {fault.failure}" if fault.failure else "is wrong"
        cure = f" Workaround: {code}" if (code := fault.optimization.workaround) else ""
        yield Problem(fault.node, f"With no value exposed, it {what}.{cure}")
    if found.failure and not found.miscompilations:
        yield Problem(None, f"With no value exposed, it fails: {found.failure}.")


def _harmful_births(trace: Trace) -> Iterator[Problem]:
    for birth in trace.health().births:
        if birth.harmful:
            yield Problem(birth.node, "\n".join(map(printable, birth_lines(birth))))


def _lines(checks: Checks) -> Iterator[str]:
    for check, found in checks.found.items():
        if isinstance(found, str):
            yield f"{check:10} not checked: {found}"
            continue
        yield f"{check:10} {count(len(found), 'problem') if found else 'ok'}"
        alike = defaultdict(list)
        for node, message in found:
            alike[message].append(node)
        for message, (node, *others) in islice(alike.items(), _SHOWN):
            who = f"{node} and {count(len(others), 'other node')}" if others else str(node)
            named = message if not node or who in message else f"{who}: {message}"
            yield from (f"  {line}" for line in named.split("\n"))
        if len(alike) > _SHOWN:
            yield "  and more, which --json lists"
