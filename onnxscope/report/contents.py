"""Render a whole report into its archive. extension/report/contents.js types the result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from onnxscope.comparison.finding import Finding
from onnxscope.debugger.cursor import Cursor
from onnxscope.health.births import BIRTHS
from onnxscope.model.program import Graph, Node, Program
from onnxscope.report.archive import Archive
from onnxscope.report.details import Details
from onnxscope.report.drawings import Drawings
from onnxscope.report.scenes import Scenes, culprits_of, graphs_of
from onnxscope.report.tabs import tables_of
from onnxscope.report.why import places_of_links
from onnxscope.trace.steps import Frames
from onnxscope.view.calls import Strip
from onnxscope.view.controls.part import Controls
from onnxscope.view.controls.timeline import Timeline
from onnxscope.view.graph.index import SearchIndex
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage
from onnxscope.view.why.asking import present
from onnxscope.view.why.chain import Chain
from onnxscope.why.element import Element

# Compressed bytes. With the drawings and the tabs, they keep a report below about 5 MB.
_FOR_CLOSE_UPS, _FOR_NODES, _FOR_OTHER_RUNS = 1_300_000, 600_000, 100_000
_MOST_HIGHLIGHTS, _MOST_TERMINALS, _MOST_NODES, _MOST_STEPS = 24, 8, 20_000, 20_000

_Highlights = list[tuple[Node, Frames]]
_Looks = Iterator[Callable[[], None]]


class Rendered(NamedTuple):
    archive: bytes
    still: str
    """The first picture, as SVG."""


def render(
    program: Program, cursor: Cursor | None, asked: Element | None, strip: Strip | None
) -> Rendered:
    """The cursor stands at the end of what has been recorded, and is the report's own.

    The report holds the chain of the element that was `asked` about. Of a sequence it holds
    the `strip`, and the call that is open there.
    """
    stage = Stage(program, cursor)
    stage.verdict = strip.banner if strip else None
    if asked:
        present(stage, Chain(asked).extend())
    return _Report(stage, strip).render()


class _Report:
    def __init__(self, stage: Stage, strip: Strip | None) -> None:
        self._stage, self._archive = stage, Archive()
        self._calls = strip.render(stage.scene()) if strip else {}
        self._lead = strip.culprit if strip else None
        self._controls, self._timelines = _controls_and_timelines(stage)
        self._highlights = _highlights(stage, self._timelines, self._lead)
        self._scenes = Scenes(stage, self._highlights)
        self._details = Details(stage, self._archive)
        self._drawings = Drawings(stage, self._scenes, self._archive)
        self._index = SearchIndex(stage.pane)

    def render(self) -> Rendered:
        stage, archive, main = self._stage, self._archive, self._stage.program.graph
        tables = list(tables_of(stage, self._scenes.enter(main)))
        self._drawings.draw(self._telling_nodes())
        graphs = {graph: n for n, graph in enumerate(self._drawings.of)}
        # First, so that no culprit's operand opens anywhere but at its link.
        links = places_of_links(stage, self._scenes, self._details, archive, graphs)
        self._look_closely()
        nodes = self._nodes()
        contents = {
            "calls": self._calls,
            "controls": self._controls,
            "timelines": self._timelines,
            "colourings": self._drawings.colourings,
            "highlighted": bool(stage.pane.highlighted),
            "tables": tables,
            "sheets": [self._sheet(graph) for graph in graphs],
            "nodes": [self._spot(node, graphs) | {"piece": piece} for node, piece in nodes.items()],
            "index": [self._index.entry(node) for node in nodes],
            **self._places_in_run(tables),
            "links": links,
            "start": self._start(),
        }
        if self._highlights:
            stage.reveal(self._highlights[0][0])
        return Rendered(archive.close(contents), self._drawings.still())

    def _telling_nodes(self) -> list[Node]:
        """Return the highlights, and then the nodes of the chain."""
        links = self._stage.chain.links if self._stage.chain else []
        nodes = (*(node for node, _ in self._highlights), *(link.element.node for link in links))
        return [*dict.fromkeys(filter(None, nodes))]

    def _look_closely(self) -> None:
        """At all around the first highlight, then at the others, then at the model's own ends."""
        first, others = self._highlights[:1], self._highlights[1:]
        looks = chain(
            self._results(first, extremes=True),
            self._operands(first),
            self._neighbours(first),
            self._results(others),
            self._operands(others),
            self._ends(),
            self._neighbours(others),
        )
        for look in self._archive.within(_FOR_CLOSE_UPS, looks):
            look()

    def _results(self, highlights: _Highlights, *, extremes: bool = False) -> _Looks:
        for node, scene in self._entering(highlights):
            for name in _first_few(node.outputs):
                yield partial(self._details.look_closely, name, scene, extremes=extremes)

    def _operands(self, highlights: _Highlights) -> _Looks:
        for node, scene in self._entering(highlights):
            for name in _first_few(node.inputs):
                yield partial(self._details.look_at_operand, node, name, scene)

    def _neighbours(self, highlights: _Highlights) -> _Looks:
        """The results of the nodes that read a highlight, and the operands of those it reads."""
        for node, scene in self._entering(highlights):
            graph, results = scene.graph, {*node.outputs} - {""}
            readers = (other for other in graph.nodes if results.intersection(other.reads))
            producers = filter(None, map(graph.producers.get, node.inputs))
            after = _first_few(name for reader in readers for name in reader.outputs)
            before = _first_few(name for producer in producers for name in producer.inputs)
            for name in (*after, *before):
                yield partial(self._details.look_closely, name, scene)

    def _ends(self) -> _Looks:
        scene = self._scenes.enter(main := self._stage.program.graph)
        for name in (*_first_few(main.outputs), *_first_few(main.required_inputs)):
            yield partial(self._details.look_closely, name, scene)

    def _entering(self, highlights: _Highlights) -> Iterator[tuple[Node, Scene]]:
        for node, frames in highlights:
            yield node, self._scenes.enter(self._stage.pane.graph_of(node), frames)

    def _nodes(self) -> dict[Node, int | None]:
        """Return each node that can be selected, and its piece if there was room for one."""
        pane, drawn = self._stage.pane, self._drawings.of
        others = (node for graph in graphs_of(self._stage) for node in graph.nodes)
        wanted = (*self._telling_nodes(), *others)
        selectable = (node for node in wanted if pane.graph_of(node) in drawn)
        nodes: dict[Node, int | None] = dict.fromkeys(islice(selectable, _MOST_NODES))
        for node in self._archive.within(_FOR_NODES, nodes):
            scene = self._scenes.enter(pane.graph_of(node))
            nodes[node] = self._details.of_node(node, scene)
            for name in filter(None, (*node.outputs, *node.reads)):
                self._details.of_value(name, scene)
        return dict(sorted(nodes.items(), key=lambda entry: entry[0].id))

    def _spot(self, node: Node, graphs: dict[Graph, int]) -> dict[str, Any]:
        pane, cursor = self._stage.pane, self._stage.cursor
        scene = self._scenes.enter(pane.graph_of(node))
        frames = scene.frames
        return {
            "id": node.id,
            "sheet": graphs[scene.graph],
            "box": f"n{pane.folding.hosts.get(node, node).id}",
            "groups": [group.id for group in reversed(pane.folding.ancestors(node))],
            "value": scene.telling_value(node),
            "position": cursor.journal.position_of(node, frames)
            if cursor and frames is not None
            else None,
        }

    def _sheet(self, graph: Graph) -> dict[str, Any]:
        scene, pane = self._scenes.enter(graph), self._stage.pane
        owners = {name: node for node in reversed(graph.nodes) for name in node.reads}
        owners = {n: node for n, node in owners.items() if n in scene.weights} | {**graph.producers}
        pieces = {
            name: self._details.of_value(name, scene)
            for name in (*graph.required_inputs[:64], *graph.outputs[:64])
        }
        for name in graph.value_names | {*graph.captures}:
            if (piece := self._details.known(name, scene)) is not None:
                pieces[name] = piece
        folding, owner = pane.folding, pane.owner_of(graph)
        return {
            "owner": owner and owner.id,
            "crumbs": self._drawings.crumbs[graph],
            "drawings": self._drawings.of[graph],
            "groups": [
                [group.label, [outer.id for outer in reversed(folding.ancestors(group))]]
                if group is not folding.root
                else ["", []]
                for group in folding.groups
            ],
            "ends": self._details.of_node(None, scene),
            "values": [
                [name, owners[name].id if name in owners else None, piece]
                for name, piece in sorted(pieces.items())
            ],
        }

    def _places_in_run(self, tables: list[dict[str, Any]]) -> dict[str, Any]:
        """Say where a click on the timeline, on its marks and on a finding leads."""
        if (cursor := self._stage.cursor) is None:
            return {"steps": [], "marks": [], "findings": []}
        stops, findings = cursor.journal.stops, cursor.blame.findings if cursor.blame else []
        marked = [at for _, at, _ in self._timelines[0]["marks"]]
        shown = stops[:_MOST_STEPS]
        in_bodies = [at for at, stop in enumerate(shown) if stop.frames]
        numbers = []
        if cursor.blame:
            numbers += [row["goal"][1] for row in tables[0]["rows"]]
            numbers += [point["number"] for point in tables[0]["table"]["extras"]["plot"]["points"]]
        wanted: list[tuple[Node, Frames, str | None]] = []
        wanted += [(stops[at].node, stops[at].frames, None) for at in marked]
        wanted += [(findings[n].node, findings[n].frames, findings[n].value) for n in numbers]
        wanted += [(stops[at].node, stops[at].frames, None) for at in in_bodies]
        places = [self._place(*w) for w in self._archive.within(_FOR_OTHER_RUNS, wanted)]
        places += [self._place(*w, render=False) for w in wanted[len(places) :]]
        ahead = iter(places)
        marks = [(at, next(ahead)) for at in marked]
        found = [(number, next(ahead)) for number in numbers]
        steps: list[object] = [stop.node.id for stop in shown]
        for at in in_bodies:
            steps[at] = next(ahead)
        return {"steps": steps, "marks": marks, "findings": found}

    def _place(
        self, node: Node, frames: Frames, value: str | None, *, render: bool = True
    ) -> dict[str, Any]:
        """In another run of a body than its sheet shows, a place brings its own pieces."""
        graph = self._stage.pane.graph_of(node)
        place = {"node": node.id, "value": value}
        if frames == self._scenes.run_of(graph):
            return place
        if not render:
            return place | {"own": [None, None]}
        scene = self._scenes.enter(graph, frames)
        place["value"] = value = value or scene.telling_value(node)
        piece = self._details.of_value(value, scene) if value else None
        return place | {"own": [self._details.of_node(node, scene), piece]}

    def _start(self) -> dict[str, Any]:
        stage = self._stage
        if self._highlights:
            return self._place(*self._highlights[0], self._lead.value if self._lead else None)
        if stage.cursor and stage.cursor.stop:
            return {"node": stage.cursor.stop.node.id, "value": None}
        outputs = stage.program.graph.outputs if stage.cursor else ()
        return {"node": None, "value": next(iter(outputs), None)}


