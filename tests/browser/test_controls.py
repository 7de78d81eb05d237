import re

import onnx
from playwright.sync_api import expect

from tests.browser.support import (
    EXAMPLE,
    IMPORTS,
    add_breakpoint,
    box,
    open_model,
    open_tab,
    press,
    row,
    rows,
)
from tests.debugger.models import nesting
from tests.support.models import failing, looping, parse


def at(widget, counter):
    expect(widget.locator(".ox-counter")).to_have_text(counter)


def status(widget):
    return expect(widget.locator(".ox-status"))


def test_buttons_and_python_move_the_same_debugger_in_every_cell(lab, page):
    again = "w = ox.show(d)\ndisplay(w, w)"
    notebook = lab.new_notebook(page, EXAMPLE, "print(d.node.name); d.goto(7)", again)
    widget = notebook.widget(0)
    for name, position in (("Step", 1), ("Step", 2), ("Step over", 3), ("Step back", 2)):
        press(widget, name)
        at(widget, f"{position} / 25")
    expect(notebook.run(1)).to_contain_text("/block1/Relu")
    expect(box(widget, "/block2/Relu")).to_contain_class("ox-current")
    widget.get_by_label("Position in the run").fill("12")
    status(widget).to_contain_text("Before /flatten/Flatten")

    press(notebook.widget(2), "Step")
    expect(page.locator(".ox-counter")).to_have_text(["13 / 25"] * 3)
    notebook.command("notebook:clear-cell-output")
    press(widget, "Restart")
    expect(widget.get_by_role("button", name="Step back")).to_be_disabled()

    for text, stop in (
        ("overflow", "Breakpoint at an overflow: after /norm/Pow"),
        ("scope: classifier", "Breakpoint: before /classifier/Gemm"),
    ):
        add_breakpoint(widget, text)
        press(widget, "Run")
        status(widget).to_contain_text(stop)
    press(widget, "Run back")
    at(widget, "17 / 25")

    for text, stop in (("/block?/Add", "before /block1/Add"), ("mismatch", "at a culprit")):
        for count in range(rows(widget).count(), 0, -1):
            expect(rows(widget)).to_have_count(count)
            rows(widget).first.get_by_role("button").click()
        press(widget, "Restart")
        add_breakpoint(widget, text)
        press(widget, "Run")
        status(widget).to_contain_text(stop)


def test_a_nan_in_a_loop_is_announced_and_stopped_at_and_the_widget_fills_the_screen(lab, page):
    model = parse("""
        countdown (float x) => (float y) <int64 trips = {9}, float one = {1}> {
            [loop] y, roots = Loop(trips, , x) <
                body = body (int64 i, bool go, float v) => (bool go, float w, float root) {
                    [root] root = Sqrt(v)
                    [lower] w = Sub(v, one)
                }>
        }""")
    onnx.save(model, lab.folder / "model.onnx")
    predicates = (
        "d.break_on(lambda step: step.outputs.get('w') == -3)",
        "d.break_on(lambda step: step.colour)",
    )
    notebook = lab.new_notebook(page, f"{IMPORTS}d = ox.debug('model.onnx', [2])\nd", *predicates)
    widget = notebook.widget(0)
    at(widget, "0 / 1+")
    expect(widget.locator(".ox-track-more")).to_be_visible()
    widget.get_by_label("Position in the run").click(position={"x": 1, "y": 10})
    for key, counter in ("Right", "1 / 2+"), ("Right", "2 / 3+"), ("Left", "1 / 3+"):
        page.keyboard.press(f"Arrow{key}")
        at(widget, counter)

    for count, text in enumerate(("Sub", "nan"), 1):
        add_breakpoint(widget, text)
        expect(rows(widget)).to_have_count(count)
    rows(widget).first.get_by_role("button").hover()
    for clicks in (1, 2):  # A double click, slow enough for the next row to move up.
        page.mouse.down(click_count=clicks)
        page.mouse.up(click_count=clicks)
        expect(rows(widget)).to_have_count(1)
    press(widget, "Run")
    birth = "root (Sqrt) in iteration 3 of loop"
    status(widget).to_have_text(f"Breakpoint when NaN appears: after {birth}")
    expect(widget.locator(".ox-banner strong")).to_have_text(f"First NaN: {birth}")
    expect(widget.locator(".ox-value")).to_contain_text("valueNaN")
    rows(widget).get_by_role("button").click()

    notebook.run(1)
    press(widget, "Run")
    status(widget).to_contain_text("holds: after lower (Sub) in iteration 4")
    open_tab(widget, "Stack")
    expect(row(widget, "just ran")).to_contain_text(re.compile(r"lower.*4f32\[\] = -3"))
    press(widget, "Step out")
    status(widget).to_have_text("Finished")
    press(widget, "Go to it")
    status(widget).to_have_text(f"After {birth}")

    notebook.run(2)
    press(widget, "Step")
    expect(widget.get_by_role("alert")).to_contain_text("no attribute 'colour'")
    expect(widget.get_by_role("alert")).to_contain_text("raised by <breakpoint when")

    press(widget, "Full screen")
    page.wait_for_function("document.fullscreenElement?.matches('.ox-root')")
    assert widget.bounding_box()["height"] == page.viewport_size["height"]
    page.keyboard.press("f")
    page.wait_for_function("!document.fullscreenElement")


