import gc
import html
import weakref
from xml.etree import ElementTree

import graphviz
import ipywidgets
import pygraphviz
import pytest

import onnxscope as ox
from onnxscope.recorded import journal_of
from tests.support.files import full_disk
from tests.support.models import HOSTILE, chain, hostile, looping, parse

WIDGET = "application/vnd.jupyter.widget-view+json"


def texts(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def results(model):
    trace = ox.record(model, [[4]])
    wrong = {name: value + 1 for name, value in trace.items()}
    return [ox.show(model), trace, ox.compare(trace, wrong), ox.debug(trace, expected=wrong)]


def test_each_result_shows_as_a_widget_with_a_picture_and_text_to_fall_back_on():
    for result in results(chain()):
        bundle, _ = result._repr_mimebundle_()
        assert bundle.keys() == {WIDGET, "image/svg+xml", "text/plain"}
        assert bundle["text/plain"] == repr(result)
        assert "0x" not in repr(result)
        assert any(text.startswith("Sqrt") for text in texts(bundle["image/svg+xml"]))


def test_it_composes_with_other_widgets():
    widget = ox.show(chain())
    assert ipywidgets.VBox([ipywidgets.Button(), ox.show(widget)]).children[1] is widget


def test_a_closed_widget_lets_the_debugger_go_on():
    debugger = ox.debug(chain(), [[4]])
    ox.show(debugger).close()
    debugger.resume()
    assert debugger.done


@pytest.mark.parametrize(
    "use",
    [
        lambda widget: None,
        lambda widget: widget.to_svg(),
        lambda widget: (widget._repr_mimebundle_(), widget.close()),
    ],
)
def test_a_picture_that_nobody_holds_lets_its_trace_go(use):
    trace = ox.record(chain(), [[4]])
    journal = weakref.ref(journal_of(trace))
    use(ox.show(trace))
    del trace
    gc.collect()
    assert journal() is None


def test_a_widget_connects_with_its_screen_once_it_is_put_into_another():
    widget = ox.show(ox.record(chain(), [[4]]))
    assert widget.comm is None
    assert ipywidgets.VBox([widget]).get_state()["children"] == [f"IPY_MODEL_{widget.comm.comm_id}"]
    assert "Sqrt" in str(widget.get_state()["_graph"])


def test_a_full_disk_while_drawing():
    with full_disk(0), pytest.raises(ox.OnnxScopeError, match=r"Drawing needs .* Set TMPDIR"):
        ox.show(chain()).to_svg()


def test_save(tmp_path):
    widget = ox.show(chain())
    widget.save(tmp_path / "graph.svg")
    assert (tmp_path / "graph.svg").read_text(encoding="utf-8") == widget.to_svg()
    with pytest.raises(ox.InputError, match=r"must end in \.svg"):
        widget.save(tmp_path / "graph.png")
    with pytest.raises(ox.InputError, match="there is no folder"):
        widget.save(tmp_path / "absent/graph.svg")


@pytest.mark.parametrize("graph", ["g () => () {}", "g (float x) => (float x) {}"])
def test_a_graph_without_nodes(graph):
    assert set(texts(ox.show(parse(graph)).to_svg())) <= {"x", "f32[]"}


@pytest.mark.parametrize("name", ["<b>x</b>", 'a"];b->c[x="', "\\N\\", "&lt;", "日本語"])
def test_a_name_stays_text_in_svg_and_dot(name):
    model = chain()
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    widget = ox.show(model)
    assert name in texts(widget.to_svg())
    dot = widget.to_graphviz()
    assert isinstance(dot, graphviz.Digraph)
    assert name in texts(pygraphviz.AGraph(string=dot.source).draw(format="svg", prog="dot"))


def test_no_control_character_reaches_a_terminal():
    model = hostile()
    _, trace, comparison, debugger = shown = results(model)
    debugger.resume()
    with pytest.raises(ox.InputError) as missing:
        ox.record(model, {})
    with pytest.warns(RuntimeWarning):
        failed = ox.record(model, [[4]], overrides={"a": [1, 2], "one": [1, 2, 3]})
    shown += [missing.value, failed, debugger.values, debugger.break_at(f"{HOSTILE}/Add{HOSTILE}")]
    for thing in (*shown, *trace.steps, *trace.events, *comparison.findings):
        assert str(thing).replace("\n", "").isprintable()


def test_a_widget_whose_views_have_gone_rests_until_it_is_shown_again():
    debugger = ox.debug(chain(), [[4]])
    widget = ox.show(debugger)
    for change, shown in ((1, 1), (-1, 1), (1, 3)):
        widget._handle_custom_msg({"views": change}, [])
        debugger.step()
        assert widget._controls["position"]["index"] == shown


@pytest.mark.parametrize(("inputs", "is_marked"), [([[40_000]], True), ({"z": [1]}, False)])
def test_a_sweep_has_a_picture_and_a_report_even_if_no_sample_ran(tmp_path, inputs, is_marked):
    result = ox.sweep(chain(), [inputs], candidate="float16")
    bundle, _ = result._repr_mimebundle_()
    assert bundle["text/plain"] == repr(result)
    boxes = (
        e.get("class", "").split() for e in ElementTree.fromstring(bundle["image/svg+xml"]).iter()
    )
    assert any("ox-culprit" in classes for classes in boxes) == is_marked
    ox.show(result).save(tmp_path / "report.html")
    assert html.escape(repr(result)) in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_saved_picture_of_a_wide_graph_shows_its_nan_at_full_size():
    nodes = " ".join(f"v{i} = {'Sqrt' if i == 11 else 'Abs'}(x{i})" for i in range(12))
    inputs, outputs = (", ".join(f"float {name}{i}" for i in range(12)) for name in "xv")
    widget = ox.show(ox.debug(parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}"), [-1.0] * 12))
    widget._handle_custom_msg({"action": "run_past", "target": 11}, [])
    picture = ElementTree.fromstring(widget._repr_mimebundle_()[0]["image/svg+xml"])
    left, _, width, _ = map(float, picture.get("viewBox").split())
    assert width == float(picture.get("width")) < 1000
    (marked,) = (box for box in picture if "makes NaN" in "".join(box.itertext()))
    assert (
        left < float(marked.get("transform").removeprefix("translate(").split()[0]) < left + width
    )
    assert float(ElementTree.fromstring(widget.to_svg()).get("width")) > 1000
    assert "makes NaN" not in texts(widget.to_svg())


def test_an_interrupt_within_a_slice_pauses_the_run():
    def interrupt_once(step):
        if step.frames and step.frames[0].iteration == 3 and not raised:
            raised.append(step)
            raise KeyboardInterrupt

    debugger, raised = ox.debug(looping(), [[0, 0], 10**9]), []
    debugger.break_on(interrupt_once)
    widget = ox.show(debugger)
    widget._handle_custom_msg({"action": "move", "target": "resume"}, [])
    while not raised:
        widget._handle_custom_msg({"action": "proceed"}, [])
    assert not widget._controls["moving"]
    assert debugger.stack[0].iteration == 3
