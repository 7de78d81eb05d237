from playwright.sync_api import expect

from tests.browser.support import EXAMPLE, press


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
