"""A sequence of calls, in a real JupyterLab and in a report."""

from playwright.sync_api import expect

from benchmarks.small_decoder import decoder
from tests.browser.support import box, open_model, press

CODE = """spell = lambda ids: f" <b>{ids[0]}"
widget = ox.show(ox.decode("model.onnx", [3, 14, 15, 9], 60, detokenize=spell).check_cache())
widget.save("calls.html")
widget"""


def test_the_strip_opens_each_call_under_the_verdict_on_them_all(lab, page, own_page):
    widget = open_model(lab, page, decoder("stale cache"), CODE)
    strip, note = widget.get_by_role("listbox", name="Calls"), widget.get_by_role("note")
    opened = strip.get_by_role("option", selected=True)
    expect(opened).to_contain_text("4␣<b>")
    expect(opened.locator(".ox-mark-culprit")).to_be_visible()
    expect(box(widget, "fault")).to_contain_class("ox-culprit")

    strip.get_by_role("option", name="Call 2,").click()
    expect(note).to_contain_text("Call 2 is on screen")
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(note).to_have_text("Call 58 is on screen, of 60 calls. Its values were not compared.")
    expect(opened).to_be_in_viewport()
    assert strip.get_by_role("option").count() < 60
    expect(widget.locator(".ox-banner")).to_contain_text("Call 4 parts from its uncached run")
    press(widget, "Go to it")
    expect(box(widget, "fault")).to_contain_class("ox-selected")
    expect(opened).to_be_in_viewport()

    own_page.set_content((lab.folder / "calls.html").read_text("utf-8"))
    report = own_page.locator(".ox-root")
    expect(report.locator(".ox-banner")).to_contain_text("Call 4 parts from its uncached run")
    expect(box(report, "fault")).to_contain_class("ox-selected")
    report.get_by_role("option", name="Call 2,").click()
    expect(report.get_by_role("alert")).to_contain_text("leaves out the other calls")
