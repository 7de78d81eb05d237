"""Try each means of pairing, the surest first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from onnxscope.comparison.alignment.pairs import Alignment, Match, WeightPair
from onnxscope.model.program import Graph
from onnxscope.values import HostArray, Value


def align(
    graph: Graph,
    our_values: Callable[[], Mapping[str, Value]],
    theirs: Mapping[str, Value],
    their_graph: Graph | None,
    names: Mapping[str, str] | None,
) -> Alignment:
    """Pair the top-level values of `graph` with `theirs`. The result is empty if none lines up."""
    pairs = {name: Match(name, "name") for name in theirs if name in graph.value_names}
    pairs |= {ours: Match(foreign, "names") for foreign, ours in (names or {}).items()}

    def arrays(name: str) -> tuple[HostArray, HostArray]:
        return graph.weights[name], theirs[pairs[name].name]

    used = {match.name for match in pairs.values()}.union(
        their_graph.weights if their_graph else ()
    )
    return Alignment(
        {name: match for name, match in pairs.items() if name not in graph.weights},
        [WeightPair(n, m.name, partial(arrays, n)) for n, m in pairs.items() if n in graph.weights],
        [name for name in theirs if name not in used],
        their_graph is not None and _wiring(graph) == _wiring(their_graph),
    )


def _wiring(graph: Graph) -> list[object]:
    return [(node.op_type, node.inputs, node.outputs) for node in graph.nodes]
