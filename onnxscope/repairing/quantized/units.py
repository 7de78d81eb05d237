"""Cut the original at the values that the candidate shares, into units that can be put back."""

from __future__ import annotations

from collections.abc import Container, Iterable, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnxscope.comparison.alignment.side import ACTIVATIONS, DEQUANTIZE, QUANTIZE, Side
from onnxscope.model.program import Graph, Node
from onnxscope.ops.registry import has_trait
from onnxscope.repairing.quantized.codes import holds_codes, is_quantized
from onnxscope.repairing.quantized.pairing import Pairs


@dataclass(frozen=True)
class Link:
    """The forms that one of the original's values takes in the candidate."""

    first: str
    """The one that is computed. The others come from quantizing and dequantizing it."""
    forms: tuple[str, ...]
    read: str
    """The float form that a restored node reads, while the node that makes it is not restored."""
    dequantizer: Node | None
    """If `first` holds codes, a node that has their scale."""

    @property
    def rounded(self) -> tuple[str, ...]:
        """The forms that only a quantized node has reason to read."""
        return (self.first,) if self.dequantizer else self.forms[1:]


@dataclass(frozen=True)
class Unit:
    """Nodes of the original that are put back together, for a quantized part of the candidate."""

    nodes: frozenset[Node]
    is_interior: bool
    """Whether it is quantized only by the values around it, so that alone it changes nothing."""
    neighbours: frozenset[Node]
    """The nodes that make what it reads, and that read what it makes."""


class _Part(NamedTuple):
    """Shared values, the original's nodes that make them, and how the candidate makes them."""

    names: list[str]
    nodes: set[Node]
    saturated: list[str]
    """The values whose Relu or Clip it has dropped, because quantizing does that work."""
    rounds: bool
    """Whether it has a quantized operator or weight, or rounds an output of the graph."""
    reads_rounded: bool


