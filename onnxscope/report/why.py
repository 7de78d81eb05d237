"""The chain that a report holds, and where a click on each of its links leads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.why import why_different
from onnxscope.debugger.cursor import Cursor
from onnxscope.errors import InputError
from onnxscope.model.program import Graph
from onnxscope.ops.terms.query import tensors_in
from onnxscope.report.archive import Archive
from onnxscope.report.details import Details
from onnxscope.report.scenes import Scenes
from onnxscope.trace.steps import Frames
from onnxscope.values import to_host
from onnxscope.view.panels.listing import sortable
from onnxscope.view.stage import Stage
from onnxscope.view.why.asking import visit
from onnxscope.why.element import Element
from onnxscope.why.tracer import Tracer
from onnxscope.why.wording import agrees

_FOR_HEAT_MAPS = 300_000  # Compressed bytes.
_LINKS_AT_EACH_END = 100


def worst_element(cursor: Cursor) -> Element | None:
    """Return the element that differs most or, with nothing to compare with, an output's NaN."""
    if blame := cursor.blame:
        for name, frames in _candidates(blame):
            with suppress(InputError):  # Its sides have other shapes, or it has no elements.
                if not agrees(element := why_different(blame, name, None, frames)):
                    return element
    tracer, values = Tracer(cursor.journal, sealed=True), cursor.values(())
    for name in cursor.journal.graph.outputs:
        for item, tensor in tensors_in(values.get(name)):
            numbers = to_host(tensor)
            if (are_nan := np.asarray(numbers != numbers)).any():
                return tracer.ask(name, (*item, *np.unravel_index(are_nan.argmax(), are_nan.shape)))
    return None


def _candidates(blame: Blame) -> Iterator[tuple[str, Frames]]:
    """Yield the outputs that differ, then the culprits' results, then the outputs that agree."""
    errors = {name: sortable(f.total_error) for name, f in blame.findings_in(()).items()}
    outputs = sorted(blame.journal.graph.outputs, key=lambda name: -errors.get(name, 0))
    differing = set(blame.differing_outputs())
    yield from ((name, ()) for name in outputs if name in differing)
    yield from ((finding.value, finding.frames) for finding in blame.culprits())
    yield from ((name, ()) for name in outputs if errors.get(name, 0) > 0)


def places_of_links(
    stage: Stage, scenes: Scenes, details: Details, archive: Archive, sheets: Mapping[Graph, int]
) -> list[tuple[int, dict[str, Any]]]:
    """Return each with its link's depth. Those near the chain's ends get heat maps first."""
    links = stage.chain.links if stage.chain else []

    def place(depth: int, *, drawn: bool) -> tuple[int, dict[str, Any]]:
        visit(stage, links[depth].element, links[depth - 1].element if depth else None)
        node, name, focus, pane = stage.node, stage.value, stage.focus, stage.pane
        found: dict[str, Any] = {"node": node and node.id, "value": name}
        if node is None:
            found["terminal"] = [sheets.get(pane.graph), pane.spotlight]
        scene = scenes.enter(pane.graph, stage.viewed)
        value = details.of_element(name, focus, scene, drawn=drawn) if name else None
        return depth, found | {"own": [details.of_node(node, scene), value]}

    depths = sorted(range(len(links)), key=lambda depth: min(depth, len(links) - 1 - depth))
    depths = [d for d in depths if not links[d].only_moves][: 2 * _LINKS_AT_EACH_END]
    places = [place(depth, drawn=True) for depth in archive.within(_FOR_HEAT_MAPS, depths)]
    return places + [place(depth, drawn=False) for depth in depths[len(places) :]]
