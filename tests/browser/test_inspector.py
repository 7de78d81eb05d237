import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import onnxscope as ox
from tests.browser.support import EXAMPLE, open_model, press, row
from tests.support.lab import Notebook
from tests.support.models import parse
from tests.view.inspector.support import passing

VALUES = """
import numpy as np
nchw = np.arange(2 * 70 * 6 * 8, dtype=np.float32).reshape(2, 70, 6, 8)
plane = np.zeros((1200, 1000)); plane[600, 500] = 0.1 + 0.2; plane[901, 251] = np.nan
d = ox.debug("model.onnx", dict(nchw=nchw, plane=plane, ids=2**62 + np.arange(40_000_000)))
d"""
GIGABYTE = """
import numpy as np
large = np.zeros((4, 8192, 8192), np.float32); large[3, 5000, 77] = np.nan
ox.debug("model.onnx", dict(small=np.zeros(3), large=large))"""
KINDS = """
import ml_dtypes, numpy as np
session = ox.debug("model.onnx", {
    "it's": np.float32([1, 2, 3]),
    "words": np.array(["<b>bold</b>", ""], object),
    "sequence": [np.full(n, n) for n in range(30)],
    "map": {"cat": 0.25},
    "scalar": np.array(True),
    "empty": np.zeros((0, 3)),
    "complex": np.full(9, 3 - 4j),
    "float8": np.linspace(-448, 448, 9).astype(ml_dtypes.float8_e4m3fn),
})
session"""

TWO_FAULTS = """
import numpy as np
x, noise = np.random.default_rng(0).normal(size=(2, 20, 112, 112)).astype("f")
a = np.float32(0.125) * noise - x
y = -a; y[5, 60, 70] += 0.0625
ox.compare(ox.record("model.onnx", [x]), dict(a=a, y=y))"""
IMAGES = """
import numpy as np
hwc = np.zeros((16, 16, 3), np.uint8); hwc[:8] = 255, 128, 0
ox.debug("model.onnx", dict(hwc=hwc, nchw=hwc.transpose(2, 0, 1)[None] / 255))"""


def inspect(widget, name):
    """Open one of the model's inputs."""
    widget.locator(".ox-port", has=widget.page.get_by_text(name, exact=True)).click()
    expect(widget.locator(".ox-value .ox-name")).to_have_text(name)


def enter(widget, label, text):
    widget.get_by_label(label).fill(text)
    widget.get_by_label(label).press("Enter")


def point(canvas, down, across):
    box = canvas.bounding_box()
    return {"x": box["width"] * across, "y": box["height"] * down}


def test_the_inspector_explains_a_culprit_and_leads_to_its_worst_element(lab, page):
    widget = lab.new_notebook(page, EXAMPLE).widget(0)
    press(widget, "Go to it")
    inspector = widget.locator(".ox-inspector")
    selected = inspector.locator(".ox-numbers .ox-selected")
    expect(selected).to_have_text("inf")
    expect(inspector.locator("figcaption")).to_have_text(["actual", "expected", "difference"])
    expect(inspector.locator(".ox-heat-legend")).to_contain_text("inf")
    enter(inspector, "Index on axis 1", "0")
    expect(selected).not_to_have_text("inf")
    press(inspector, "Go to worst")
    expect(selected).to_have_text("inf")

    expect(inspector.locator(".ox-node-details")).to_contain_text("s on cpu")
    expect(inspector.locator(".ox-node-details")).to_contain_text("kernelonnxscope.ops.")
    expect(inspector.locator(".ox-documentation")).to_have_count(0)
    press(inspector, "Documentation")
    expect(inspector.locator(".ox-documentation")).to_contain_text("Pow at opset")
    expect(inspector.locator(".ox-formal-name")).to_have_text(["X", "Y", "Z"])


