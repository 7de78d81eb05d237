"""Drawings of the graph: the first view, and one with each group opened or closed in turn."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from onnxscope.model.program import Graph, Node
from onnxscope.report.archive import Archive
from onnxscope.report.scenes import Scenes, graphs_of
from onnxscope.view.graph.folding import Group
from onnxscope.view.graph.part import GraphView
from onnxscope.view.stage import Stage

_ALLOWANCE, _MOST = 1_100_000, 250  # Bytes, and layouts, which take the time.


class _View(NamedTuple):
    graph: Graph
    toggled: Group | None = None


class Drawings:
    """They are made with nothing selected. The browser marks its selection in them."""

    def __init__(self, stage: Stage, scenes: Scenes, archive: Archive) -> None:
        self._stage, self._scenes, self._archive = stage, scenes, archive
        self._view = GraphView(stage)
        self.of: defaultdict[Graph, list[dict[str, Any]]] = defaultdict(list)
        """Each has the ids of its open groups, and its piece. A graph's first view comes first."""
        self.crumbs: dict[Graph, list[dict[str, Any]]] = {}
        self.colourings: list[str] = []

    def draw(self, highlights: Sequence[Node]) -> None:
        """The way down to each highlight comes first, then the outer groups, then the inner."""
        self._take_readings()
        self._stage.select(None)
        seen: set[_View] = set()
        wanted = chain(self._around(highlights), self._level_by_level())
        views = (view for view in wanted if not (view in seen or seen.add(view)))  # type: ignore[func-returns-value]
        for view in self._archive.within(_ALLOWANCE, islice(views, _MOST)):
            self._draw(view)

    def still(self) -> str:
        """Return the stage's own picture, as a document."""
        return self._view.to_svg()

    def _take_readings(self) -> None:
        view, scene = self._view, self._scenes.enter(self._stage.program.graph)
        offers = view.render(scene)["tools"]["colourings"]
        self.colourings = [name for name, lacking in offers if not lacking]
        for colouring in self.colourings:
            view.commands["colour"](colouring)
            while (backlog := view.render(scene)["backlog"]) is not None:
                view.commands["fill_in"](backlog)

    def _around(self, nodes: Sequence[Node]) -> Iterator[_View]:
        pane = self._stage.pane
        yield _View(self._stage.program.graph)
        for node in nodes:
            pane.show(graph := pane.graph_of(node))
            shut = set(pane.folding.groups) - pane.folding.opening_view()
            groups = [group for group in pane.folding.ancestors(node) if group in shut]
            yield from (_View(graph, group) for group in (None, *groups))

    def _level_by_level(self) -> Iterator[_View]:
        waiting = deque(map(_View, graphs_of(self._stage)))
        while waiting:
            yield (view := waiting.popleft())
            self._stage.pane.show(view.graph)
            members = (view.toggled or self._stage.pane.folding.root).members
            waiting += (_View(view.graph, m) for m in members if isinstance(m, Group))

    def _draw(self, view: _View) -> None:
        pane, scene = self._stage.pane, self._scenes.enter(view.graph)
        pane.fold()
        if view.toggled:
            pane.toggle(view.toggled.id)
        looks, plain = {}, []
        for colouring in reversed(self.colourings):  # The plain one is left chosen.
            self._view.commands["colour"](colouring)
            looks[colouring] = part = self._view.render(scene)
            plain = part["svg"].split("\n")
        self.crumbs[view.graph] = part["crumbs"]
        piece = {
            "lines": plain,
            "looks": {
                colouring: {
                    "legend": look["tools"]["legend"],
                    "changes": [
                        [number, line]
                        for number, line in enumerate(look["svg"].split("\n"))
                        if line != plain[number]
                    ],
                }
                for colouring, look in looks.items()
            },
        }
        opened = [group.id for group in pane.layout().frames]
        self.of[view.graph].append({"open": opened, "piece": self._archive.add(piece)})
