"""Take the README's screenshot in a real JupyterLab: MiniLM, with one fault planted in its dump.

python -m scripts.screenshot
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import expect, sync_playwright

from benchmarks.make_models import CACHE, build
from benchmarks.ort_dumps import faulty_dump
from tests.support.lab import launch, running_lab

PICTURE = Path(__file__).parent.parent / "docs" / "screenshot.png"
FAULTY = "/encoder/layer.3/attention/self/MatMul_output_0"
CODE = """import onnxscope as ox
ox.debug("minilm.onnx", "inputs.npz", expected="other_runtime.npz")"""


def prepare(folder: Path) -> None:
    model = build("minilm", CACHE)
    shutil.copy(model, folder / "minilm.onnx")
    inputs = dict(np.load(shutil.copy(model.with_name("inputs.npz"), folder)))
    gain = np.ones((1, 12, 128, 128))
    gain[0, 4, 64:96, 32:64] = 0.9  # One tile of one head, as a faulty GPU kernel would leave it.
    np.savez(folder / "other_runtime.npz", **faulty_dump(model, inputs, {FAULTY: (gain, 0)}))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        prepare(Path(folder))
        with running_lab(Path(folder)) as lab:
            page = launch(playwright).new_page(viewport={"width": 1360, "height": 1000})
            notebook = lab.new_notebook(page, CODE)
            widget = notebook.widget(0)
            widget.get_by_role("button", name="Go to it").click()
            expect(widget.locator(".ox-finding")).to_contain_text("culprit")
            expect(widget.get_by_role("button", name="Pause")).to_be_disabled()
            page.mouse.move(0, 0)
            notebook.cell(0).screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
