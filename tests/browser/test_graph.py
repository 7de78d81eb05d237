import re

import onnx
from onnx import helper
from playwright.sync_api import expect

from tests.browser.support import EXAMPLE, IMPORTS, box, open_model, press
from tests.support.models import looping, parse

POINT_AT_HEIGHT = """(path, y) => Array
    .from({ length: 200 }, (_, n) => path.getPointAtLength(path.getTotalLength() * n / 200))
    .map((point) => point.matrixTransform(path.getScreenCTM()))
    .map((point) => [point.x, point.y])
    .find((point) => point[1] >= y)"""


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
    heading = widget.locator(".ox-heading").bounding_box()
    wire = widget.locator(".ox-wire[data-target*='/stem/Conv'] .ox-line").first
    crossing = wire.evaluate(POINT_AT_HEIGHT, heading["y"] + heading["height"] / 2)
    relu.locator(".ox-title").click()
    expect(relu).to_contain_class("ox-selected")
    page.mouse.click(*crossing)
    expect(widget.locator(".ox-value .ox-name")).to_have_text("/stem/Conv_output_0")
    expect(relu).to_be_visible()
    widget.locator(".ox-heading").click()
    expect(box(widget, "Open block1")).to_be_visible()

    # The keyboard starts from the group that has just closed.
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(box(widget, "/block2/Relu")).to_be_visible()
    press(widget, "Fold as at first")
    expect(box(widget, "Open block2")).to_be_visible()


def test_colours_highlights_and_the_minimap(lab, page):
    widget = lab.new_notebook(page, EXAMPLE).widget(0)
    legend, norm = widget.get_by_role("group", name="Legend"), box(widget, "Open norm")
    expect(legend).to_contain_text("activation")
    for colouring, key, figure in [
        ("local error", "≥ 0.", "∞"),
        ("total error", "≥ 0.", "∞"),
        ("NaN", "makes NaN", "inf"),
        ("memory", "B", re.compile(r"\d k?B$")),
        ("time", "s", re.compile(r"\d .?s$")),
    ]:
        widget.get_by_label("Colour by").select_option(colouring)
        expect(norm.locator(".ox-figure title")).to_contain_text(f"{colouring}: ")
        expect(norm.locator(".ox-figure text")).to_have_text(figure)
        expect(legend).to_contain_text(key)

    box(widget, "Open block2").click()
    box(widget, "/block2/Relu").locator(".ox-title").click()
    press(widget, "Highlight upstream")
    expect(norm).to_contain_class("ox-dimmed")
    expect(box(widget, "image")).to_contain_class("ox-lit")
    press(widget, "Highlight downstream")
    expect(norm).to_contain_class("ox-lit")
    expect(box(widget, "image")).to_contain_class("ox-dimmed")

    minimap = widget.get_by_role("img", name="Minimap")
    minimap.click(position={"x": 45, "y": minimap.bounding_box()["height"] - 5})
    expect(widget.locator(".ox-box.ox-output")).to_be_in_viewport(ratio=0.99)
    expect(box(widget, "image")).not_to_be_in_viewport()


def test_a_nameless_model_is_folded_typed_and_searched(lab, page):
    mask = " ".join(f"v{i + 1} = Add(v{i}, mask)" for i in range(4500))
    model = parse(f"""g (float[3] v0, float[3] mask) => (y) {{ {mask}
        size = Shape(mask)  needle = Reshape(v4500, size)  y = Neg(needle) }}""")
    onnx.save(model, lab.folder / "long.onnx")
    notebook = lab.new_notebook(page, "import onnxscope as ox\nox.show('long.onnx')")
    widget = notebook.widget(0)
    expect(widget.locator(".ox-group .ox-title").first).to_have_text(re.compile("^nodes 1–"))
    expect(widget.locator(".ox-row").filter(has_text="← mask").first).to_be_visible()
    expect(widget.locator(".ox-wire.ox-inferred .ox-type").nth(5)).to_have_text("f32[3]")

    search, options = (
        widget.get_by_label("Search the graph"),
        widget.get_by_label("Matches").get_by_role("option"),
    )
    search.fill("NEEDLE")
    expect(options).to_have_text(["needlevalue"])
    search.press("Enter")
    expect(box(widget, "Reshape#4501")).to_be_in_viewport(ratio=0.99)
    expect(widget.locator(".ox-value .ox-name")).to_have_text("needle")
    press(widget, "Fold as at first")
    expect(widget.locator(".ox-group.ox-selected")).to_be_in_viewport(ratio=0.99)
    for _ in range(6):
        press(widget, "Zoom out")
    search.fill("needle")
    search.press("Enter")
    expect(box(widget, "Reshape#4501")).to_be_in_viewport(ratio=0.99)
    assert widget.locator(".ox-sheet").evaluate("e => new DOMMatrix(e.style.transform).a") > 0.75
    widget.get_by_role("group", name="Read by").get_by_role("button").click()
    expect(box(widget, "Neg#4502")).to_contain_class("ox-selected")
    widget.get_by_role("group", name="Back to").get_by_role("button").click()
    expect(box(widget, "Reshape#4501")).to_contain_class("ox-selected")
    press(widget, "Hide shape arithmetic")
    expect(box(widget, "Reshape#4501")).to_contain_text("shape (computed)")
    expect(box(widget, "Shape#4500")).to_have_count(0)

    search.fill("add")
    expect(widget.locator(".ox-hit-count")).to_have_text("1 of 4,500")


