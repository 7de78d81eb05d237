"""The tabs under the graph, in a real JupyterLab."""

import re

from playwright.sync_api import expect

from tests.browser.support import (
    EXAMPLE,
    add_breakpoint,
    box,
    open_model,
    open_tab,
    press,
    row,
    rows,
)
from tests.view.panels.support import counting, failing_in_a_loop


def sort_by(widget, title, direction):
    heading = widget.get_by_role("columnheader", name=title, exact=True)
    heading.click()
    expect(heading).to_have_attribute("aria-sort", direction)


def test_findings_values_breakpoints_and_the_profile_share_one_selection(lab, page):
    widget = lab.new_notebook(page, EXAMPLE).widget(0)
    selected = widget.locator(".ox-list tr.ox-selected")
    expect(widget.locator(".ox-tab-size")).to_contain_text("25 ")
    expect(rows(widget).first).to_contain_text("culprit/norm/Pow")
    mark = widget.locator("path.ox-errors-culprit").bounding_box()
    page.mouse.move(mark["x"] + mark["width"] / 2, mark["y"] + mark["height"] / 2)
    expect(widget.locator(".ox-errors-caption")).to_contain_text("/norm/Pow: culprit, local ∞")
    page.mouse.click(mark["x"] + mark["width"] / 2, mark["y"] + mark["height"] / 2)
    expect(box(widget, "/norm/Pow")).to_contain_class("ox-selected")
    expect(selected).to_contain_text("culprit")
    press(widget, "Restart")
    expect(selected).to_contain_text("/stem/Conv")
    expect(selected).to_be_in_viewport(ratio=0.9)

    open_tab(widget, "Values")
    press(widget, "Watch image")
    watched = widget.get_by_role("list", name="Watched values")
    expect(watched).to_contain_text(re.compile(r"imagef16\[4,1,8,8\]0 … 1"))
    press(watched, "Stop watching image")
    expect(watched).to_be_hidden()

    add_breakpoint(widget, "Gemm")
    expect(widget.get_by_role("tab", name="Breakpoints")).to_have_text("Breakpoints1")
    rows(widget).click()
    expect(widget.locator(".ox-box.ox-selected.ox-breakpoint")).to_contain_text("Gemm")
    page.keyboard.press("Delete")
    expect(widget.get_by_role("tabpanel")).to_contain_text("No breakpoints")

    widget.get_by_role("tab", name="Breakpoints").press("End")
    expect(widget.locator(".ox-tab-peak")).to_contain_text("live values peak at")
    widget.get_by_label("Filter").fill("block2/Relu")
    row(widget, "/block2/Relu").click()
    widget.get_by_label("Filter").clear()
    expect(box(widget, "/block2/Relu")).to_contain_class("ox-selected")
    press(widget, "By scope")
    expect(selected).to_contain_text("block2")
    sort_by(widget, "scope", "ascending")
    expect(rows(widget).nth(1)).to_contain_text("block1/conv1")

    panel, graph = widget.locator(".ox-tables"), widget.locator(".ox-graph")
    before = panel.bounding_box()
    page.mouse.move(before["x"] + 300, before["y"])
    page.mouse.down()
    page.mouse.move(before["x"] + 300, before["y"] - 100, steps=3)
    page.mouse.up()
    assert round(panel.bounding_box()["height"] - before["height"]) == 100
    press(widget, "Collapse the tabs")
    assert panel.bounding_box()["height"] < 40
    open_tab(widget, "Values")
    expect(graph).to_be_visible()
    assert round(panel.bounding_box()["height"] - before["height"]) == 100


def test_a_long_log_scrolls_filters_sorts_and_leads_into_an_iteration(lab, page):
    code = "ox.record('model.onnx', [0, 20_000])"
    widget = open_model(lab, page, counting(), code)
    open_tab(widget, "Events")
    expect(widget.locator(".ox-tab-size")).to_have_text("100,005 events")
    expect(row(widget, "100,004")).to_be_in_viewport(ratio=0.9)
    widget.locator(".ox-list-scroller").evaluate("e => { e.scrollTop = 50_000 * 21 }")
    expect(row(widget, "50,001")).to_be_in_viewport(ratio=0.9)
    assert rows(widget).count() < 30

    widget.get_by_role("grid", name="Events").press("Home")
    expect(row(widget, "0")).to_be_in_viewport(ratio=0.9)
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(widget.locator(".ox-list tr.ox-selected")).to_contain_text("1addx")

    widget.get_by_label("Filter").fill("run_node loop[1999")
    expect(widget.locator(".ox-tab-size")).to_have_text("11 of 100,005 events")
    sort_by(widget, "#", "descending")
    expect(rows(widget).first).to_contain_text("loop[19999]")
    row(widget, "loop[19997]").click()
    open_tab(widget, "Stack")
    expect(rows(widget).first).to_contain_text("19,997")
    row(widget, "inside").click()
    expect(box(widget, "loop")).to_contain_class("ox-selected")
    open_tab(widget, "Values")
    expect(rows(widget)).to_have_count(4)


def test_a_failure_shows_the_path_back_to_the_inputs(lab, page):
    code = "ox.debug('model.onnx', [[1, 2, 3], [0, 0, 0], 5])"
    widget = open_model(lab, page, failing_in_a_loop(), code)
    page.set_viewport_size({"width": 860, "height": 1000})
    press(widget, "Run")
    expect(row(widget, "failed")).to_contain_text("read")
    expect(row(widget, "copy")).to_contain_text("i64[] = 3")
    expect(widget.get_by_label("Highlight in the graph")).to_be_checked()
    row(widget, "prepare").click()
    expect(box(widget, "prepare")).to_contain_class("ox-selected")
    for control in (*widget.get_by_role("tab").all(), widget.get_by_label("Filter")):
        expect(control).to_be_in_viewport(ratio=0.99)
