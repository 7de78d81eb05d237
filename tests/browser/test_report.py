"""Reports, opened from disk with no network."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope as ox
from onnxscope import example
from onnxscope.assets import REPORT_CODE
from onnxscope.report import contents, drawings
from onnxscope.view.presenter import Presenter
from tests.browser.support import box, open_tab, press, row, rows
from tests.support.models import HOSTILE, failing, hostile, looping, normal, parse

# The commands that a report does not answer, and the controls that would send them.
HIDDEN = {
    "move": ".ox-moves",
    "compare_with_previous": ".ox-edited input",
    "hide_shapes": "[aria-label='Hide shape arithmetic']",
    "toggle_breakpoint": ".ox-dot, button:text-is('Breakpoint')",
    "add_breakpoint": "[role=tab]:has-text('Breakpoints')",
    "remove_breakpoint": "[role=tab]:has-text('Breakpoints')",
    "event": "[role=tab]:has-text('Events')",
    "watch": "[aria-label^=Watch]",
    "follow": ".ox-links button",
    "go_back": ".ox-links button",
    "iteration": ".ox-iteration",
    "plane": "[aria-label^='Axis of']",
    "channels": "button:text-is('Channels')",
    "rgb": "button:text-is('RGB')",
    "read_all": "button:text-is('Read all'), .ox-axis button",
    "open_item": "button.ox-item",
    "list_items": "[aria-label='Later items'], [aria-label='First item']",
    "copy": "[aria-label^=Copy]",
    "set_element": "[aria-label^='Set this value']",
    "fill": "[aria-label^='Set this value']",
    "why": ".ox-ask",
    "why_again": ".ox-why .ox-button:not(.ox-icon)",
    "close_why": "[aria-label='Close the chain']",
    "show_moves": ".ox-why label:has-text('move')",
    "list_terms": ".ox-row-open",
    "follow_term": ".ox-row-follow",
    # The browser sends these by itself while work is left, and a report has none.
    "proceed": None,
    "fill_in": None,
    "index": None,
}


@pytest.fixture
def open_file(browser):
    """A page may log no error, and ask for nothing but its own file."""
    contexts, trouble = [], []

    def open_file(path, **options):
        contexts.append(browser.new_context(offline=True, **options))
        page, own = contexts[-1].new_page(), (path.as_uri(), "blob:", "data:")
        page.set_viewport_size({"width": 1400, "height": 1000})
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("console", lambda line: line.type == "error" and trouble.append(line.text))
        page.on("request", lambda asked: asked.url.startswith(own) or trouble.append(asked.url))
        page.goto(path.as_uri())
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert trouble == []


@pytest.fixture
def report(open_file, tmp_path):
    def report(subject):
        ox.show(subject).save(tmp_path / "report.html")
        return open_file(tmp_path / "report.html").locator(".ox-root")

    return report


def expect_selected(screen, operator):
    """Against a list, it waits while several are selected. Against a string, it would fail."""
    expect(screen.locator(".ox-box.ox-selected")).to_have_text([re.compile(operator)])


@pytest.fixture(scope="module")
def comparison():
    return ox.compare(ox.record(example.MODEL, example.INPUTS), example.EXPECTED)


def title(screen):
    return screen.locator(".ox-value .ox-head strong")


def test_the_wheel_writes_one_that_opens_on_the_culprit(installed_wheel, open_file, tmp_path):
    code = """