def test_a_body_opens_and_a_contradicted_type_is_marked(lab, page):
    model = looping()
    model.graph.value_info.append(helper.make_tensor_value_info("start", 1, [5]))
    widget = open_model(lab, page, model, "ox.record('model.onnx', [[1, 2], 3])")
    expect(widget.locator(".ox-wire.ox-mistyped .ox-type").first).to_have_text("≠ f32[2]")
    crumbs = widget.get_by_role("navigation", name="Enclosing graphs").get_by_role("button")
    box(widget, "loop").locator(".ox-opens").click()
    expect(crumbs).to_have_text(["model.onnx", "loop: iteration 2"])
    widget.get_by_label("Iteration", exact=True).fill("1")
    page.keyboard.press("Tab")
    expect(crumbs).to_have_text(["model.onnx", "loop: iteration 1"])
    crumbs.first.click()
    expect(box(widget, "loop")).to_contain_class("ox-selected")
    widget.get_by_label("Search the graph").fill("identity")
    widget.get_by_role("option", name="keep Identity in loop").click()
    expect(box(widget, "keep")).to_contain_class("ox-selected")


def test_a_trail_that_does_not_fit_is_marked_as_cut_until_it_is_scrolled_back(lab, page):
    model = parse("g (float[2] v0) => (v40) { }")
    for i in range(40):
        name = f"/{'a_very_long_scope_' * 8}{i // 20}/{'and_another_' * 8}{i // 10}/Neg_{i}"
        model.graph.node.append(helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"], name))
    crumbs = open_model(lab, page, model, "ox.debug('model.onnx')").locator(".ox-crumbs")
    expect(crumbs).to_contain_class("ox-cut")
    crumbs.evaluate("crumbs => crumbs.scrollTo(-crumbs.scrollWidth, 0)")
    expect(crumbs).not_to_contain_class("ox-cut")


def test_the_view_follows_a_run_through_dynamo_scopes_and_functions(lab, page):
    steps = " ".join(f"[n{i}] v{i + 1} = Add(v{i}, bias)" for i in range(20))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "my": 1]>
        g (double[N] v0) => (double[N] y) <double bias = {{0.5}}> {{
            {steps}  [call] w = my.Slope(v20)  [last] y = Neg(w) }}
        <domain: "my", opset_import: ["": 21]> Slope (x) => (y) {{
            [flip] a = Neg(x)  [tangent] y = Tan(a) }}""")
    for node in model.graph.node[:20]:
        scopes = ["", "stack", f"stack.{int(node.name[1:]) // 10}", "add"]
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    # ONNX Runtime has no Tan for float64, so that node moves to the next device.
    onnx.save(model, lab.folder / "model.onnx")
    start = f"{IMPORTS}d = ox.debug('model.onnx', [[1, 2]], device=['ort', 'cpu'])\nd"
    page.set_viewport_size({"width": 875, "height": 1000})
    notebook = lab.new_notebook(page, start, "d.goto(19);")
    widget = notebook.widget(0)
    crumbs = widget.get_by_role("navigation", name="Enclosing graphs").get_by_role("button")
    expect(crumbs).to_have_text(["model.onnx", "stack", "0"])
    expect(box(widget, "n0").locator(".ox-row")).to_contain_text("= 0.5")
    types = widget.locator(".ox-wire:has(> title:text-matches('^v1:')) .ox-type")
    expect(types).to_have_text("f64[N]")
    press(widget, "Step")
    expect(types).to_have_text("f64[2]")

    notebook.run(1)
    expect(box(widget, "n19")).to_contain_class("ox-current")
    expect(box(widget, "n19")).to_be_in_viewport(ratio=0.99)
    press(widget, "Step")
    press(widget, "Step")
    expect(crumbs).to_have_text(["model.onnx", "call: function"])
    expect(box(widget, "flip")).to_contain_class("ox-current")

    press(widget, "Run")
    expect(box(widget, "y")).to_be_in_viewport(ratio=0.99)
    expect(box(widget, "call").locator(".ox-elsewhere")).to_contain_text("It moved to cpu")
    box(widget, "call").locator(".ox-opens").click()
    expect(box(widget, "tangent").locator(".ox-elsewhere")).to_be_visible()
    expect(widget.locator(".ox-elsewhere")).to_have_count(1)


def test_odd_graphs_stay_legible(lab, page):
    wide = " ".join(f'["{letter * 40}"] a{i} = Neg(x)' for i, letter in enumerate("WM@i漢_0O" * 3))
    total = ", ".join(f"a{i}" for i in range(24))
    onnx.save(parse(f"g (float x) => (y) {{ {wide} y = Sum({total}) }}"), lab.folder / "wide.onnx")
    onnx.save(parse("g () => () { }"), lab.folder / "empty.onnx")
    notebook = lab.new_notebook(page, f"{IMPORTS}ox.show('wide.onnx')", "ox.show('empty.onnx')")
    widget = notebook.widget(0)
    expect(box(widget, "x")).to_be_in_viewport(ratio=0.99)
    room_left = widget.locator(".ox-box").evaluate_all("""boxes => boxes.map((box) => {
        const right = (part) => box.querySelector(part).getBoundingClientRect().right;
        return right(".ox-body") - right(".ox-title") })""")
    assert len(room_left) == 27
    assert min(room_left) > 4
    expect(notebook.widget(1).get_by_text("This graph is empty.")).to_be_visible()
