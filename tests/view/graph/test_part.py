from itertools import pairwise

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.view.graph import pane as graph_pane
from tests.support.models import chain, floats, looping, parse
from tests.view.graph.support import GraphViewer
from tests.view.support import Viewer


def forked():
    return parse("""g (float[2] x, float[2] other) => (float[2] y, float[2] z) {
        [first] a = Abs(x)  [left] b = Neg(a)  [right] z = Add(a, other)  [last] y = Exp(b) }""")


def test_the_view_follows_python_and_closes_groups_once_another_opens(debugger):
    viewer = Viewer(debugger)
    debugger.goto(2)
    assert viewer.boxes("current") == ["/block1/Relu"]
    debugger.break_at("/block2/Relu")
    debugger.resume()
    assert viewer.boxes("current") == ["/block2/Relu"]
    assert "Open block1" in viewer.boxes("group")


def test_a_group_that_the_user_opened_stays_open(debugger):
    viewer = Viewer(debugger)
    viewer.send("toggle", 3)
    debugger.goto(2)
    assert viewer.boxes("group") == ["Open block2"]


def test_a_step_needs_a_layout_only_where_a_group_opens(debugger, monkeypatch):
    lay_out, layouts = graph_pane.lay_out, []
    monkeypatch.setattr(graph_pane, "lay_out", lambda d: layouts.append(d.opened) or lay_out(d))
    viewer = Viewer(debugger)
    while not debugger.done:
        viewer.send("move", "step")
    assert len(layouts) > 2
    assert all(after - before for before, after in pairwise(layouts))


def test_a_step_changes_few_lines_of_the_picture(debugger):
    debugger.goto(1)
    viewer = GraphViewer(debugger)
    before = viewer.screen["graph"]["svg"].split("\n")
    viewer.send("move", "step")
    after = viewer.screen["graph"]["svg"].split("\n")
    assert 2 <= sum(a != b for a, b in zip(before, after, strict=True)) <= 6


def test_a_model_alone_shows_its_weights_and_bodies():
    viewer = Viewer(looping())
    assert viewer.screen["controls"]["position"] is None
    viewer.send("body", [1, 0])
    assert viewer.boxes("node") == ["double", "keep"]
    viewer.send("value", "two")
    assert viewer.screen["inspector"]["value"]["closeUp"]["table"]["focus"] == [["value", "2"]]


def test_a_wire_shows_the_inferred_type_and_then_the_actual_one():
    debugger = ox.debug(chain(), [floats(1, 2, 3)])
    viewer = GraphViewer(debugger)
    debugger.step()
    assert [*viewer.types().values()] == ["f32[3]", "f32[3]", "f32[N]", "f32[N]", "f32[N]"]


def test_a_type_that_the_run_contradicts_is_marked():
    model = parse("""g (float[N] x) => (float[N] y) <float[5] a> {
        [first] a = Abs(x)  [last] y = Neg(a) }""")
    viewer = GraphViewer(ox.record(model, [floats(1, 2)]))
    assert viewer.types()["a"] == "≠ f32[2]"
    assert viewer.texts("box", "mistyped")["first"] == [["a is f32[2], but inferred as f32[5]"]]


def test_a_precision_of_its_own_contradicts_nothing():
    viewer = GraphViewer(ox.record(chain(), [floats(1)], precision="float16"))
    assert viewer.types()["b"] == "f16[1]"


def test_a_body_keeps_its_actual_types_after_it_has_run():
    model = looping()
    model.graph.node[1].attribute[0].g.output[1].type.tensor_type.shape.dim[0].dim_param = "K"
    viewer = GraphViewer(ox.record(model, [floats(1, 2), np.int64(2)]))
    viewer.send("body", [viewer.node("loop").id, 0])
    assert "ox-actual" in next(
        line for line in viewer.screen["graph"]["svg"].split("\n") if ">w: " in line
    )
    viewer.send("body", None)
    assert viewer.boxes("selected")[0] == "loop"


def test_a_large_model_gets_its_picture_first_and_its_names_in_pages():
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(5000))
    viewer = Viewer(parse(f"g (float[7] v0) => (v5000) {{ {nodes} }}"))
    first = viewer.screen["graph"]
    assert first["svg"].count(">f32[7]<") == 1
    viewer.send("fill_in", first["backlog"])
    assert viewer.screen["graph"]["svg"].count(">f32[7]<") > 10
    assert viewer.screen["graph"]["index"] is None

    viewer.send("index", len(first["index"]["entries"]))
    entries = first["index"]["entries"] + viewer.screen["graph"]["index"]["entries"]
    assert entries[0] == [0, "Neg#0", "Neg", "", "v1", "v0"]
    assert [entry[0] for entry in entries] == list(range(5000))


