import re

from playwright.sync_api import expect

from tests.browser.support import IMPORTS, box, open_model, press, row, rows
from tests.support.models import hostile

TRACED = re.compile("ox-traced")


def test_an_element_shows_its_chain_and_any_other_can_be_asked(lab, page):
    code = """
trace = ox.record(example.MODEL, example.INPUTS)
ox.compare(trace, example.EXPECTED).why("logits")"""
    widget = lab.new_notebook(page, IMPORTS + code).widget(0)
    answer = widget.locator(".ox-why-answer")
    expect(answer).to_contain_text("comes from the culprit, /norm/Pow")
    row(widget, "Div").click()
    expect(widget.get_by_label("Index on axis 1")).to_have_value("67")
    expect(box(widget, "/norm/Div")).to_be_in_viewport()
    expect(box(widget, "/norm/Sqrt")).to_have_class(TRACED)
    expect(box(widget, "/norm/Sub")).not_to_have_class(TRACED)

    rows(widget).first.get_by_role("button").click()
    widget.get_by_label("Follow this term").nth(1).click()
    expect(answer).to_contain_text("On this way from logits[3, 5]")
    press(widget, "Number")
    expect(answer).to_contain_text("weightiest terms")

    press(widget, "Collapse the tabs")
    widget.get_by_label("Index on axis 1").fill("2")
    widget.get_by_label("Index on axis 1").press("Enter")
    press(widget, "Why?")
    expect(answer).to_contain_text("logits[3, 2] is")
    expect(answer).to_be_visible()
    press(widget, "Close the chain")
    expect(widget.locator(".ox-traced")).to_have_count(0)


def test_hostile_names_stay_text_and_a_chain_goes_with_its_element(lab, page):
    widget = open_model(lab, page, hostile(), "ox.record('model.onnx', [[4]])")
    press(widget, "Why?")
    expect(widget.locator(".ox-why-answer")).to_contain_text("the input x<img src=x")
    expect(rows(widget).nth(2)).to_contain_text("<img src=x")
    assert page.evaluate("window.hacked") is None
    expect(widget.locator("img")).to_have_count(0)
    press(widget, "Step back")
    expect(rows(widget)).to_have_count(0)
    expect(widget.locator(".ox-traced")).to_have_count(0)
