"""The built wheel in a new environment, which has only what the wheel asks for."""

import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.browser.support import double_click, press
from tests.support.journey import LOOK, RECORD
from tests.support.lab import running_lab
from tests.support.requirements import unavailable


@pytest.fixture
def python(built_wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    install = [*pip, "install", "--quiet", "--no-compile", f"{built_wheel}[lab]"]
    result = subprocess.run(install, capture_output=True, text=True)
    if result.returncode:
        unavailable(f"pip cannot install the wheel: {result.stderr[-500:]}")
    return python


def test_a_run_is_recorded_stepped_compared_and_viewed(python, own_page, tmp_path):
    variables = {"PATH": str(python.parent), "PYTHONPATH": ""}

    def run(code):
        environment = os.environ | variables
        return subprocess.check_output([python, "-c", code], cwd=tmp_path, env=environment)

    run(RECORD + "\nimport shutil; shutil.copy(example.MODEL, 'digits.onnx')")
    assert run(LOOK + "\nox.show(comparison).save('report.html')").split() == [b"/norm/Pow"] * 2
    with running_lab(tmp_path, [python, "-m", "jupyterlab", "--allow-root"], variables) as lab:
        viewer = double_click(lab, own_page, "digits.onnx")
        expect(viewer.locator(".ox-graph")).to_contain_text("Gemm")
        viewer = double_click(lab, own_page, "half.onnxtrace")
        expect(viewer.locator(".ox-banner")).to_contain_text("First overflow: /norm/Pow")
        press(viewer, "Restart")
        expect(viewer.locator(".ox-counter")).to_have_text("0 / 25")
        own_page.goto("about:blank")
    with own_page.context.browser.new_page() as report:
        report.goto((tmp_path / "report.html").as_uri())
        expect(report.locator(".ox-banner")).to_contain_text("Culprit: /norm/Pow")
