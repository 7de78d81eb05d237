"""The widget, clicked through in a real JupyterLab."""

import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from benchmarks.ort_dumps import faulty_dump, one_element, ort_dump
from tests.support.models import failing, hostile, looping

IMPORTS = "import onnxscope as ox\nfrom onnxscope import example\n"
EXAMPLE = f"{IMPORTS}d = ox.debug(example.MODEL, example.INPUTS, expected=example.EXPECTED)\nd"


def press(widget, name):
    widget.get_by_role("button", name=name, exact=True).click()


def box(widget, tooltip):
    title = widget.page.locator("> title", has_text=re.compile(f"^{re.escape(tooltip)}$"))
    return widget.locator(".ox-box", has=title)


def add_breakpoint(widget, text):
    widget.get_by_role("tab", name="Breakpoints").click()
    widget.get_by_label("Add a breakpoint").fill(text)
    widget.get_by_label("Add a breakpoint").press("Enter")


def open_model(lab, page, model, code):
    onnx.save(model, lab.folder / "model.onnx")
    return lab.new_notebook(page, IMPORTS + code).widget(0)


@pytest.mark.parametrize(
    ("name", "operator"), [("minilm", "Softmax"), ("resnet50", "Conv"), ("distilgpt2", "Gemm")]
)
def test_the_main_job_on_a_real_model(lab, page, real_model, name, operator):
    path, inputs = real_model(name)
    nodes = onnx.load(path, load_external_data=False).graph.node
    guilty = [node for node in nodes if node.op_type == operator][3]
    value, clean = guilty.output[0], ort_dump(path, inputs)
    np.savez(lab.folder / "clean.npz", **clean)
    np.savez(
        lab.folder / "dump.npz", **faulty_dump(path, inputs, {value: one_element(clean[value])})
    )
    call = f"ox.debug({str(path)!r}, {str(path.with_name('inputs.npz'))!r}, expected="
    notebook = lab.new_notebook(page, f"{IMPORTS}{call}'dump.npz')", f"{call}'clean.npz')")

    widget = notebook.widget(0)
    assert 5 < widget.locator(".ox-box").count() < 40
    expect(widget.locator(".ox-banner strong")).to_have_text(f"Culprit: {guilty.name} ({operator})")
    press(widget, "Step")
    expect(widget.locator(".ox-counter")).to_have_text(f"1 / {len(nodes)}")

    add_breakpoint(widget, guilty.name)
    press(widget, "Run")
    expect(widget.get_by_role("status")).to_have_text(
        f"Breakpoint: before {guilty.name} ({operator})"
    )
    expect(box(widget, guilty.name)).to_be_in_viewport(ratio=1)
    expect(box(widget, guilty.name)).to_contain_class("ox-current ox-culprit")

    press(widget, "Step")
    expect(box(widget, guilty.name)).not_to_contain_class("ox-current")
    box(widget, guilty.name).locator(".ox-title").click()
    expect(widget.locator(".ox-label")).to_have_text(guilty.name)
    expect(widget.locator(".ox-finding")).to_contain_text("off in 1 of")
    expect(widget.locator("figcaption")).to_have_text(["actual", "expected", "difference"])
    widget.locator(".ox-port").first.click()
    expect(widget.locator(".ox-value .ox-name")).to_have_text(guilty.input[0])
    expect(widget.locator(".ox-value")).to_contain_text(f"max{clean[guilty.input[0]].max():.4g}")

    press(widget, "Run")
    expect(widget.get_by_role("status")).to_have_text("Finished")
    widget.get_by_role("tab", name="Findings").click()
    expect(widget.locator(".ox-list .ox-culprit")).to_have_count(1)

    widget = notebook.widget(1)
    expect(widget.locator(".ox-banner strong")).to_have_text("No culprit: the two sides agree.")
    expect(widget.locator(".ox-culprit")).to_have_count(0)
    widget.locator(".ox-list tbody tr").nth(110).click()
    expect(widget.get_by_role("status")).to_contain_text("After")
    press(widget, "Run")
    expect(widget.get_by_role("status")).to_have_text("Finished")
    # The groups have closed again, and the smaller graph must not be left out of sight.
    expect(widget.locator(".ox-graph")).to_be_in_viewport(ratio=0.25)
    for dump in ("clean.npz", "dump.npz"):
        (lab.folder / dump).unlink()


