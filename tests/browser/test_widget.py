"""The widget, clicked through in a real JupyterLab."""

import re
from urllib.parse import unquote

import numpy as np
import onnx
import psutil
import pytest
from playwright.sync_api import expect

from benchmarks.ort_dumps import faulty_dump, one_element, ort_dump
from tests.browser.support import (
    EXAMPLE,
    IMPORTS,
    add_breakpoint,
    box,
    open_model,
    open_tab,
    press,
    rows,
)
from tests.support.lab import Notebook, close_documents, settle
from tests.support.models import chain, failing, hostile, looping


def expect_no_kernel(widget):
    expect(widget.locator(".ox-waiting")).to_have_text("The kernel has gone. Run the cell again.")
    expect(widget.get_by_role("status")).not_to_contain_text("Running")
    for name in ("Step", "Pause", "Fit the graph"):
        expect(widget.get_by_role("button", name=name, exact=True)).to_be_disabled()


@pytest.mark.parametrize(
    ("name", "operator"), [("minilm", "Softmax"), ("resnet50", "Conv"), ("distilgpt2", "Gemm")]
)
def test_the_main_job_on_a_real_model(lab, page, real_model, name, operator):
    path, inputs = real_model(name)
    nodes = onnx.load(path, load_external_data=False).graph.node
    guilty = [node for node in nodes if node.op_type == operator][3]
    value, clean = guilty.output[0], ort_dump(path, inputs)
    np.savez(lab.folder / "clean.npz", **clean)
    np.savez(
        lab.folder / "dump.npz", **faulty_dump(path, inputs, {value: one_element(clean[value])})
    )
    call = f"ox.debug({str(path)!r}, {str(path.with_name('inputs.npz'))!r}, expected="
    notebook = lab.new_notebook(page, f"{IMPORTS}{call}'dump.npz')", f"{call}'clean.npz')")

    widget = notebook.widget(0)
    assert 5 < widget.locator(".ox-box").count() < 40
    expect(widget.locator(".ox-banner strong")).to_have_text(f"Culprit: {guilty.name} ({operator})")
    press(widget, "Step")
    expect(widget.locator(".ox-counter")).to_have_text(f"1 / {len(nodes)}")

    add_breakpoint(widget, guilty.name)
    press(widget, "Run")
    expect(widget.get_by_role("status")).to_have_text(
        f"Breakpoint: before {guilty.name} ({operator})"
    )
    expect(box(widget, guilty.name)).to_be_in_viewport(ratio=1)
    expect(box(widget, guilty.name)).to_contain_class("ox-current ox-culprit")

    press(widget, "Step")
    expect(box(widget, guilty.name)).not_to_contain_class("ox-current")
    press(widget, "Fit the graph")  # The next node can lie far away, on another branch.
    box(widget, guilty.name).locator(".ox-title").click()
    expect(widget.locator(".ox-label")).to_have_text(guilty.name)
    expect(widget.locator(".ox-finding")).to_contain_text("off in 1 of")
    expect(widget.locator("figcaption")).to_have_text(["actual", "expected", "difference"])
    widget.locator(".ox-port").first.click()
    expect(widget.locator(".ox-value .ox-name")).to_have_text(guilty.input[0])
    expect(widget.locator(".ox-value")).to_contain_text(f"max{clean[guilty.input[0]].max():.4g}")

    press(widget, "Run")
    expect(widget.get_by_role("status")).to_have_text("Finished")
    widget.get_by_role("tab", name="Findings").click()
    expect(widget.locator(".ox-list .ox-culprit")).to_have_count(1)

    widget = notebook.widget(1)
    expect(widget.locator(".ox-banner strong")).to_have_text("No culprit: the two sides agree.")
    expect(widget.locator(".ox-culprit")).to_have_count(0)
    widget.locator(".ox-list-scroller").evaluate("e => { e.scrollTop = 110 * 21 }")
    widget.locator(".ox-list tr[aria-rowindex='112']").click()
    expect(widget.get_by_role("status")).to_contain_text("After")
    press(widget, "Run")
    expect(widget.get_by_role("status")).to_have_text("Finished")
    expect(widget.locator(".ox-box.ox-output")).to_be_in_viewport(ratio=0.99)
    for dump in ("clean.npz", "dump.npz"):
        (lab.folder / dump).unlink()


