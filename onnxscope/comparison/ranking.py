"""Rank culprits by what each one's own error does to the outputs.

A few are each tried alone. Many are first tried together: each run adds all their errors with
random signs, and a culprit's share is what follows its sign from run to run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.confirmation import (
    Harm,
    in_our_terms,
    own_result,
    place_to_try,
    run_on,
    with_own_error,
)
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.recompute import recomputed
from onnxscope.comparison.rounding.trials import Trials
from onnxscope.difference.arithmetic import Arithmetic
from onnxscope.difference.bounds import quantizes
from onnxscope.model.program import Node
from onnxscope.progress import progress
from onnxscope.runtime.interpreter import Compute
from onnxscope.runtime.run import Run
from onnxscope.trace.steps import Values
from onnxscope.values import HostArray, Value, holds_floats

_TOGETHER, _ALONE = 22, 16  # Runs. Working out the errors to add takes one more.
_DAMPING = 0.25  # Small errors add up, where large ones would disturb each other.
_ELEMENTS = 1 << 17


@np.errstate(all="ignore")
def harms(blame: Blame) -> dict[Finding, float]:
    """Return each culprit's harm, or nothing if that cannot be told or there is no need."""
    # The runs show nothing of a miscompilation, and it has been seen to change the outputs.
    certain = {each: math.inf for each in blame.culprits() if each.optimization}
    culprits = [each for each in blame.culprits() if each not in certain]
    first_of: dict[tuple[object, ...], Finding] = {}
    places = {}
    for finding in culprits:  # The iterations of a loop are all tried at its outputs.
        track, names = place_to_try(blame, finding)
        places[finding] = first_of.setdefault((track, *names), finding)
    outputs = [name for name in blame.top.graph.outputs if name in blame.other]
    if len(first_of) < 2 or blame.unfinished() or not outputs:
        return certain
    with progress("Ranking the culprits", "run") as on_run:
        found = _Experiment(blame, outputs, on_run).harms([*first_of.values()])
    return certain | {finding: found[place] for finding, place in places.items()}