def test_a_slow_node_is_waited_for_in_words(lab, page):
    code = """import pathlib, time
def held(x):
    while not pathlib.Path("release").exists():
        time.sleep(0.05)
    return x
ox.debug("model.onnx", [[1, 2, 3]], new_ops={"Relu": held})"""
    widget = open_model(lab, page, failing(), code)
    press(widget, "Step")
    expect(widget.locator(".ox-waiting")).to_have_text("Waiting for the kernel…")
    (lab.folder / "release").touch()
    at(widget, "1 / 3")
    expect(widget.locator(".ox-waiting")).to_be_empty()


def test_keys_step_through_bodies_and_leave_the_notebook_alone(lab, page):
    page.set_viewport_size({"width": 700, "height": 1000})
    widget = open_model(lab, page, nesting(), "ox.debug('model.onnx', [[1, 2], True])")
    widget.locator(".ox-counter").click()
    for keys, words in (
        ("s s s s", "square (Mul) in iteration 0 of scan in choose in call"),
        ("n n", "square (Mul) in iteration 1 of scan"),
        ("Shift+S", "add (Add) in iteration 0"),
        ("b r", "Before call"),
        ("c", "Breakpoint: before add (Add) in iteration 0"),
        ("b a x o", "Before after"),
        ("Shift+C", "Before call"),
    ):
        for key in keys.split():
            page.keyboard.press(key)
        status(widget).to_contain_text(words)
    # In the notebook, B and A add a cell, and X cuts one.
    expect(page.locator(".jp-Notebook .jp-Cell")).to_have_count(1)

    page.keyboard.press("?")
    expect(widget.get_by_role("note", name="Keyboard shortcuts")).to_contain_text("Step overN")

    assert widget.evaluate("root => root.scrollWidth <= root.clientWidth")
    for control in widget.locator(":is(button, input, select):visible").all():
        expect(control).to_have_accessible_name(re.compile(r"\w"))
    for control in widget.locator(".ox-controls :is(button, input, select):visible").all():
        expect(control).to_be_in_viewport()

    widget.locator(".ox-counter").click()
    page.keyboard.press("Shift+Enter")
    expect(page.locator(".jp-Notebook .jp-Cell")).to_have_count(2)


def test_an_endless_loop_shows_progress_pauses_and_scrubs(lab, page):
    widget = open_model(lab, page, looping(), "ox.debug('model.onnx', [[1, 0], 10**15])")
    press(widget, "Run")
    at(widget, re.compile(r"^\d\d,\d{3}"))
    status(widget).to_contain_text("Running…")
    press(widget, "Pause")
    status(widget).to_contain_text("Before")
    expect(widget.locator(".ox-crumbs")).to_contain_text("loop: iteration")

    track = widget.get_by_label("Position in the run").bounding_box()
    page.mouse.move(track["x"] + track["width"] / 2, track["y"] + 10)
    expect(widget.locator(".ox-timeline-tip")).to_contain_text("in iteration")
    page.mouse.down()
    page.mouse.move(track["x"] - 5, track["y"] + 10, steps=20)
    at(widget, re.compile("^0 /"))  # While the button is still down.
    page.mouse.up()
    press(widget, "Overflow: double (Mul) in iteration 127 of loop")
    status(widget).to_contain_text("After double")
    at(widget, re.compile("^257 /"))


def test_a_second_precision_runs_alongside_and_an_edit_is_compared_with_the_run_before(lab, page):
    onnx.save(looping(), lab.folder / "model.onnx")
    code = "d = ox.debug('model.onnx', [[1, 2], 16], precision='float16', against='float32')\nd"
    notebook = lab.new_notebook(page, IMPORTS + code, "d.goto(1); d.set_value('start', [0, 1])")
    widget = notebook.widget(0)
    expect(widget.locator(".ox-sides")).to_have_text("cpu in float16 vs cpu in float32")
    press(widget, "Culprit: double (Mul) in iteration 14 of loop")
    expect(widget.locator(".ox-finding")).to_contain_text("overflows float16")
    expect(widget.locator(".ox-bars-off")).not_to_have_attribute("d", "")
    widget.get_by_label("What the timeline shows").select_option("time")
    expect(widget.locator(".ox-bars-off")).to_have_attribute("d", "")

    notebook.run(1)
    expect(widget.locator(".ox-edited")).to_contain_text("'start' replaced")
    widget.get_by_label("Compare with the run before the edit").check()
    expect(widget.locator(".ox-sides")).to_contain_text("vs the run before the edit")
    expect(widget.locator(".ox-banner")).to_contain_text("Culprit: before (Abs)")


def test_a_failure_and_an_error_show_in_both_themes(lab, page):
    onnx.save(failing(), lab.folder / "model.onnx")
    notebook = lab.new_notebook(page, f"{IMPORTS}ox.debug('model.onnx', [[-1, 2, 3]])")
    widget = notebook.widget(0)
    add_breakpoint(widget, "nowhere")
    expect(widget.locator(".ox-message")).to_contain_text("No node matches 'nowhere'")
    press(widget, "Dismiss")
    expect(widget.locator(".ox-message")).to_be_hidden()
    press(widget, "Run")
    expect(widget.locator(".ox-banner")).to_contain_text("Node block/bad (Reshape) failed")
    expect(widget.locator(".ox-numbers td")).to_have_text(["0", "2", "3"])
    expect(widget).to_have_css("background-color", "rgb(255, 255, 255)")
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(widget).to_have_css("background-color", "rgb(17, 17, 17)")
    notebook.command("apputils:change-theme", theme="JupyterLab Light")
    expect(widget).to_have_css("background-color", "rgb(255, 255, 255)")
