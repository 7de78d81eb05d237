"""Time the widget in a real JupyterLab in Chromium, with Netron in the same browser.

    python -m benchmarks.view_speed [picture] [chain] [step] [value]

It needs the dev extra, Chromium and `pip install netron`. Nothing leaves this machine.
"""

from __future__ import annotations

import compileall
import json
import logging
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

import ml_dtypes
import netron
import onnx
import onnxruntime
from onnx import helper
from playwright.sync_api import Browser, Page, sync_playwright
from playwright.sync_api import TimeoutError as TookTooLong

import onnxscope as ox
from benchmarks.make_models import BUILDERS, CACHE, build
from tests.support.lab import Lab, Notebook, launch, running_lab
from tests.support.models import parse

Row = tuple[str, str, str, str]

_NETRON_PATIENCE = 90  # Seconds.
_BETWEEN_CLICKS = 150  # Milliseconds, as for a quick finger.
_CHAIN, _ROUNDS, _STEPS, _NEW_WIDGETS = 50_000, 3, 60, 31

# Does `act`, and returns the milliseconds until a frame in which `done` holds has been painted.
_TIMED = """async (act, done) => {
  const start = performance.now();
  await new Promise((resolve) => {
    const observer = new MutationObserver(() => done() && (observer.disconnect(), resolve()));
    observer.observe(document.body, { subtree: true, childList: true, characterData: true });
    act();
  });
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - start;
}"""

_LARGE_AND_SMALL = """
g (float[16384, 1] column, float[1, 16384] row, float[512, 512] m, float[64, 64] x) => (y) {
    large = Add(column, row)  middling = Neg(m)  first = Neg(x)  small = Abs(first)
    top = ReduceMax(large)  bottom = ReduceMin(middling)  y = Sum(small, top, bottom) }"""

_ECHO = """import anywidget, traitlets
class Echo(anywidget.AnyWidget):
    _esm = '''export default { render({ model, el }) {
        el.id = "echo";
        el.onclick = () => model.send({});
        model.on("change:clicks", () => { el.textContent = model.get("clicks") });
    } }'''
    clicks = traitlets.Int().tag(sync=True)
widget = Echo()
widget.on_msg(lambda *_: setattr(widget, "clicks", widget.clicks + 1))
widget"""


def timed(page: Page, act: str, done: str) -> float:
    page.wait_for_timeout(_BETWEEN_CLICKS)
    return float(page.evaluate(f"({_TIMED})(() => {act}, () => {done})")) / 1000


def median_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(_ROUNDS):
        start = perf_counter()
        work()
        times.append(perf_counter() - start)
    return statistics.median(times)


@contextmanager
def notebook(lab: Lab, browser: Browser, *cells: str) -> Iterator[Notebook]:
    """A new kernel, in which only the first cell has run."""
    with browser.new_page(viewport={"width": 1400, "height": 1000}) as page:
        opened = lab.new_notebook(page, "import onnxscope as ox", *cells)
        opened.run(0)
        yield opened
        opened.close()


def netron_seconds(browser: Browser, path: Path) -> float | None:
    """From asking for the page until the graph shows, or None if that takes too long."""
    host, port = netron.start(str(path), ("127.0.0.1", 0), browse=False)
    address = f"http://{host}:{port}/"
    try:
        with browser.new_context(viewport={"width": 1400, "height": 1000}) as context:
            context.route(lambda url: not url.startswith(address), lambda route: route.abort())
            # As on a second visit, so that no time goes into its question about cookies.
            context.add_cookies([{"name": "consent", "value": "1", "url": address}])
            page, start = context.new_page(), perf_counter()
            page.goto(address)
            drawn, outdated = page.locator("body.default .node"), page.get_by_text("Please update")
            drawn.or_(outdated).first.wait_for(timeout=_NETRON_PATIENCE * 1000)
            seconds = perf_counter() - start
            if outdated.count():
                sys.exit("This Netron is too old to start. Run `pip install --upgrade netron`.")
            return seconds
    except TookTooLong:
        return None
    finally:
        netron.stop((host, port))


def picture_seconds(lab: Lab, browser: Browser, path: Path, before: str) -> float:
    """From running the cell until the graph shows. The kernel has yet to import the widget."""
    with notebook(lab, browser, f"ox.show({str(path)!r})", before) as opened:
        opened.run(2)
        opened.page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 1")
        run = "jupyterapp.commands.execute('notebook:run-cell')"
        return timed(opened.page, run, "document.querySelector('.ox-root .ox-box')")


def picture(lab: Lab, browser: Browser) -> Iterator[Row]:
    for name in ("kokoro", "piper"):
        path = build(name, CACHE)
        theirs = netron_seconds(browser, path)
        against = f"Netron: {theirs:.1f} s" if theirs else f"Netron: none in {_NETRON_PATIENCE} s"
        for kernel, before in (("a new kernel", "pass"), ("one that has onnx", "import onnx")):
            times = [picture_seconds(lab, browser, path, before) for _ in range(_ROUNDS)]
            ours = statistics.median(times)
            ratio = f"{'' if theirs else 'under '}{ours / (theirs or _NETRON_PATIENCE):.2f}×"
            subject = f"First picture of {name}, in {kernel}"
            yield subject, f"{ours:.2f} s", f"{against} ({ratio})", "0.2×"