class _Experiment:
    """Adds culprits' errors to one run: theirs, unless there is none or it is the coarse one."""

    def __init__(
        self, blame: Blame, outputs: Sequence[str], on_run: Callable[[int, int], None] | None
    ) -> None:
        self._blame, self._on_run, self._runs = blame, on_run, 0
        other = blame.other
        self._in_theirs = bool(other.run and _is_quantized(other.run) <= _is_quantized(blame.run))
        self._run = other.run if other.run and self._in_theirs else blame.run
        self._outputs = {
            n: other.alignment.matches[n].name if self._in_theirs else n for n in outputs
        }
        right = {name: blame.top.our(name) for name in outputs}
        if self._in_theirs:
            right = {name: other.value(name, value) for name, value in right.items()}
        self._harm = Harm(blame, right)

    def harms(self, culprits: Sequence[Finding]) -> dict[Finding, float]:
        if len(culprits) <= _TOGETHER + _ALONE:
            return {each: _length(self._alone(each, len(culprits))) for each in culprits}
        shared, chosen = Trials(self._blame.run.engine, self._blame.top, Arithmetic()), {*culprits}
        in_order = filter(chosen.__contains__, self._blame.findings)
        errors = {each: found for each in in_order if (found := self._error(each, shared))}
        # What cannot be added, such as a NaN or another index, is likely to do the most harm.
        others = [each for each in culprits if each not in errors]
        harms = dict.fromkeys(others, math.inf)
        tried = others[: _ALONE // 2 if errors else _TOGETHER + _ALONE]
        harms |= {each: _length(self._alone(each)) for each in tried}
        return harms | (self._estimates(errors, _ALONE - len(tried)) if errors else {})

    def _estimates(
        self, errors: Mapping[Finding, tuple[Node, int, HostArray]], alone: int
    ) -> dict[Finding, float]:
        """Estimate each harm from runs with all errors, and then measure the likeliest ones."""
        culprits, damping = [*errors], 1 if _is_quantized(self._run) else _DAMPING
        shape = _TOGETHER, len(culprits)
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), shape)
        runs = [self._together([*errors.values()], row * damping) for row in signs]
        size = max((len(run) for run in runs if run is not None), default=0)
        step = size // _ELEMENTS + 1

        def thinned(errors: HostArray) -> HostArray:
            return errors[::step] * math.sqrt(step)

        effects = np.zeros((len(runs), -(-size // step)), np.float32)
        for number, run in enumerate(runs):
            effects[number] = 0 if run is None else thinned(run) / damping
        guesses = np.array([10 ** (-each.local_sqnr / 10) for each in culprits])
        measured: dict[Finding, float] = {}
        while True:
            squares = _squared_shares(effects, signs, guesses)
            estimates = dict(zip(culprits, np.sqrt(squares).tolist(), strict=True))
            left = [each for each in culprits if each not in measured]
            if len(measured) >= alone or not left:
                return estimates | measured
            likeliest = max(left, key=estimates.__getitem__)
            measured[likeliest] = _length(effect := self._alone(likeliest))
            if effect is not None and size:
                effects -= np.outer(signs[:, culprits.index(likeliest)], thinned(effect))

    def _error(self, finding: Finding, shared: Trials) -> tuple[Node, int, HostArray] | None:
        """Return what to add to which result of which node, if that can be done."""
        track, names = place_to_try(self._blame, finding)
        if names != [name := finding.value]:
            return None
        ours = own_result(self._blame, track, name, None if track.frames else shared)
        node = finding.node
        theirs = track.other.value(name, track.our(name))
        if not _can_be_added(ours, theirs):
            return None
        error = np.where(ours == theirs, 0, theirs.astype(np.float32) - ours)
        if self._in_theirs:
            error = track.other.laid_out(name, -error)
            node, name = finding.other_node or node, finding.other_name or name
        if node.bodies or name not in node.outputs or not np.isfinite(error).all():
            return None
        return node, node.outputs.index(name), error

    def _alone(self, finding: Finding, of: int = _TOGETHER + _ALONE) -> HostArray | None:
        self._count(of)
        if self._in_theirs:
            return self._harm.errors(with_own_error(self._blame, finding))
        track, names = place_to_try(self._blame, finding)
        wrong = {}
        for name in names:
            ours, again = track.our(name), own_result(self._blame, track, name)
            wrong[name] = theirs = track.other.value(name, ours)
            if _can_be_added(ours, again, theirs):
                moved = theirs + (ours.astype(np.float32) - again)
                wrong[name] = np.where(again == theirs, ours, moved)
        return self._harm.errors(run_on(self._run, track.frames, wrong, self._outputs))

    def _together(
        self, errors: Sequence[tuple[Node, int, HostArray]], factors: HostArray
    ) -> HostArray | None:
        self._count(_TOGETHER + _ALONE)
        added: dict[Node, list[tuple[int, HostArray, float]]] = {}
        for (node, position, error), factor in zip(errors, factors, strict=True):
            added.setdefault(node, []).append((position, error, factor))

        def tamper(node: Node, operands: Sequence[Value], kernel: Compute) -> list[Value]:
            results = [*kernel(operands)]
            for position, error, factor in added.get(node, ()):
                if (result := results[position]).size == error.size:
                    results[position] = result + error.reshape(result.shape) * factor
            return results

        journal, wanted = self._run.journal, [*self._outputs.values()]
        given = Values(journal.values).__getitem__
        made = recomputed(self._run.engine.plain, journal.graph.nodes, given, wanted, tamper)
        if made and self._in_theirs:
            made = in_our_terms(self._blame, made)
        return self._harm.errors(made)

    def _count(self, of: int) -> None:
        self._runs += 1
        if self._on_run:
            self._on_run(self._runs, of)


def _squared_shares(effects: HostArray, signs: HostArray, guesses: HostArray) -> HostArray:
    """Return the squared length of the part of the runs' effects that follows each sign.

    Where that is no more than chance gives, it leans on `guesses`, which are only proportions.
    """
    gram, pairs = (effects @ effects.T).astype(float), len(effects) * (len(effects) - 1)
    total = np.trace(gram) / len(effects)
    np.fill_diagonal(gram, 0)  # A run agrees with itself whatever the signs are.
    shares = ((gram @ signs) * signs).sum(0) / pairs
    chance = 2 * np.square(gram).sum() / pairs**2
    guesses = np.nan_to_num(guesses * (total / guesses.sum()), posinf=0)
    trust = np.where(shares > 3 * math.sqrt(chance), 1, guesses**2 / (guesses**2 + (chance or 1)))
    return np.asarray(np.maximum(trust * shares + (1 - trust) * guesses, 0))


def _can_be_added(*values: Value) -> bool:
    are_floats = all(map(holds_floats, values))
    return are_floats and len({value.shape for value in values}) == 1


def _is_quantized(run: Run) -> bool:
    return any(map(quantizes, run.journal.graph.walk()))


def _length(errors: HostArray | None) -> float:
    return math.inf if errors is None else float(np.linalg.norm(errors))
