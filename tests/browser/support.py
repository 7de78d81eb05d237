import re

import onnx
from playwright.sync_api import expect

from tests.support.lab import Notebook, close_documents

IMPORTS = "import onnxscope as ox\nfrom onnxscope import example\n"
EXAMPLE = f"{IMPORTS}d = ox.debug(example.MODEL, example.INPUTS, expected=example.EXPECTED)\nd"


def press(widget, name):
    widget.get_by_role("button", name=name, exact=True).click()


def box(widget, tooltip):
    title = widget.page.locator("> title", has_text=re.compile(f"^{re.escape(tooltip)}$"))
    return widget.locator(".ox-box", has=title)


def open_tab(widget, title):
    widget.get_by_role("tab", name=title).click()
    expect(widget.get_by_role("tabpanel", name=title)).to_have_attribute("aria-busy", "false")


def rows(widget):
    return widget.locator(".ox-list tbody tr")


def row(widget, cell):
    return rows(widget).filter(has=widget.page.get_by_text(cell, exact=True))


def add_breakpoint(widget, text):
    widget.get_by_role("tab", name="Breakpoints").click()
    widget.get_by_label("Add a breakpoint").fill(text)
    widget.get_by_label("Add a breakpoint").press("Enter")


def open_model(lab, page, model, code):
    onnx.save(model, lab.folder / "model.onnx")
    return lab.new_notebook(page, IMPORTS + code).widget(0)


def listed(page, name):
    return page.locator(".jp-DirListing-item", has=page.get_by_text(name, exact=True))


def browse(lab, page):
    close_documents(page)
    lab.visit(page)
    page.evaluate("jupyterapp.shell.activateById('filebrowser')")
    Notebook(page).command("filebrowser:refresh")


def double_click(lab, page, name):
    browse(lab, page)
    listed(page, name).dblclick()
    return page.locator(".ox-viewer")