import onnxscope as ox, onnxscope.example as e
ox.show(ox.compare(ox.record(e.MODEL, e.INPUTS), e.EXPECTED)).save("report.html")"""
    variables = os.environ | installed_wheel
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=variables, check=True)
    screen = open_file(tmp_path / "report.html").locator(".ox-root")
    expect(screen.locator(".ox-banner")).to_contain_text("Culprit: /norm/Pow")
    expect(screen.locator(".ox-box.ox-culprit.ox-selected")).to_contain_text("Pow")
    expect(screen.locator(".ox-inspector canvas")).to_have_count(3)
    expect(screen.locator(".ox-in-focus")).to_contain_text("226092")
    for name in ("Step", "Breakpoint", "Watch this value", "Highlight upstream"):
        expect(screen.get_by_role("button", name=name, exact=True)).to_be_hidden()


def test_the_graph_folds_searches_and_colours(report, comparison):
    screen = report(comparison)
    box(screen, "/norm/Sub").click()
    expect(title(screen)).to_have_text("/norm/Sub_output_0")
    screen.locator(".ox-heading", has_text="norm").click()
    expect(box(screen, "/norm/Sub")).to_have_count(0)
    screen.get_by_label("Search the graph").fill("sqrt")
    screen.get_by_label("Search the graph").press("Enter")
    expect_selected(screen, "Sqrt")
    screen.get_by_label("Colour by").select_option("NaN")
    expect(box(screen, "/norm/Pow").locator(".ox-figure text")).to_have_text("inf")
    press(screen, "Go to it")
    expect(title(screen)).to_have_text("/norm/Pow_output_0")


def test_a_tensor_shows_its_extremes_and_invites_no_click_that_it_refuses(report, comparison):
    screen = report(comparison)
    values = ox.record(example.MODEL, example.INPUTS)["/norm/Pow_output_0"]
    place = ", ".join(map(str, np.unravel_index(values.argmin(), values.shape)))
    press(screen, f"Go to min at [{place}]")
    shown = screen.locator(".ox-numbers .ox-selected")
    expect(shown).not_to_have_text("inf")
    assert np.float16(shown.inner_text()) == values.min()
    press(screen, "Go to worst")
    expect(shown).to_have_text("inf")
    for inert, cursor in ((".ox-numbers td:not(.ox-selected)", "auto"), ("canvas", "default")):
        expect(screen.locator(inert).first).to_have_css("cursor", cursor)
        screen.locator(inert).first.click()
        screen.page.keyboard.press("ArrowDown")
        expect(screen.get_by_text("This report leaves out")).to_have_count(0)
    expect(shown).to_have_text("inf")
    expect(screen.locator(".ox-close-up :is(input, select)")).to_have_count(0)


def test_a_culprits_operands_open_under_the_worst_element_of_either_error(report):
    model = parse("g (float[40, 50] x, float[50] b) => (y) { a = Neg(x)  y = Add(a, b) }")
    x, b = normal(40, 50), normal(50, seed=1)
    a = -x
    a[3, 4] += 9
    y = a + b
    y[30, 41] += 1
    screen = report(ox.compare(ox.record(model, [x, b]), {"a": a, "y": y}))
    for error, worst in (("local", (30, 41)), ("total", (3, 4))):
        row(screen, "y").click()
        press(screen.locator(".ox-value"), f"{error} error")
        expect(screen.locator(".ox-only-index")).to_have_text([*map(str, worst)])
        for name, number in (("a", -x[worst]), ("b", b[worst[1]])):
            screen.locator(".ox-port", has=screen.page.get_by_text(name, exact=True)).click()
            expect(screen.locator(".ox-numbers .ox-selected")).to_have_text(str(number))


def test_each_of_the_presenters_commands_is_answered_or_hidden(report):
    replay = (REPORT_CODE / "replay.js").read_text("utf-8")
    table = re.search(r"const commands = \{\n(.*?)\n  \};", replay, re.DOTALL)[1]
    answered = set(re.findall(r"^    (\w+)", table, re.MULTILINE))
    model = parse(
        """g (float[1, 3, 300, 300] x, float[7] b) => (y) {
            s = SplitToSequence<axis = 2>(x)  a = Neg(x)  y = Add(a, b) }"""
    )
    debugger = ox.debug(model, [normal(1, 3, 300, 300), normal(7)])
    debugger.resume()
    commands = set(Presenter(debugger, lambda _: None)._commands)
    assert commands - answered == set(HIDDEN)

    screen = report(debugger)
    open_tab(screen, "Values")
    for name in ("x", "s"):
        row(screen, name).click()
        expect(title(screen)).to_have_text(name)
        for control in filter(None, HIDDEN.values()):
            expect(screen.locator(control).locator("visible=true")).to_have_count(0)


def test_the_chain_of_the_worst_element_is_lit_and_each_link_opens(report, comparison):
    screen, path = report(comparison), comparison.why("logits").path()
    expect(box(screen, "/norm/Sqrt")).to_have_class(re.compile("ox-traced"))
    open_tab(screen, "Why")
    expect(screen.locator(".ox-why-answer")).to_have_text(repr(path[0]).splitlines()[0])
    for number, element in enumerate(path):
        rows(screen).nth(number).click()
        expect(title(screen)).to_have_text(element.name)
        expect(screen.locator(".ox-only-index")).to_have_text([*map(str, element.index)])
        expect(box(screen, element.node.label)).to_have_class(re.compile("ox-selected"))
    for control in filter(None, HIDDEN.values()):
        expect(screen.locator(control).locator("visible=true")).to_have_count(0)
    screen.get_by_label("Path").uncheck()
    expect(screen.locator(".ox-traced, .ox-path")).to_have_count(0)


def test_the_chain_of_a_nan_leads_through_the_iterations_to_an_input(report):
    screen = report(ox.record(looping(), [[1, np.nan], 3]))
    expect(screen.locator(".ox-why-answer")).to_contain_text("y[1] is NaN")
    row(screen, "loop[1]").click()
    expect(title(screen)).to_have_text("w in loop[1]")
    expect(screen.locator(".ox-box.ox-traced")).to_have_count(3)
    row(screen, "x[1]").click()
    expect_selected(screen, "x")
    expect(screen.locator(".ox-numbers .ox-selected")).to_have_text(re.compile("nan", re.I))


def test_a_group_or_a_node_that_is_left_out_cannot_be_clicked(report, comparison, monkeypatch):
    monkeypatch.setattr(contents, "_MOST_NODES", 1)
    monkeypatch.setattr(drawings, "_MOST", 1)
    screen = report(comparison)
    expect(screen.locator(".ox-box").first).to_be_visible()
    expect(screen.locator("[data-action=toggle]")).to_have_count(0)
    assert screen.locator("[data-action=node]").count() <= 1


def test_the_tabs_sort_filter_and_lead_to_their_nodes(report, comparison):
    screen = report(comparison)
    screen.get_by_label("Filter").fill("inherited")
    expect(rows(screen)).to_have_count(sum(f.verdict == "inherited" for f in comparison.findings))
    screen.get_by_label("Filter").fill("")
    press(screen, "operator")
    expect(rows(screen).first).to_contain_text(min(f.node.op_type for f in comparison.findings))
    rows(screen).first.click()
    expect_selected(screen, "Add")
    open_tab(screen, "Values")
    row(screen, "logits").click()
    expect(title(screen)).to_have_text("logits")
    open_tab(screen, "Profile")
    press(screen, "By operator")
    expect(row(screen, "Conv")).to_have_count(1)


def test_a_loop_shows_each_iterations_own_values(report):
    trace = ox.record(looping(), [[1, 3e37], 6])
    screen = report(trace)
    expect(title(screen)).to_have_text("w in loop[3]")
    screen.locator(".ox-crumbs").get_by_text("looping").click()
    expect_selected(screen, "Loop")
    screen.get_by_label("Position in the run").fill("1")
    expect(title(screen)).to_have_text("start")
    screen.get_by_label("Position in the run").fill("3")
    expect(title(screen)).to_have_text("w in loop[0]")
    expect(screen.locator(".ox-numbers td").first).to_have_text("2")


def test_a_failure_and_a_bare_model(report):
    with pytest.warns(RuntimeWarning):
        screen = report(ox.record(failing(), [[1, 2, 3]]))
    expect(row(screen, "fed by")).to_contain_text("[1, 2, 3]")
    expect(screen.locator(".ox-dimmed").first).to_be_visible()
    press(screen, "Clear the highlight")
    expect(screen.locator(".ox-dimmed")).to_have_count(0)

    screen = report(failing())
    box(screen, "block/bad").get_by_text("shape = [2, 2]").click()
    expect(screen.locator(".ox-numbers td").first).to_have_text("2")


def test_hostile_names_stay_text(report):
    model, closing = hostile(), "</script></title></pre><script>window.hacked=1</script><!--"
    model.graph.name = model.graph.node[2].name = closing + HOSTILE
    trace = ox.record(model, [[4]])
    screen = report(ox.compare(trace, {**trace, "c": trace["c"] + 1}))
    expect(screen.locator(".ox-banner")).to_contain_text(closing)
    assert screen.page.title().startswith(closing)
    assert screen.page.evaluate("window.hacked") is None
    expect(screen.page.locator("img")).to_have_count(0)


def test_without_scripts_it_shows_the_verdict_and_a_picture(open_file, comparison, tmp_path):
    ox.show(comparison).save(tmp_path / "report.html")
    page = open_file(tmp_path / "report.html", java_script_enabled=False)
    expect(page.locator("pre")).to_have_text(f"{comparison}\n\n{comparison.why('logits')}")
    assert page.get_by_alt_text("The model's graph").bounding_box()["height"] > 500


def test_a_line_of_pytorch_is_shown_as_text(report, frozen):
    screen = report(ox.compare(frozen.model, ox.capture(frozen.module, frozen.loud)))
    expect(screen.locator(".ox-banner")).to_contain_text(frozen.line)
    expect(screen.locator(".ox-banner")).to_contain_text("PyTorch ran a line that the graph lacks")
    expect(screen.locator(".ox-pytorch")).to_contain_text(f"In PyTorch, in block{frozen.line}")
    expect(rows(screen).first).to_contain_text(frozen.line)
    expect(screen.locator("b", has_text="loud")).to_have_count(0)
