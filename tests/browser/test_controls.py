import re

from playwright.sync_api import expect

from tests.browser.support import EXAMPLE, add_breakpoint, box, open_model, press
from tests.support.models import failing, looping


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
