"""An install from a git URL into a new environment, which has only what the package asks for."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.support import double_click, press
from tests.support.journey import LOOK, RECORD
from tests.support.lab import running_lab
from tests.support.requirements import unavailable

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository whose one commit holds the working tree, with its uncommitted changes."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        unavailable("this needs git, and a clone")
    folder = tmp_path_factory.mktemp("repository")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    # Without the user's settings, or the variables with which a hook points git at the clone.
    bare = {"PATH": os.environ["PATH"]}
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "--all"], ["commit", "--message", "Working tree"]):
        subprocess.run([*git, *command], cwd=folder, env=bare, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def python(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    url = repository.as_uri().replace("file://", "git+file://localhost")  # pip wants a host.
    install = [*pip, "install", "--quiet", "--no-compile", f"onnxscope[lab] @ {url}"]
    result = subprocess.run(install, cwd=folder, capture_output=True, text=True)
    if result.returncode and "after connection broken" in result.stderr:
        unavailable(f"pip cannot reach its index: {result.stderr[-500:]}")
    assert result.returncode == 0, result.stderr
    return python


@pytest.fixture
def variables(python):
    return {"PATH": str(python.parent), "PYTHONPATH": ""}


def test_the_demo_names_the_culprit(python, variables, tmp_path):
    command = [python.with_name("onnxscope"), "demo", "--no-lab"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | variables, text=True)
    assert "Culprit: /norm/Pow (Pow)" in printed


def test_a_run_is_recorded_stepped_compared_and_viewed(python, variables, own_page, tmp_path):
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