def test_the_widget_survives_a_page_reload_and_says_when_its_kernel_has_gone(lab, page):
    notebook = lab.new_notebook(page, EXAMPLE)
    press(notebook.widget(0), "Go to it")
    expect(page.locator(".ox-counter")).to_have_text("17 / 25")
    notebook.command("docmanager:save")
    page.reload()
    expect(page.locator(".ox-numbers .ox-selected")).to_have_text("inf")
    press(page.locator(".ox-root"), "Step")
    expect(page.locator(".ox-counter")).to_have_text("18 / 25")
    expect(page.locator(".ox-still")).to_be_hidden()

    settle(page, "jupyterapp.shell.currentWidget.sessionContext.session.kernel.restart()")
    expect_no_kernel(page.locator(".ox-root"))


def test_the_saved_picture_follows_the_run(lab, page):
    onnx.save(failing(), lab.folder / "model.onnx")
    notebook = lab.new_notebook(page, f"{IMPORTS}ox.debug('model.onnx', [[1, 2, 3]])")
    press(notebook.widget(0), "Run")
    expect(page.locator(".ox-still")).to_contain_text("block/bad")
    expect(page.locator(".ox-still")).to_be_hidden()
    notebook.command("docmanager:save")
    notebook.close()
    expect_no_kernel(page.locator(".ox-root"))

    path = page.evaluate("jupyterapp.shell.currentWidget.context.path")
    close_documents(page)
    lab.open(page, path)
    output = page.locator(".jp-OutputArea")
    expect(output.get_by_text("Error displaying widget")).to_be_attached()
    expect(output.get_by_text("Error displaying widget")).to_be_hidden()
    expect(output.get_by_text("Reshape").first).to_be_visible()
    picture = output.get_by_alt_text("The model's graph")
    expect(picture).to_be_visible()
    expect(picture).not_to_have_js_property("naturalWidth", 0)
    assert re.search('class="ox-box[^"]* ox-failed', unquote(picture.get_attribute("src")))


def test_no_key_in_the_widget_reaches_a_cell_command_and_ctrl_s_saves(lab, page):
    notebook = lab.new_notebook(page, "above = 1", EXAMPLE, "below = 1")
    widget = notebook.widget(1)
    open_tab(widget, "Values")
    page.evaluate("""window.commands = [];
        jupyterapp.commands.commandExecuted.connect((_, {id}) => commands.push(id))""")
    for target, modifiers in (
        (widget.get_by_role("button", name="Step", exact=True), []),
        (widget.get_by_role("tab", name="Values"), []),
        (rows(widget).first, []),
        (widget.locator(".ox-viewport"), []),
        (widget.get_by_label("Position in the run"), []),
        (widget.get_by_label("Height of the tabs"), []),
        (widget.locator(".ox-counter"), ["Shift"]),
    ):
        notebook.cell(0).focus()
        target.click(modifiers=modifiers)
        for key in (*"xddmaz00", "Control+Backspace", "Control+Shift+ArrowUp"):
            page.keyboard.press(key)
    widget.get_by_label("Search the graph").press("Control+s")
    page.wait_for_function("commands.includes('docmanager:save')")
    assert [c for c in page.evaluate("commands") if re.match(r"notebook:|\w+menu:", c)] == []
    expect(page.locator(".jp-Notebook .jp-CodeCell")).to_have_count(3)


