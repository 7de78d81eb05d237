"""Read the user's `names`, which map foreign names to ours."""

from __future__ import annotations

from collections.abc import Mapping

from onnxscope.comparison.alignment.pairs import Match
from onnxscope.comparison.alignment.samples import fit
from onnxscope.comparison.alignment.scopes import Scopes
from onnxscope.comparison.alignment.side import Side
from onnxscope.errors import InputError
from onnxscope.model.selection import matching, module_path
from onnxscope.text import listing, suggestion
from onnxscope.values import Value, is_tensor

_USAGE = "names maps the other side's names to the model's, as {'fc1': '/fc1/Gemm_output_0'} does"


def given_matches(names: object, ours: Side, theirs: Mapping[str, Value]) -> dict[str, Match]:
    """Return the pairs that the user asked for, by our name."""
    if names is None:
        return {}
    if not isinstance(names, Mapping):
        raise InputError(f"{_USAGE}, but is a {type(names).__name__}.")
    targets = _Targets(ours)
    matches: dict[str, Match] = {}
    for foreign, target in names.items():
        if not (isinstance(foreign, str) and isinstance(target, str)):
            raise InputError(f"{_USAGE}, but holds {foreign!r}: {target!r}.")
        known = foreign in theirs and targets.knows(target)
        if not known and target in theirs and targets.knows(foreign):
            raise InputError(
                f"names looks reversed: its keys are the other side's names and its values the "
                f"model's. Write {{{target!r}: {foreign!r}}}."
            )
        if foreign not in theirs:
            hint = suggestion(foreign, theirs) or f" It has {listing(theirs)}."
            raise InputError(f"names has the key {foreign!r}, which the other side lacks.{hint}")
        name = targets.value(target, theirs[foreign])
        if name in matches:
            raise InputError(
                f"names maps both {matches[name].name!r} and {foreign!r} to {name!r}. Keep one."
            )
        matches[name] = Match(foreign, "names")
    return matches


class _Targets:
    """What a name of ours can be: a value's, a node's or a scope's, in that order."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._scopes = Scopes(side)
        self._nodes: dict[str, list[str]] = {}
        for node in side.graph.nodes:
            if node.name and any(node.outputs):
                self._nodes.setdefault(node.name, []).append(next(filter(None, node.outputs)))

    def knows(self, name: str) -> bool:
        named = name in self._side.graph.value_names or name in self._nodes
        return named or bool(self._scope(name))

    def value(self, name: str, partner: Value) -> str:
        if name in self._side.graph.value_names:
            return name
        if name in self._nodes:
            subject, candidates = "several nodes", self._nodes[name]
        elif path := self._scope(name):
            subject, candidates = "a scope", self._scopes.exits(path)
        else:
            known = {*self._side.graph.value_names, *self._nodes, *self._scopes.nodes}
            raise InputError(
                f"names maps to {name!r}, but the model has no such value, node or scope."
                f"{suggestion(name, known)}"
            )
        if len(candidates) > 1 and is_tensor(partner):
            candidates = [n for n in candidates if fit(self._side.tensor(n), partner)] or candidates
        if len(candidates) != 1:
            raise InputError(
                f"names maps to {name!r}, {subject} with no single result: it gives "
                f"{listing(candidates)}. Name a value instead."
            )
        return candidates[0]

    def _scope(self, name: str) -> str | None:
        """Return the outermost top-level scope that the name selects, unless there are several."""
        found = {*map(module_path, matching(self._side.graph, f"scope:{name}").values())}
        paths = found & self._scopes.nodes.keys()
        depth = min((path.count(".") for path in paths), default=0)
        outermost = [path for path in paths if path.count(".") == depth]
        return outermost[0] if len(outermost) == 1 else None
