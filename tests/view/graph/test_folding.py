from onnxscope.model.loading import load
from onnxscope.view.graph.diagram import Diagram
from onnxscope.view.graph.folding import Folding, Group
from onnxscope.view.graph.layout import lay_out
from tests.support.models import parse


def fold(*names, mask=False):
    """Fold a chain of nodes with these names. With `mask`, each also reads the input."""
    operator = "Add(v{}, v0)" if mask else "Neg(v{})"
    nodes = " ".join(f'["{n}"] v{i + 1} = {operator.format(i)}' for i, n in enumerate(names))
    return Folding(load(parse(f"g (float v0) => (float v{len(names)}) {{ {nodes} }}")).graph)


def outline(group):
    return [{m.label: outline(m)} if isinstance(m, Group) else m.name for m in group.members]


def test_scopes_nest_and_needless_levels_go():
    folding = fold("/net/a/b/1", "/net/a/b/2", "/net/a/b/3", "/net/small/4", "/net/5")
    expected = [{"a/b": ["/net/a/b/1", "/net/a/b/2", "/net/a/b/3"]}, "/net/small/4", "/net/5"]
    assert outline(folding.root) == expected
    assert folding.captions[folding.graph.nodes[3]] == "small"


def test_a_node_that_lost_its_scope_joins_its_neighbours():
    assert outline(fold("a/1", "lost", "a/2", "end").root) == [{"a": ["a/1", "lost", "a/2"]}, "end"]


def test_a_graph_without_scopes_is_cut_into_regions():
    folding = fold(*[""] * 5000)
    assert max(len(group.members) for group in folding.groups) <= 48
    assert folding.root.nodes == list(folding.graph.nodes)
    assert len(Diagram(folding, folding.opening_view()).boxes) < 50


def test_a_value_that_feeds_many_boxes_becomes_stubs():
    diagram = Diagram(fold(*"abcdefgh", mask=True), set())
    assert sum(wire.value == "v0" for wire in diagram.wires) == 1
    assert sum(row.text == "← v0" for box in diagram.boxes for row in box.rows) == 7


def test_constants_and_weights_sit_inside_their_reader():
    model = parse("""g (float[7] x) => (float[7] y) <float[7] w = {1, 2, 3, 4, 5, 6, 7}> {
        c = Constant<value = float {0.5}>()
        y = Sum(x, w, c) }""")
    (box,) = (b for b in Diagram(Folding(load(model).graph), set()).boxes if b.item)
    assert [row.text for row in box.rows] == ["w f32[7]", "= 0.5"]


def test_minilm_opens_on_its_layers_and_no_boxes_overlap(real_model):
    folding = Folding(load(real_model("minilm")[0]).graph)
    titles = [box.title for box in Diagram(folding, folding.opening_view()).boxes]
    assert {"embeddings", *(f"layer.{i}" for i in range(6))} <= set(titles)

    layer = next(group for group in folding.groups if group.label == "layer.2")
    opened = {g for node in layer.nodes for g in folding.ancestors(node)}
    layout = lay_out(Diagram(folding, opened))
    assert len(layout.routes) == len(layout.diagram.wires)
    places = list(layout.boxes.values())
    for i, (x, y, width, height) in enumerate(places):
        for p in places[:i]:
            assert (
                x >= p.x + p.width or p.x >= x + width or y >= p.y + p.height or p.y >= y + height
            )