def test_heat_maps_slice_zoom_and_pan_down_to_exact_numbers(lab, page):
    widget = open_model(lab, page, passing("nchw", "plane", "ids"), VALUES)
    inspector = widget.locator(".ox-inspector")
    canvas, readout = inspector.locator("canvas"), inspector.locator(".ox-readout")
    selected = inspector.locator(".ox-numbers .ox-selected")
    nchw = np.arange(2 * 70 * 6 * 8).reshape(2, 70, 6, 8)

    enter(inspector, "Index on axis 0", "1")
    expect(selected).to_have_text(str(nchw[1, 0, 0, 0]))
    canvas.hover(position=point(canvas, 2.5 / 6, 7.5 / 8))
    expect(readout).to_have_text(f"[1, 0, 2, 7]value{nchw[1, 0, 2, 7]}")
    press(inspector, "Channels")
    expect(inspector).to_contain_text("channels 0–63 of 70")
    canvas.click(position=point(canvas, 2.05 / 8, 3.05 / 8))
    expect(selected).to_have_text(str(nchw[1, 19, 0, 0]))
    page.keyboard.press("ArrowDown")
    expect(selected).to_have_text(str(nchw[1, 19, 1, 0]))
    press(inspector, "Later channels")
    expect(inspector).to_contain_text("channels 64–69 of 70")
    expect(inspector.locator(".ox-tile-number")).to_have_text([*map(str, range(64, 70))])
    press(inspector, "Channels")
    inspector.get_by_label("Axis of the rows").select_option("0")
    expect(inspector.locator(".ox-numbers tr")).to_have_count(3)
    canvas.hover(position=point(canvas, 0.25, 1.5 / 8))
    expect(readout).to_have_text(f"[0, 64, 1, 1]value{nchw[0, 64, 1, 1]}")

    # This one is too large for a glance, and is read as soon as the user rests on it.
    press(widget, "Step")
    expect(inspector.locator(".ox-heat-legend")).to_contain_text("NaN")
    canvas.click(position=point(canvas, 901 / 1200, 251 / 1000))
    expect(selected).to_have_text("NaN")
    press(inspector, "Go to max at [600, 500]")
    expect(selected).to_have_text("0.30000000000000004")
    canvas.hover(position=point(canvas, 0.5, 0.5))
    expect(readout).to_contain_text("most extreme in a cell of 60")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(inspector.get_by_label("Whole heat map")).to_be_enabled()
    while inspector.get_by_label("Magnify the heat map").is_enabled():
        press(inspector, "Magnify the heat map")
    canvas.hover(position=point(canvas, 0.5, 0.5))
    expect(readout).to_have_text("[600, 500]value0.30000000000000004")
    box = canvas.bounding_box()
    middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.down()
    page.mouse.move(middle[0] - 10 * 28, middle[1], steps=3)  # An element is 28 pixels wide.
    page.mouse.up()
    page.mouse.move(*middle)
    expect(readout).to_have_text("[600, 510]value0")

    # And this one is read only on request.
    press(widget, "Step")
    expect(inspector.locator(".ox-sampled")).to_contain_text("can miss a NaN")
    canvas.hover(position={"x": 0.5, "y": 10})
    expect(readout).to_have_text(f"[0]value{2**62}")
    press(inspector, "Read all")
    expect(inspector).to_contain_text(f"max{2**62 + 39_999_999}")
    expect(inspector.locator(".ox-sampled")).to_have_count(0)
    expect(inspector.locator(".ox-axis")).not_to_contain_text("sample")