def chain(lab: Lab, _: Browser) -> Iterator[Row]:
    model = parse(f"chain (float[4] v0) => (float[4] v{_CHAIN}) {{ }}")
    model.graph.node.extend(
        helper.make_node(("Relu", "Neg", "Abs", "Tanh")[i % 4], [f"v{i}"], [f"v{i + 1}"])
        for i in range(_CHAIN)
    )
    onnx.save(model, path := lab.folder / "chain.onnx")

    def draw(model: Path) -> None:
        widget = ox.show(model)
        widget.to_svg()
        widget.close()

    theirs = median_seconds(lambda: onnxruntime.InferenceSession(path))
    ours = median_seconds(lambda: draw(path))
    against = f"ONNX Runtime's session: {theirs:.2f} s ({ours / theirs:.2f}×)"
    yield f"`to_svg()` of a chain of {_CHAIN:,} nodes", f"{ours:.2f} s", against, "2×"
    real = {name: CACHE / name / "model.onnx" for name in BUILDERS}
    times = {n: median_seconds(lambda p=p: draw(p)) for n, p in real.items() if p.exists()}
    if times:
        name = max(times, key=times.__getitem__)
        subject = f"`to_svg()` of the slowest of {len(times)} real models, {name}"
        yield subject, f"{times[name]:.2f} s", f"The same ({times[name] / theirs:.2f}×)", "2×"


def echo_seconds(lab: Lab, browser: Browser) -> float:
    """What JupyterLab alone takes from a click to a frame, for a widget that only counts them."""
    with notebook(lab, browser, _ECHO) as opened:
        opened.run(1).locator("#echo").wait_for(state="attached")
        return statistics.median(
            timed(opened.page, "echo.click()", f"echo.textContent === '{clicks + 1}'")
            for clicks in range(_STEPS)
        )


def step(lab: Lab, browser: Browser) -> Iterator[Row]:
    """From a click on Step to the next frame, less the node's own time, a third into the run."""
    echo = f"a click counter: {1000 * echo_seconds(lab, browser):.0f} ms"
    for name in ("minilm", "kokoro", "piper"):
        path = build(name, CACHE)
        start = len(onnx.load(path, load_external_data=False).graph.node) // 3
        cells = (
            f"d = ox.debug({str(path)!r}, {str(path.with_name('inputs.npz'))!r})\n"
            f"d.goto({start})\nd",
            f"print([step.seconds for step in d.trace.steps[-{_STEPS}:]])",
        )
        with notebook(lab, browser, *cells) as opened:
            page = opened.page
            button = opened.widget(1).get_by_role("button", name="Step", exact=True)
            page.wait_for_timeout(1500)  # For the types and the search index to arrive.
            button.evaluate("button => { window.step = button }")
            counter = "document.querySelector('.ox-counter').textContent"
            click = f"{{ window.before = {counter}; step.click() }}"
            times = [timed(page, click, f"{counter} !== before") for _ in range(_STEPS)]
            own = json.loads(opened.run(2).locator("pre").inner_text())
        extra = sorted(1000 * (a - b) for a, b in zip(times, own, strict=True))
        tail = f"9 in 10 within {extra[_STEPS * 9 // 10 - 1]:.0f} ms; {echo}"
        yield f"Median step in {name}", f"{statistics.median(extra):.0f} ms", tail, "50 ms"


def value(lab: Lab, browser: Browser) -> Iterator[Row]:
    """From a click on a wire until the inspector shows its value, for the first time."""
    onnx.save(parse(_LARGE_AND_SMALL), lab.folder / "large.onnx")
    times: dict[str, list[float]] = {"small": [], "middling": [], "large": []}

    def open_value(page: Page, name: str) -> float:
        wire = json.dumps(f".ox-wire[data-target='\"{name}\"']")
        event = "new Event('click', {bubbles: true})"
        shown = f"document.querySelector('.ox-value .ox-name')?.textContent === '{name}'"
        return timed(page, f"document.querySelector({wire}).dispatchEvent({event})", shown)

    with notebook(lab, browser, "trace = ox.record('large.onnx')", "ox.show(trace)") as opened:
        opened.run(1)
        for _ in range(_NEW_WIDGETS):
            opened.widget(2)  # A new one, which has nothing in its caches.
            open_value(opened.page, "first")  # For the widget to settle.
            for name, seconds in times.items():
                open_value(opened.page, "top")  # After one of its own shape, less would change.
                seconds.append(open_value(opened.page, name))
    small, middling, large = (1000 * statistics.median(seconds) for seconds in times.values())
    for size, theirs in (("16 kB", small), ("1 MB", middling)):
        against = f"One of {size}: {theirs:.0f} ms ({large / theirs:.2f}×)"
        yield "Opening a value of 1 GB", f"{large:.0f} ms", against, "1×"


def main(chosen: list[str]) -> None:
    measures = {measure.__name__: measure for measure in (picture, chain, step, value)}
    if not measures.keys() >= set(chosen):
        sys.exit(f"Choose from: {', '.join(measures)}.")
    logging.basicConfig(level=logging.WARNING)  # Or Netron's server would log into the table.
    compileall.compile_dir(Path(ox.__file__).parent, quiet=1)  # A checkout may lack bytecode.
    print("| What | onnxscope | Beside it | Target |\n|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        sync_playwright() as playwright,
        running_lab(Path(folder)) as lab,
    ):
        browser = launch(playwright)
        for name in chosen or measures:
            for row in measures[name](lab, browser):
                print(f"| {' | '.join(row)} |", flush=True)
    print(f"\nNetron {netron.__version__}, ONNX Runtime {onnxruntime.__version__}", end=", ")
    print(f"ml_dtypes {ml_dtypes.__version__}", end=", ")
    print(f"Chromium {browser.version}, {os.cpu_count()} cores.")


if __name__ == "__main__":
    main(sys.argv[1:])