def _first_few(names: Iterable[str]) -> Iterator[str]:
    return islice(filter(None, names), _MOST_TERMINALS)


def _controls_and_timelines(stage: Stage) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The first timeline is the one that is shown first."""
    timeline, scene = Timeline(stage), stage.scene()
    controls, timelines = Controls(stage, timeline), []
    if stage.cursor:
        timeline.render(scene)
        while timeline.busy:
            timeline.proceed(in_passing=False)
        for metric in ("error", "time") if stage.cursor.blame else ("time",):
            timeline.commands["timeline"](metric)
            timelines.append(timeline.render(scene))
    return controls.render(scene) | {"message": stage.take_error()}, timelines


def _highlights(stage: Stage, timelines: list[dict[str, Any]], lead: Finding | None) -> _Highlights:
    """Return `lead`, the failure, then the worst culprits or, if none can be, where NaN begins."""
    if (cursor := stage.cursor) is None:
        return []
    marks, stops = timelines[0]["marks"], cursor.journal.stops
    failed = [stops[at][:2] for kind, at, _ in marks if kind == "failure"]
    blamed = [(finding.node, finding.frames) for finding in culprits_of(stage)]
    births = sorted(at for kind, at, _ in marks if kind in BIRTHS and not cursor.blame)
    first = [(lead.node, lead.frames)] if lead else []
    found = dict.fromkeys((*first, *failed, *blamed, *(stops[at][:2] for at in births)))
    return list(found)[:_MOST_HIGHLIGHTS]