def test_an_interrupt_pauses_a_run_and_the_kernels_death_ends_it(lab, page):
    """The kernel is made deaf, as it is between slices and where clicks come on another thread."""
    code = """import os, signal
get_ipython().kernel.pre_handler_hook = lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)
print(os.getpid())
ox.debug("model.onnx", [[0, 0], 10**9])"""
    widget = open_model(lab, page, looping(), code)
    status = widget.get_by_role("status")
    press(widget, "Run")
    expect(status).to_contain_text("Running")
    Notebook(page).command("notebook:interrupt-kernel")
    expect(status).to_contain_text("Before")
    press(widget, "Run")
    expect(status).to_contain_text("Running")
    psutil.Process(int(page.locator("[data-mime-type$='stdout']").inner_text())).kill()
    expect_no_kernel(widget)
    page.locator(".jp-Dialog .jp-mod-accept").click()


def expect_stacked(screen):
    panes = [screen.locator(f".ox-{name}") for name in ("graph-pane", "inspector", "tables")]
    for pane in panes:
        fills = "e => e.offsetWidth === e.parentElement.clientWidth && e.offsetHeight > 300"
        screen.page.wait_for_function(fills, arg=pane.element_handle())
    panes[-1].scroll_into_view_if_needed()
    for tab in screen.get_by_role("tab").all():
        expect(tab).to_be_in_viewport(ratio=0.99)
    rows(screen).first.hover()
    screen.page.mouse.wheel(1000, 0)
    expect(screen.get_by_role("columnheader").last).to_be_in_viewport(ratio=0.9)


def test_the_panes_stack_beside_the_file_browser_and_on_a_phone(lab, page):
    widget = lab.new_notebook(page, f"{EXAMPLE}\nox.show(d).save('narrow.html')\nd").widget(0)
    for width, side_bar in ((800, "activateById('filebrowser')"), (390, "collapseLeft()")):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate(f"jupyterapp.shell.{side_bar}")
        expect_stacked(widget)
    with page.context.browser.new_page(viewport=page.viewport_size) as report:
        report.goto((lab.folder / "narrow.html").as_uri())
        expect_stacked(report.locator(".ox-root"))


def test_markup_in_names_stays_text_inside_another_widget(lab, page):
    code = """import ipywidgets
run = ox.record("model.onnx", [[4]])
ipywidgets.VBox([ox.show(ox.compare(run, run))])"""
    widget = open_model(lab, page, hostile(), code)
    widget.locator(".ox-wire .ox-type").nth(2).click()
    expect(widget.locator(".ox-value .ox-name")).to_contain_text("<img src=x")
    expect(widget.locator(".ox-value")).to_contain_text("actual9")
    press(widget, "Watch this value")
    press(widget, "Breakpoint")
    expect(widget.get_by_role("button", name="Breakpoint", pressed=True)).to_be_visible()
    press(widget, "Step back")
    for title in ("Findings", "Values", "Events", "Breakpoints", "Stack", "Profile"):
        open_tab(widget, title)
        expect(widget.get_by_role("tabpanel")).to_contain_text("<img src=x")
        assert widget.locator("img").count() == 0
    widget.get_by_label("Position in the run").hover()
    expect(widget.locator(".ox-timeline-tip")).to_contain_text("<img src=x")
    assert widget.locator("img").count() == 0
    assert page.evaluate("window.hacked") is None


def test_a_widget_whose_code_is_slow_to_load_still_hears_the_kernel(lab, page):
    """anywidget drops all messages to a widget that is not ready within two seconds."""
    lab.visit(page)
    page.evaluate("""() => {
        const Plain = Blob, wait = "await new Promise(done => setTimeout(done, 2500));";
        window.Blob = class extends Plain {
            constructor(parts, options) {
                const isEntry = String(parts?.[0]).startsWith("// The anywidget entry point");
                if (isEntry) Object.assign(window, {Blob: Plain, wasSlow: true});
                super(isEntry ? [wait, ...parts] : parts, options);
            }
        };
    }""")
    widget = open_model(lab, page, chain(), "ox.debug('model.onnx')")
    assert page.evaluate("wasSlow")
    press(widget, "Step")
    expect(widget.locator(".ox-counter")).to_contain_text("1 / ")
