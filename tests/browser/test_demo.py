"""`onnxscope demo` from the built wheel, in an empty folder, with no Node and no `dot` to find."""

import sys

from playwright.sync_api import expect

from tests.support.lab import running_lab


def test_the_demo_opens_a_tour_that_runs(own_page, installed_wheel, tmp_path):
    with running_lab(tmp_path, [sys.executable, "-m", "onnxscope", "demo"], installed_wheel) as lab:
        notebook = lab.open(own_page, "onnxscope-tour.ipynb")
        assert "Error displaying" not in own_page.locator(".jp-Notebook").inner_text()
        notebook.command("notebook:run-all-cells")
        expect(own_page.locator(".ox-banner").first).to_contain_text("Culprit: /norm/Pow")
        expect(own_page.locator("[data-mime-type$='stderr']")).to_have_count(0)
        notebook.close()
