from dataclasses import replace

import onnx
import pytest

import onnxscope as ox
from onnxscope.debugger.session import cursor_of
from onnxscope.model.loading import load
from onnxscope.recorded import journal_of
from onnxscope.view.inspector.documentation import documentation
from onnxscope.view.wording import seconds_text
from tests.support.models import chain, looping, normal, parse, single
from tests.view.support import Viewer


def selecting(subject, node=0):
    viewer = Viewer(subject)
    viewer.send("node", node)
    return viewer.screen["inspector"]


@pytest.mark.parametrize(
    ("opset", "title", "default"),
    [(12, "Softmax at opset 12, unchanged since 11", 1), (13, "Softmax at opset 13", -1)],
)
def test_the_documentation_is_of_the_models_opset(opset, title, default):
    page = selecting(single("Softmax", [normal(2, 3)], opset=opset)[0])["node"]["documentation"]
    assert page["title"] == title
    assert dict(page["sections"])["Attributes"][0][:2] == ["axis", f"default {default}"]
    assert any("coerced" in text for _, text in page["blocks"]) == (opset == 12)


def test_every_operator_keeps_the_words_of_its_description():
    (node,) = load(single("Relu", [normal(1)])[0]).graph.nodes
    for schema in onnx.defs.get_all_schemas():
        other = replace(node, op_type=schema.name, domain=schema.domain, opset=schema.since_version)
        shown = " ".join(text for _, text in documentation(other)["blocks"])
        lines = [line for line in (schema.doc or "").splitlines() if "```" not in line]
        words = {w for line in lines if "](" not in line for w in line.split() if w.isalpha()}
        assert words <= set(shown.split()), schema.name


def test_a_missing_documentation_is_explained():
    model = single("QuickGelu", [normal(2)], domain="com.microsoft", opset=1)[0]
    title = selecting(model)["node"]["documentation"]["title"]
    assert title == "ONNX has no documentation of com.microsoft.QuickGelu at opset 1."
    model = parse(
        """g (float[2] x) => (float[2] y) { y = local.Relu(x) }
        <domain: "local", opset_import: ["": 20]> Relu (a) => (b) { b = Neg(a) }""",
        domains=', "local": 1',
    )
    (call,) = load(model).graph.nodes
    assert "is a function of this model" in documentation(call)["title"]


def test_ports_have_their_formal_names():
    def formals(*selection):
        return [(port["formal"], port["name"]) for port in selecting(*selection)["ports"]["rows"]]

    clip = single("Clip", [normal(2), None, normal()])[0]
    assert formals(clip) == [("input", "x0"), ("max", "x2"), ("output", "y0")]
    loop = next(node for node in load(looping()).graph.nodes if node.op_type == "Loop")
    assert formals(looping(), loop.id)[:3] == [
        ("M", "trips"),
        ("v_initial", "start"),
        ("captured", "two"),
    ]
    ports = selecting(single("Sum", [normal(2)] * 40)[0])["ports"]
    assert (len(ports["rows"]), ports["unlisted"]) == (33, 8)


def test_a_step_says_how_and_where_it_ran():
    trace = ox.record(chain(), [[4]])
    assert selecting(trace)["node"]["dispatch"] == [["kernel", trace.steps[0].kernel]]
    steps = journal_of(trace).steps
    steps[0] = replace(steps[0], seconds=0.002, compile_seconds=1.5, note="CuPy has no strings.")
    node = selecting(trace)["node"]
    assert (node["ran"], node["notes"]) == ("2 ms on cpu", ["CuPy has no strings."])
    assert dict(node["dispatch"])["compiled in"] == "1.5 s"


def test_an_output_has_its_inferred_type_before_it_is_computed():
    viewer = Viewer(ox.debug(looping(), [[1, 2], 3]))
    assert [row["type"] for row in viewer.screen["inspector"]["ports"]["rows"]] == ["f32[2]"] * 2


def test_the_other_run_is_shown_for_the_same_iteration():
    debugger = ox.debug(looping(), [[1, 2], 3], against={"device": "ort", "node_by_node": True})
    viewer = Viewer(debugger)
    debugger.goto(5)
    viewer.send("node", debugger.last.node.id)
    theirs = cursor_of(debugger).blame.other.journal.steps
    (twin,) = (s for s in theirs if s.node.name == "double" and s.frames[0].iteration == 1)
    facts = dict(viewer.screen["inspector"]["node"]["dispatch"])
    assert facts["other run"] == f"{seconds_text(twin.seconds)} on ort:cpu"


def test_a_node_has_its_line_of_pytorch_before_it_runs_and_a_culprit_the_one_at_fault(
    traced, frozen
):
    debugger = ox.debug(frozen.model, expected=ox.capture(frozen.module, frozen.loud))
    first = {"module": "block.up", "lines": [traced.line("h = self.up(x)")]}
    assert selecting(debugger)["node"]["pytorch"] == first
    debugger.resume()
    found = selecting(debugger, debugger.comparison.culprits[0].node.id)["node"]["pytorch"]
    assert (found["module"], found["lines"][0]) == ("block", frozen.line)
    assert selecting(frozen.model)["node"]["pytorch"] is None
