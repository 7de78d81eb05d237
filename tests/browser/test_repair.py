"""A repair's result, in a real JupyterLab."""

from playwright.sync_api import expect

from tests.browser.support import IMPORTS, box, row

CODE = """import numpy as np
image = np.load(example.INPUTS)["image"].astype("float32")
ox.repair(example.ORIGINAL, {"image": image}, candidate="float16")"""


def test_the_plot_the_kept_nodes_and_their_reasons(lab, page):
    widget = lab.new_notebook(page, IMPORTS + CODE).widget(0)
    expect(widget.locator(".ox-banner")).to_contain_text("Repaired digits-fp32.onnx in float16")
    expect(box(widget, "Open norm")).to_contain_class("ox-kept")

    for width in (1400, 390):
        page.set_viewport_size({"width": width, "height": 1000})
        widget.locator(".ox-drafts").scroll_into_view_if_needed()
        expect(widget.locator("circle.ox-drafts-result")).to_be_in_viewport(ratio=1)
        expect(row(widget, "/norm/Pow")).to_be_visible()

    row(widget, "/norm/Pow").click()
    expect(box(widget, "/norm/Pow")).to_contain_class("ox-kept ox-selected")
    expect(widget.locator(".ox-node-details")).to_contain_text("Kept in float32 for values that")