def test_what_is_pointed_at_typed_and_copied_is_one_element_of_this_run(lab, page):
    model = parse("g (float[20, 112, 112] x) => (y) { a = Neg(x)  y = Neg(a) }")
    widget = open_model(lab, page, model, TWO_FAULTS)
    x, noise = np.random.default_rng(0).normal(size=(2, 20, 112, 112)).astype("f")
    theirs = x - np.float32(0.125) * noise
    value = widget.locator(".ox-value")
    boxes, selected = value.get_by_label("Index on axis"), value.locator(".ox-selected")

    def expect_focus(*index):
        for axis, i in enumerate(index):
            expect(boxes.nth(axis)).to_have_value(str(i))
        expect(selected).to_have_text(str(x[index]))

    row(widget, "y").click()
    expect(value.locator(".ox-name")).to_have_text("y")
    for delay, (channel, line) in ((0, ("9", "8")), (40, ("17", "40"))):  # Milliseconds a key.
        enter(value, "Index on axis 2", "0")
        boxes.first.select_text()
        for key in (*channel, "Tab", *line, "Tab", *"55", "Enter"):
            page.keyboard.press(key, delay=delay)
        expect_focus(int(channel), int(line), 55)
    enter(value, "Index on axis 1", "112")
    expect(value).to_contain_text("from 0 to 111, not 112")
    expect_focus(17, 40, 55)

    canvas, readout = value.locator("canvas").last, value.locator(".ox-readout")
    canvas.hover(position=point(canvas, 0.3, 0.6))
    expect(readout).to_contain_text("furthest off in a cell of 4")
    *index, actual, expected, gap, _ = re.findall(r"-?\d[\d.e-]*", readout.inner_text())
    index = tuple(map(int, index))
    assert (np.float32(actual), np.float32(expected)) == (x[index], theirs[index])
    assert float(gap) == pytest.approx(x[index] - theirs[index], 1e-5)
    canvas.click(position=point(canvas, 0.3, 0.6))
    expect_focus(*index)

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(value, "Copy the Python expression")
    press(value, "Copy expected: element")
    expect(value.locator(".ox-copied")).to_contain_text(str(list(index)))
    text = page.evaluate("navigator.clipboard.readText()")
    press(value, "local error")
    expect(value.locator(".ox-error-drawn")).to_contain_text("recomputed")
    expect(value.locator(".ox-in-focus")).to_contain_text("difference-0.0625")
    page.evaluate(
        "cell => void jupyterapp.shell.currentWidget.model.sharedModel.addCell(cell)",
        {"cell_type": "code", "source": f"print({text})"},
    )
    expect(Notebook(page).run(1)).to_have_text(str(theirs[index]))


def test_an_image_is_in_colour_in_either_layout_and_grows_in_full_screen(lab, page):
    widget = open_model(lab, page, passing("hwc", "nchw"), IMAGES)
    canvas = widget.locator(".ox-map canvas")
    corner = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 1, 1).data]"
    for legend in ("RGB from 0 to 255", "RGB from 0 to 1"):
        expect(widget.locator(".ox-heat-legend")).to_have_text(legend)
        assert canvas.evaluate(corner) == [255, 128, 0, 255]
        press(widget, "RGB")
        expect(widget.locator(".ox-heat-legend")).not_to_contain_text("RGB")
        press(widget, "Step")
    height = canvas.bounding_box()["height"]
    press(widget, "Full screen")
    page.wait_for_function(f"document.querySelector('.ox-map canvas').height > {1.4 * height}")
    press(widget, "Full screen")


def test_pointing_at_a_histogram_tells_the_count_of_a_bar(lab, page):
    cell = "ox.debug('model.onnx', [[4] * 7 + [5] * 2 + [7] * 3])"
    bars = open_model(lab, page, passing("x"), cell).locator(".ox-bins")
    for bar, words in enumerate(["4: 7", "5: 2", "6: 0", "7: 3"]):
        bars.hover(position=point(bars, 0.5, (bar + 0.5) / 4))
        expect(bars.locator("title")).to_have_text(words)


def test_a_blank_heat_map_says_that_it_holds_zeros(lab, page):
    cell = "ox.debug('model.onnx', [[[[0.0] * 8] * 2, [[0.0] * 8, [float('nan')] * 8]]])"
    widget = open_model(lab, page, passing("x"), cell)
    expect(widget.locator(".ox-heat-legend")).to_have_text("NaN")  # It opens at the NaN.
    enter(widget, "Index on axis 0", "0")
    expect(widget.locator(".ox-heat-legend")).to_have_text("only zeros in this map")


