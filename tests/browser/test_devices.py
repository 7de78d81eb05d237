"""What the widget says about the devices that ran a model."""

import re

import onnx
from playwright.sync_api import expect

from tests.browser.support import IMPORTS, box, open_tab, press, row
from tests.support.models import parse

# ONNX Runtime has no Tan for float64, so that node moves on to the next device.
MODEL = """tangent (double[2] x) => (double[2] y) {
    [negate] a = Neg(x)
    [tangent] y = Tan(a)
}"""
CELLS = (
    "ox.debug('model.onnx', [[1, 2]], device=['ort', 'cpu'])",
    "ox.debug('model.onnx', against=['ort', 'cpu'])",
    "trace = ox.record(example.MODEL, example.INPUTS, device='ort')\ntrace",
    "print(trace.notes[0])",
)


def test_devices_notes_and_compile_times_show_for_either_run(lab, page):
    onnx.save(parse(MODEL), lab.folder / "model.onnx")
    notebook = lab.new_notebook(page, IMPORTS + CELLS[0], *CELLS[1:])

    widget = notebook.widget(0)
    details = widget.locator(".ox-node-details")
    expect(widget.locator(".ox-sides")).to_have_text("ort:cpu")
    press(widget, "Run past")
    expect(details).to_contain_text(re.compile(r"s on ort:cpu.*compiled in[\d.]+ .?s"))
    press(widget, "Run")
    open_tab(widget, "Profile")
    expect(widget.get_by_role("columnheader", name="compiling")).to_be_visible()
    expect(row(widget, "tangent")).to_contain_text("cpuIt moved to cpu")
    row(widget, "tangent").click()
    expect(details).to_contain_text("It moved to cpu: ort:cpu does not support it")

    widget = notebook.widget(1)
    details = widget.locator(".ox-node-details")
    expect(widget.locator(".ox-banner")).to_contain_text("No culprit: the two sides agree.")
    expect(widget.get_by_role("note", name="Notes on the run")).to_contain_text("generated")
    press(widget, "Run past")
    expect(details).to_contain_text(re.compile(r"s on cpu.*other run[\d.]+ .?s on ort:cpu"))
    expect(widget.locator(".ox-finding")).to_contain_text("total error0")
    press(widget, "Step")
    box(widget, "tangent").locator(".ox-title").click()
    expect(details).to_contain_text("The other run: It moved to cpu")

    # ONNX Runtime computes this model's float16 nodes in float32, and a note says so.
    widget = notebook.widget(2)
    expect(widget.locator(".ox-banner")).to_contain_text("First overflow: /norm/Pow")
    note = notebook.run(3).inner_text().strip()
    expect(widget.get_by_role("note", name="Notes on the run")).to_contain_text(note)
