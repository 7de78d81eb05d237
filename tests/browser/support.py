import re

import onnx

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
