"""A sweep's result, in a real JupyterLab."""

import re

from playwright.sync_api import expect

from tests.browser.support import box, open_model, open_tab, row, rows
from tests.support.models import chain

# In float16, sample 7 overflows in head/double. Sample 20 names an input that there is not.
CODE = """samples = [{"x": [i / 7, 40_000 if i == 7 else 4]} for i in range(20)] + [{"z": [1]}]
ox.sweep("model.onnx", iter(samples), candidate="float16")"""


def test_samples_nodes_and_failures_open_the_debugger(lab, page):
    widget = open_model(lab, page, chain(), CODE)
    note, selected = widget.get_by_role("note"), widget.locator(".ox-list tr.ox-selected")
    expect(note).to_contain_text("Sample 7 of the sweep")
    expect(selected).to_have_text("not ok7∞head/double")
    expect(box(widget, "head/double")).to_contain_class("ox-culprit")

    second = rows(widget).nth(1)
    second.click()
    expect(note).to_contain_text(f"Sample {second.locator('td').nth(1).inner_text()} of")
    expect(widget.locator(".ox-banner")).to_contain_text("No culprit")

    widget.get_by_label("Filter").fill("not kept")
    expect(rows(widget)).to_have_count(4)
    rows(widget).first.click()
    expect(widget.locator(".ox-banner")).to_contain_text("came from an iterator")

    open_tab(widget, "Failures")
    row(widget, "20").click()
    expect(widget.locator(".ox-banner")).to_contain_text(re.compile("^Sample 20 cannot .*'z'"))
    expect(note).to_have_count(0)

    open_tab(widget, "Nodes")
    culprit = row(widget, "head/double")
    expect(culprit.locator(".ox-spread-beyond").first).to_be_visible()
    expect(row(widget, "tail/root").locator(".ox-spread-bars").first).to_be_visible()
    culprit.click()
    expect(note).to_contain_text("Sample 7 of the sweep")
    expect(box(widget, "head/double")).to_contain_class("ox-selected")
    expect(widget.locator(".ox-finding")).to_contain_text("culprit")
