from playwright.sync_api import expect

from tests.browser.support import EXAMPLE, box, press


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
