from graphlib import TopologicalSorter

import numpy as np
import pytest
from onnx import numpy_helper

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
    assert sum("v0" in wire.values for wire in diagram.wires) == 1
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


def test_regions_end_between_residual_blocks():
    block = (
        "a{0} = Neg(v{0}) b{0} = Neg(a{0}) c{0} = Neg(b{0}) d{0} = Neg(c{0}) v{1} = Add(d{0}, v{0})"
    )
    nodes = " ".join(block.format(i, i + 1) for i in range(30))
    folding = Folding(load(parse(f"g (float v0) => (float v30) {{ {nodes} }}")).graph)
    assert {region.nodes[-1].op_type for region in folding.root.members} == {"Add"}


def test_a_weights_preparation_lies_in_the_region_that_reads_it():
    prepare = " ".join(f"w{i} = Abs(w)" for i in range(60))
    use = " ".join(f"v{i + 1} = Mul(v{i}, w{i})" for i in range(60))
    model = parse(f"g (float v0) => (float v60) <float w = {{2}}> {{ {prepare} {use} }}")
    for region in Folding(load(model).graph).root.members:
        assert region.operators["Abs"] == region.operators["Mul"]


def test_large_scopes_stay_in_sight_among_many_loose_nodes():
    names = [f"/{scope}/{i}" if scope else f"/{i}" for scope in ("a", "", "b") for i in range(40)]
    assert [group.label for group in fold(*names).root.members] == ["a", "nodes 41–80", "b"]


def test_a_long_branch_becomes_a_stub_but_a_skip_connection_stays():
    def wires(readers):
        nodes = (f"v{i + 1} = Sum(v{i}, {'v0' if i in readers else f'v{i}'})" for i in range(40))
        model = parse(f"g (float v0) => (float v40) {{ {' '.join(nodes)} }}")
        return sum("v0" in w.values for w in Diagram(Folding(load(model).graph), set()).wires)

    assert (wires({39}), wires({3, 5}), wires({3, 39})) == (2, 3, 2)


def test_a_constant_is_named_by_its_role():
    model = parse("""g (float[9] x) => (y) <int64[1] val_7 = {2}> {
        end = Constant<value = int64[1] {5}>()  y = Slice(x, val_7, end) }""")
    (box,) = (b for b in Diagram(Folding(load(model).graph), set()).boxes if b.item)
    assert [row.text for row in box.rows] == ["starts = [2]", "ends = [5]"]


def rows(model):
    diagram = Diagram(Folding(load(model).graph), set())
    return [[row.text for row in box.rows] for box in diagram.boxes if box.item]


def test_shared_constants_stand_in_the_order_of_each_reader():
    model = parse("""g (float[9] x) => (y) <int64[1] a = {1}, int64[1] b = {9223372036854775807}> {
        v = Slice(x, a, b)  y = Slice(v, b, a) }""")
    assert rows(model) == [["starts = [1]", "ends = [max]"], ["starts = [max]", "ends = [1]"]]


def test_a_box_shows_the_attributes_that_shape_its_result_but_no_defaults():
    model = parse("""g (float[1, 2, 8, 8] x) => (y) {
        a = MaxPool<kernel_shape = [3, 3], strides = [1, 1], storage_order = 1>(x)
        b = Transpose<perm = [0, 2, 3, 1]>(a)  c = Softmax<axis = -1>(b)
        y = Softmax<axis = 1>(c) }""")
    assert rows(model) == [["kernel_shape = [3, 3]"], ["perm = [0, 2, 3, 1]"], [], ["axis = 1"]]


def test_a_box_counts_the_rows_that_it_has_no_room_for():
    weights = ", ".join(f"float w{i} = {{{i}}}" for i in range(9))
    model = parse(f"g () => (y) <{weights}> {{ y = Sum({', '.join(f'w{i}' for i in range(9))}) }}")
    assert rows(model) == [["= 0", "= 1", "= 2", "= 3", "= 4", "and 4 more"]]


def test_a_region_is_named_after_its_weights():
    names = [f"net.block{i // 16}.fc{i}.bias" for i in range(64)]
    nodes = " ".join(f'v{i + 1} = Add(v{i}, "{name}")' for i, name in enumerate(names))
    model = parse(f"g (float[9] v0) => (v64) {{ {nodes} }}")
    model.graph.initializer.extend(numpy_helper.from_array(np.ones(9, "f"), n) for n in names)
    boxes = Diagram(Folding(load(model).graph), set()).boxes
    assert [box.caption for box in boxes if box.item] == [f"net.block{i}" for i in range(4)]


def test_a_few_loose_nodes_do_not_push_the_model_out_of_the_first_view():
    names = [*(f"/{i}" for i in range(5)), *(f"/{s}/{i}" for s in "xyz" for i in range(40))]
    assert [group.label for group in fold(*names).root.members] == ["nodes 1–5", *"xyz"]


def test_a_scope_that_is_entered_again_comes_in_parts():
    names = ["/a/1", "/a/2", "/a/3", "/b/4", "/b/5", "/b/6", "/a/7", "/a/8", "/a/9"]
    assert outline(fold(*names).root) == [{"a": names[:3]}, {"b": names[3:6]}, {"a": names[6:]}]


def test_each_call_of_a_shared_module_is_a_group():
    first = ["/block/in/1", "/block/Add", "/block/out/1"]
    second = ["/block/in_1/1", "/block_1/Add", "/block/out_1/1"]
    assert outline(fold(*first, *second).root) == [{"block": first}, {"block_1": second}]


def test_modules_that_are_only_named_with_numbers_stay_where_they_are():
    first = ["/block/in/1", "/block/in_1/1", "/block/Add"]
    second = ["/block_1/in/1", "/block_1/in_1/1", "/block_1/Add"]
    assert outline(fold(*first, *second).root) == [{"block": first}, {"block_1": second}]


@pytest.mark.parametrize("name", ["kokoro", "piper", "resnet50-qdq", "minilm-fused"])
def test_no_wire_runs_in_a_circle_whatever_is_open(real_model, name):
    folding = Folding(load(real_model(name)[0]).graph)
    for group in [g for g in folding.groups[1:] if len(g.nodes) > 60]:
        order = TopologicalSorter()
        for wire in Diagram(folding, {group, *folding.ancestors(group)}).wires:
            order.add(wire.target, wire.source)
        order.prepare()  # Raises on a cycle.
        assert order.is_active()