def test_a_heat_map_follows_the_theme(lab, page):
    open_model(lab, page, passing("x"), "ox.debug('model.onnx', [[[0.0] * 8, [1.0] * 8] * 4])")
    zero = "document.querySelector('.ox-map canvas')?.getContext('2d').getImageData(0, 0, 1, 1)"
    for theme, shade in ("Dark", "< 50"), ("Light", "> 200"):
        Notebook(page).command("apputils:change-theme", theme=f"JupyterLab {theme}")
        page.wait_for_function(f"{zero}?.data.slice(0, 3).every(level => level {shade})")


def test_a_gigabyte_opens_and_is_searched_without_a_large_message(lab, page):
    sizes = []
    page.on("websocket", lambda s: s.on("framereceived", lambda frame: sizes.append(len(frame))))
    widget = open_model(lab, page, passing("small", "large"), GIGABYTE)
    sizes.clear()  # The first ones hold the widget's own code.
    press(widget, "Step")
    expect(widget.locator(".ox-value")).to_contain_text("largef32[4,8192,8192]")
    expect(widget.locator("canvas")).to_be_visible()
    press(widget, "Read all")
    press(widget, "Go to NaN at [3, 5000, 77]")
    expect(widget.locator(".ox-numbers .ox-selected")).to_have_text("NaN")
    assert 0 < max(sizes) < 300_000


def test_values_of_every_kind_display_and_are_copied_watched_and_set(lab, page):
    names = "it's", "words", "sequence", "scalar", "empty", "complex", "float8"
    widget = open_model(lab, page, passing(*names, unread=["map"]), KINDS)
    inspector, value = widget.locator(".ox-inspector"), widget.locator(".ox-value")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(value, "Copy the Python expression")
    expect(value).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").startswith("""ox.copied("it's @""")

    value.locator(".ox-numbers td").nth(1).click()
    expect(value.locator(".ox-selected")).to_have_text("2")
    press(value, "Set this value, in a new run")
    enter(value, "New value", "seven")
    expect(widget).to_contain_text("'seven' is not a number.")
    enter(value, "New value", "7")
    expect(value.locator(".ox-numbers td")).to_have_text(["1", "7", "3"])
    press(value, "Fill all")
    expect(value.locator(".ox-numbers td")).to_have_text(["7", "7", "7"])
    enter(value, "New value", "[8, 9]")
    expect(value.locator(".ox-numbers td")).to_have_text(["8", "9"])

    press(widget, "Run")
    expect(inspector).to_contain_text("Inputs and outputs")
    expect(value.locator(".ox-name")).to_have_text("it's_out")
    expect(value.locator(".ox-numbers td")).to_have_text(["8", "9"])
    for name, text in (
        ("words", "'<b>bold</b>'''"),
        ("map", "'cat'0.25"),
        ("scalar", "True"),
        ("empty", "It has no elements."),
        ("complex", "3-4j"),
        ("float8", "min-448"),
        ("sequence", "items 0–11 of 30"),
    ):
        inspect(inspector, name)
        expect(value).to_contain_text(text)
    enter(value, "First item", "25")
    value.get_by_role("button", name="i64[27]").click()
    expect(value).to_contain_text("max27")

    # As on plain http.
    page.evaluate(
        "() => { window.board = navigator.clipboard; delete Navigator.prototype.clipboard }"
    )
    press(value, "Copy the Python expression")
    expect(value).to_contain_text("Copied")
    assert page.evaluate("board.readText()").startswith("ox.copied('sequence[27] @")


def test_the_inspector_shows_the_line_of_pytorch_whole(lab, page, traced, frozen):
    ox.capture(frozen.module, frozen.loud).save(lab.folder / "loud.onnxcapture")
    code = 'ox.debug("model.onnx", expected="loud.onnxcapture")'
    widget = open_model(lab, page, onnx.load(frozen.model), code)
    lines = widget.locator(".ox-inspector .ox-python")
    expect(lines).to_have_text([traced.line("h = self.up(x)")])
    press(widget, "Go to it")
    expect(lines.first).to_have_text(frozen.line)
    assert lines.first.evaluate("line => line.scrollWidth <= line.clientWidth")