class Cut:
    """One graph of the original and the candidate's for it, with their shared values and units.

    `captured` names the quantized values and weights of the graphs around the candidate's.
    """

    def __init__(
        self, ours: Graph, theirs: Graph, pairs: Pairs, captured: Set[str] = frozenset()
    ) -> None:
        self.ours, self.theirs = ours, theirs
        mine, self._other = Side(ours, dict), Side(theirs, dict)
        self.links = self._links(pairs, mine.static)
        self._forms = {form for link in self.links.values() for form in link.forms}
        self._rounded = {form for link in self.links.values() for form in link.rounded}
        self._stored = {*captured, *(n for n, w in self._other.constants.items() if holds_codes(w))}
        inner = self._stored | {n for n, node in theirs.producers.items() if is_quantized(node)}
        self.bodies: dict[tuple[str, str, str], Cut] = {}
        """By an output of each side's node, and the attribute."""
        entered, partners = set[Node](), dict(pairs.values)
        for name, key, body_pairs in pairs.bodies:
            node, twin = ours.producers[name], theirs.producers[partners[name]]
            cut = Cut(node.bodies[key], twin.bodies[key], body_pairs, inner)
            self.bodies[name, partners[name], key] = cut
            entered.add(node)
        self.units: list[Unit] = self._cut(mine.fixed, entered)
        """Those of the bodies too."""
        self.units += (unit for body in self.bodies.values() for unit in body.units)

    def _links(self, pairs: Pairs, static: Set[str]) -> dict[str, Link]:
        """Several of the original's values can pair with the forms of one.

        An output gets the link. Or else one that pairs with a rounded form does, since it is the
        result of the activation that the rounding has replaced.
        """
        claims: dict[str, list[tuple[str, Link]]] = {}
        for name, other in pairs.values:
            link, is_computed = self._link(other), name in self.ours.producers
            if name not in static and is_computed == (link.first in self.theirs.producers):
                claims.setdefault(link.first, []).append((name, link))

        def strength(claim: tuple[str, Link]) -> tuple[bool, bool]:
            name, link = claim
            return name in self.ours.outputs, link.read != link.first

        return dict(max(rivals, key=strength) for rivals in claims.values())

    def _first(self, name: str) -> str:
        while (node := self.theirs.producers.get(name)) and node.op_type in (QUANTIZE, DEQUANTIZE):
            name = node.inputs[0]
        return name

    def _link(self, partner: str) -> Link:
        forms = [self._first(partner)]
        for form in forms:
            forms += (node.outputs[0] for node in self._converters(form))
        dequantizer = next((n for n in self._converters(forms[0]) if n.op_type == DEQUANTIZE), None)
        return Link(forms[0], tuple(forms), partner, dequantizer)

    def _converters(self, name: str) -> list[Node]:
        return [
            node
            for node in self.theirs.readers.get(name, ())
            if node.op_type in (QUANTIZE, DEQUANTIZE) and node.inputs[0] == name
        ]

    def _cut(self, fixed: Set[str], entered: Set[Node]) -> list[Unit]:
        """Return the units, and let each link be read before its rounding where that is right."""
        parts = [self._part(names, nodes) for names, nodes in self._regions(fixed)]
        quantized = [
            part
            for part in parts
            if part.saturated or part.rounds or part.reads_rounded
            if entered.isdisjoint(part.nodes)
        ]
        # A quantized node runs on codes only as long as nothing but a quantizer reads it.
        rounded = {name for part in quantized for name in part.names if not self._is_exposed(name)}
        rounded.update(name for part in quantized for name in part.saturated)
        for name, link in self.links.items():
            if not (link.dequantizer or name in rounded):
                self.links[name] = replace(link, read=link.first)
        return [self._unit(part) for part in quantized]

    def _part(self, names: list[str], nodes: set[Node]) -> _Part:
        links = {name: self.links[name] for name in names}
        theirs = upstream(self.theirs, (link.first for link in links.values()), self._forms)
        reads = {n for node in theirs if not has_trait(node, "reads_shape") for n in node.reads}
        dropped = set(ACTIVATIONS) - {node.op_type for node in theirs}
        saturated = [
            name
            for name, link in links.items()
            if link.rounded and self.ours.producers[name].op_type in dropped
        ]
        rounds = (
            any(is_quantized(each) for node in theirs for each in node.walk())
            or not self._stored.isdisjoint(reads)
            or any(form in self.theirs.outputs for link in links.values() for form in link.rounded)
        )
        return _Part(names, nodes, saturated, rounds, not self._rounded.isdisjoint(reads))

    def _is_exposed(self, name: str) -> bool:
        first = self.links[name].first
        return len(self._other.data_readers(first)) > len(self._converters(first))

    def _unit(self, part: _Part) -> Unit:
        read = {name for node in part.nodes for name in node.reads if name in self.links}
        sources = {name: self.links[name] for name in read.difference(part.names)}
        makers = (self.ours.producers.get(name) for name in sources)
        readers = (node for name in part.names for node in self.ours.readers.get(name, ()))
        is_interior = not part.rounds and all(link.read != link.first for link in sources.values())
        neighbours = frozenset(filter(None, (*makers, *readers))) - part.nodes
        return Unit(frozenset(part.nodes), is_interior, neighbours)

    def _regions(self, fixed: Set[str]) -> Iterable[tuple[list[str], set[Node]]]:
        """Return shared values with the nodes that make them. Those that overlap are joined.

        Nodes that compute only on constants and shapes join nothing, as everything reads them.
        """
        regions: dict[str, tuple[list[str], set[Node]]] = {}
        owners: dict[Node, str] = {}
        for name in filter(self.ours.producers.__contains__, self.links):
            names, nodes = [name], upstream(self.ours, [name], self.links)
            for other in sorted({owners[node] for node in nodes if node in owners}):
                more_names, more_nodes = regions.pop(other)
                names, nodes = names + more_names, nodes | more_nodes
            regions[name] = names, nodes
            owners |= {node: name for node in nodes if fixed.isdisjoint(node.outputs)}
        return regions.values()


def upstream(graph: Graph, names: Iterable[str], boundary: Container[str]) -> set[Node]:
    """Return the nodes that compute values from those of a boundary."""
    found, pending = set[Node](), [*names]
    while pending:
        if (node := graph.producers.get(pending.pop())) and node not in found:
            found.add(node)
            pending += (name for name in node.reads if name not in boundary)
    return found