def test_buttons_and_python_move_the_same_debugger(lab, page):
    notebook = lab.new_notebook(page, EXAMPLE, "print(d.node.name); d.goto(7)")
    widget = notebook.widget(0)
    for name, position in (("Step", 1), ("Step", 2), ("Step over", 3), ("Step back", 2)):
        press(widget, name)
        expect(widget.locator(".ox-counter")).to_have_text(f"{position} / 25")
    expect(notebook.run(1)).to_contain_text("/block1/Relu")
    expect(box(widget, "/block2/Relu")).to_contain_class("ox-current")
    widget.get_by_role("slider").fill("12")
    expect(widget.get_by_role("status")).to_contain_text("Before /flatten/Flatten")
    press(widget, "Restart")
    expect(widget.get_by_role("button", name="Step back")).to_be_disabled()


def test_the_widget_survives_a_page_reload(lab, page):
    notebook = lab.new_notebook(page, EXAMPLE)
    press(notebook.widget(0), "Go to it")
    expect(page.locator(".ox-counter")).to_have_text("17 / 25")
    notebook.command("docmanager:save")
    page.reload()
    expect(page.locator(".ox-numbers .ox-selected")).to_have_text("inf")
    press(page.locator(".ox-root"), "Step")
    expect(page.locator(".ox-counter")).to_have_text("18 / 25")


def test_the_graph_opens_pans_zooms_and_takes_breakpoints(lab, page):
    widget = lab.new_notebook(page, EXAMPLE).widget(0)
    box(widget, "Open block1").click()
    relu = box(widget, "/block1/Relu")
    relu.locator(".ox-dot").click()
    expect(relu).to_contain_class("ox-breakpoint")
    press(widget, "Run")
    expect(relu).to_contain_class("ox-current")

    before = relu.bounding_box()
    relu.hover()
    page.mouse.down()
    page.mouse.move(before["x"] + 300, before["y"], steps=4)
    page.mouse.up()
    assert relu.bounding_box()["x"] > before["x"] + 150
    press(widget, "Zoom in")
    assert relu.bounding_box()["width"] > before["width"] * 1.2
    press(widget, "Fit the graph")
    for element in widget.locator(".ox-box").all():
        expect(element).to_be_in_viewport(ratio=0.99)

    widget.locator(".ox-wire .ox-type", has_text="f16[4,1,8,8]").click()
    expect(widget.locator(".ox-value .ox-name")).to_have_text("image")
    widget.locator(".ox-heading").click()
    expect(box(widget, "Open block1")).to_be_visible()


def test_the_inspector_leads_to_the_worst_element(lab, page):
    widget = lab.new_notebook(page, EXAMPLE).widget(0)
    press(widget, "Go to it")
    expect(widget.locator(".ox-numbers .ox-selected")).to_have_text("inf")
    widget.get_by_label("Index on axis 1").fill("0")
    widget.get_by_label("Index on axis 1").press("Enter")
    expect(widget.locator(".ox-numbers .ox-selected")).not_to_have_text("inf")
    press(widget, "Go to worst")
    expect(widget.locator(".ox-numbers .ox-selected")).to_have_text("inf")
    widget.get_by_label("Filter").fill("gemm")
    expect(widget.locator(".ox-list tbody tr")).to_have_count(1)
    widget.locator(".ox-list tbody tr").click()
    expect(widget.locator(".ox-finding")).to_contain_text("inherited")


def test_pause_stops_an_endless_loop(lab, page):
    widget = open_model(lab, page, looping(), "ox.debug('model.onnx', [[0, 0], 10**15])")
    press(widget, "Run")
    expect(widget.locator(".ox-counter")).to_have_text(re.compile(r"^\d{5}"))
    press(widget, "Pause")
    expect(widget.get_by_role("status")).to_contain_text("Before")
    expect(widget.locator(".ox-crumbs")).to_contain_text("loop: iteration")


def test_a_failure_shows_with_the_values_before_it(lab, page):
    widget = open_model(lab, page, failing(), "ox.debug('model.onnx', [[-1, 2, 3]])")
    add_breakpoint(widget, "nowhere")
    expect(widget.get_by_role("alert")).to_contain_text("No node matches 'nowhere'")
    press(widget, "Run")
    expect(widget.locator(".ox-banner")).to_contain_text("Node block/bad (Reshape) failed")
    expect(widget.locator(".ox-numbers td")).to_have_text(["0", "2", "3"])


def test_markup_in_names_stays_text_inside_another_widget(lab, page):
    code = "import ipywidgets\nipywidgets.VBox([ox.show(ox.record('model.onnx', [[4]]))])"
    widget = open_model(lab, page, hostile(), code)
    widget.locator(".ox-wire .ox-type").nth(2).click()
    expect(widget.locator(".ox-value .ox-name")).to_contain_text("<img src=x")
    expect(widget.locator(".ox-value")).to_contain_text("actual9")
    assert widget.locator("img").count() == 0
    assert page.evaluate("window.hacked") is None