def test_a_value_in_a_body_is_found():
    viewer = Viewer(looping())
    entry = next(e for e in viewer.screen["graph"]["index"]["entries"] if "kept" in e)
    assert entry[1:] == ["keep", "Identity", "loop", "kept"]
    viewer.send("find", [entry[0], 0])
    assert viewer.inspected == ("keep", "kept")
    assert viewer.screen["graph"]["crumbs"][-1]["label"] == "loop: body"


def test_a_highlight_follows_the_selection_until_another_part_sets_its_own():
    viewer = GraphViewer(forked())
    viewer.send("node", viewer.node("left").id)
    viewer.send("reach", "upstream")
    assert set(viewer.boxes("lit")) == {"x", "first", "left"}
    viewer.send("reach", "downstream")
    assert set(viewer.boxes("lit")) == {"left", "last", "y"}
    viewer.send("node", viewer.node("first").id)
    assert viewer.boxes("dimmed") == ["x", "other"]
    viewer.send("value", "other")
    assert set(viewer.boxes("lit")) == {"other", "right", "z"}

    viewer.presenter._stage.pane.highlight([viewer.node("last")])
    viewer.presenter.repaint()
    assert viewer.boxes("lit") == ["last"]
    viewer.send("reach", None)
    assert viewer.boxes("dimmed") == []


def test_hidden_shape_arithmetic_runs_inside_the_node_that_it_serves():
    model = parse("""g (float[N] x, float[M] like) => (y) {
        [size] s = Shape(like)  [twice] t = Concat<axis = 0>(s, s)  [fold] y = Reshape(x, t) }""")
    viewer = GraphViewer(ox.debug(model, [floats(1, 2, 3, 4), floats(0, 0)]))
    assert viewer.boxes("current") == ["size"]
    viewer.send("hide_shapes", True)
    assert viewer.boxes("node") == viewer.boxes("current") == ["fold"]
    assert viewer.texts("box", "row")["fold"][0][0] == "shape (computed)"


def test_a_weight_from_outside_a_body_sits_inside_its_reader():
    viewer = GraphViewer(looping())
    viewer.send("body", [viewer.node("loop").id, 0])
    assert viewer.texts("box", "row")["double"] == [["B = 2", "two: f32[]"]]


def test_numbered_outputs_too_many_for_boxes_become_stubs_together():
    names = ["logits", *(f"y{i}" for i in range(18)), "loss"]
    nodes = " ".join(f"[make_{name}] {name} = Neg(x)" for name in names)
    viewer = GraphViewer(parse(f"g (float x) => ({', '.join(names)}) {{ {nodes} }}"))
    assert viewer.boxes("output") == ["logits", "loss"]
    assert viewer.texts("box", "row")["make_y17"][-1][0] == "→ y17"


def test_an_output_that_is_a_weight_shows_its_type():
    viewer = GraphViewer(parse("g () => (float[2] w) <float[2] w = {1, 2}> { }"))
    assert viewer.texts("box", "caption") == {"w": [["weight f32[2]"]]}


def test_a_node_that_moved_to_another_device_is_marked_and_so_is_its_group():
    # ONNX Runtime has no Tan for float64.
    model = parse("""g (double[2] x) => (double[2] y) {
        ["/in/Neg"] a = Neg(x)  ["/in/Tan"] b = Tan(a)  ["/in/Abs"] c = Abs(b)  y = Neg(c) }""")
    with pytest.warns(match="moved to cpu|each node ran alone"):
        trace = ox.record(model, [np.ones(2)], device=["ort", "cpu"])
    viewer, note = GraphViewer(trace), trace.steps[1].note
    assert viewer.texts("box", "elsewhere") == {"/in/Tan": [[note]]}
    viewer.send("toggle", 1)
    assert viewer.texts("box", "elsewhere") == {"Open in": [[f"/in/Tan: {note}"]]}


@pytest.mark.parametrize("runs", [False, True])
def test_a_wire_with_several_values_goes_by_the_largest(runs):
    rest = " ".join(f'["{s}/{i}"] {s}{i} = Neg(x)' for s in "ab" for i in range(30))
    model = parse(f"""g (float[N,8] x) => (y) {{ {rest}
        ["a/sum"] small = ReduceSum<keepdims = 0>(x)  ["a/abs"] large = Abs(x)
        ["b/mul"] y = Mul(small, large) }}""")
    viewer = GraphViewer(ox.record(model, [np.ones((3, 8), "f")]) if runs else model)
    assert viewer.types()["large"] == ("f32[3,8]" if runs else "f32[N,8]")
