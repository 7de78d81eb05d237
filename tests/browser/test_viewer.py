"""The built wheel's viewer, opened from the file browser of JupyterLab and of Notebook 7."""

import re
import shutil
import sys

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import onnxscope as ox
from benchmarks.small_decoder import decoder
from onnxscope import example
from tests.browser.support import box, browse, double_click, listed, press
from tests.support.lab import PATIENCE_MS, Notebook, running_lab, settle, wait_for_the_kernel
from tests.support.models import chain, failing, hostile


def serve(application, folder, variables):
    shutil.copy(example.MODEL, folder / "digits.onnx")
    ox.record(example.MODEL, example.INPUTS).save(folder / "run.onnxtrace")
    return running_lab(folder, [sys.executable, "-m", application, "--allow-root"], variables)


@pytest.fixture(scope="module")
def lab(installed_wheel, tmp_path_factory):
    with serve("jupyterlab", tmp_path_factory.mktemp("viewer"), installed_wheel) as lab:
        yield lab


def test_a_model_opens_with_no_kernel_no_download_and_no_copy(lab, page):
    addresses, original = [], (lab.folder / "digits.onnx").read_bytes()
    page.on("request", lambda request: addresses.append(request.url))
    viewer = double_click(lab, page, "digits.onnx")
    viewer.get_by_label("Search the graph").fill("pow")
    expect(viewer.get_by_role("option", name="/norm/Pow").first).to_be_visible()
    viewer.get_by_label("Search the graph").press("Enter")
    expect(viewer.locator(".ox-inspector")).to_contain_text("/norm/Pow")
    for name, kind in {"digits.onnx": "onnx", "run.onnxtrace": "onnxtrace"}.items():
        expect(listed(page, name).locator(f"[data-icon='onnxscope:{kind}']")).to_be_visible()

    settle(page, "jupyterapp.shell.currentWidget.context.save()")
    Notebook(page).command("docmanager:save-all")
    assert (lab.folder / "digits.onnx").read_bytes() == original
    assert list(lab.folder.glob(".ipynb_checkpoints/*.onnx")) == []
    about_it = [a for a in addresses if "digits.onnx" in a and "/checkpoints" not in a]
    assert about_it
    assert all("content=0" in address for address in about_it)
    assert page.request.get(f"{lab.url}api/kernels").json() == []


def test_a_trace_steps_and_shows_its_values_and_comes_back_after_a_reload(lab, page):
    viewer = double_click(lab, page, "run.onnxtrace")
    expect(viewer.locator(".ox-banner")).to_contain_text("First overflow: /norm/Pow")
    press(viewer, "Go to it")
    expect(viewer.locator(".ox-inspector canvas")).to_have_count(1)
    squares = ox.open_trace(lab.folder / "run.onnxtrace")["/norm/Pow_output_0"]
    expect(viewer.locator(".ox-alarm .ox-fact-text")).to_have_text(str(np.isinf(squares).sum()))
    expect(viewer.get_by_label("Set this value, in a new run")).to_be_hidden()
    press(viewer, "Why?")
    expect(viewer.locator(".ox-why-answer")).to_contain_text("It is born at /norm/Pow")
    press(viewer, "Restart")
    expect(viewer.locator(".ox-counter")).to_have_text("0 / 25")
    with page.expect_response(lambda response: "/api/workspaces/" in response.url):
        page.evaluate("jupyterapp.shell.collapseLeft()")
    page.keyboard.press("s")
    expect(viewer.locator(".ox-counter")).to_have_text("1 / 25")
    page.reload()
    expect(viewer.locator(".ox-counter")).to_have_text("25 / 25")


def test_saved_calls_show_their_strip_and_open_in_a_notebook(lab, page):
    ox.decode(decoder(), [3, 14], 3, detokenize=lambda ids: " a").save(lab.folder / "c.onnxtrace")
    viewer = double_click(lab, page, "c.onnxtrace")
    viewer.get_by_role("option", name="Call 2, token ␣a").click()
    expect(viewer.get_by_role("note")).to_contain_text("Call 2 is on screen")
    page.locator(".jp-Toolbar").get_by_text("Debug in notebook").click()
    expect(run_all(page).get_by_role("option", name="token ␣a")).to_have_count(3)


def test_the_tab_follows_its_file_from_damaged_to_whole_to_changed(lab, page):
    (path := lab.folder / "growing.onnx").write_bytes(chain().SerializeToString()[:50])
    viewer = double_click(lab, page, path.name)
    expect(viewer.get_by_role("alert")).to_contain_text("'growing.onnx' is not an ONNX model")
    onnx.save(failing(), path)
    expect(box(viewer, "block/bad")).to_be_visible()
    onnx.save(hostile(), path)
    expect(viewer.locator(".ox-graph")).to_contain_text("<img")
    expect(viewer.get_by_role("alert")).to_contain_text("The file has changed")
    assert page.evaluate("window.hacked") is None
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        page.evaluate("jupyterapp.shell.currentWidget.close()")


def test_a_tab_is_renamed_copied_reloaded_and_rests_while_hidden(lab, page):
    shutil.copy(lab.folder / "run.onnxtrace", lab.folder / "old.onnxtrace")
    viewer, commands = double_click(lab, page, "old.onnxtrace").first, Notebook(page)
    press(viewer, "Go to it")
    expect(viewer.locator(".ox-counter")).to_have_text("17 / 25")
    with page.expect_response(lambda response: '"seek"' in (response.request.post_data or "")):
        settle(page, "jupyterapp.shell.currentWidget.context.rename('new.onnxtrace')")
    expect(viewer.locator(".ox-counter")).to_have_text("17 / 25")
    expect(viewer.locator(".ox-label")).to_have_text("/norm/Pow")
    expect(viewer.locator(".ox-message")).to_be_hidden()

    commands.command("docmanager:reload")
    expect(viewer.locator(".ox-counter")).to_have_text("25 / 25")

    commands.command("docmanager:save-as")
    page.locator(".jp-Dialog input").fill("copy.onnxtrace")
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(page.locator(".ox-viewer .ox-counter")).to_have_count(2)
    assert (lab.folder / "copy.onnxtrace").read_bytes() == (
        lab.folder / "run.onnxtrace"
    ).read_bytes()

    asked = []
    page.on("request", lambda r: "/onnxscope/tabs/" in r.url and asked.append(r.post_data))
    for _ in range(2):  # The hidden tab's turn would come between two of the other's.
        with page.expect_request("**/onnxscope/tabs/*"):
            pass
    assert not any("new.onnxtrace" in (body or "") for body in asked)


def run_all(page):
    wait_for_the_kernel(page)
    Notebook(page).command("notebook:run-all-cells")
    return page.locator(".jp-Notebook .ox-root")


def test_debug_in_notebook_from_the_tab(lab, page):
    (lab.folder / "debug-run.ipynb").write_text("mine")
    double_click(lab, page, "run.onnxtrace").locator(".ox-graph").wait_for()
    page.locator(".jp-Toolbar").get_by_text("Debug in notebook").click()
    expect(run_all(page).locator(".ox-counter")).to_have_text("0 / 25")
    assert (lab.folder / "debug-run.ipynb").read_text() == "mine"
    assert (lab.folder / "debug-run-2.ipynb").exists()


def test_debug_in_notebook_from_the_file_browser(lab, page):
    name = '~it\'s "é" #1.onnx'
    onnx.save(chain(), lab.folder / name)
    browse(lab, page)
    listed(page, name).click(button="right")
    page.get_by_role("menuitem", name="Debug in notebook").click()
    expect(run_all(page).locator(".ox-counter")).to_have_text("0 / 4")


@pytest.fixture
def shown_by_the_command(installed_wheel, tmp_path):
    """A link in a hidden folder to a file without a suffix, as in the Hugging Face cache."""
    for folder in ("blobs", "snapshot"):
        (tmp_path / ".cache" / folder).mkdir(parents=True)
    onnx.save(failing(), blob := tmp_path / ".cache/blobs/0a1b")
    (tmp_path / ".cache/snapshot/model.onnx").symlink_to(blob)
    command = [sys.executable, "-m", "onnxscope", "show", ".cache/snapshot/model.onnx"]
    with running_lab(tmp_path, command, installed_wheel) as server:
        yield server


def test_the_command_opens_the_viewer(shown_by_the_command, own_page):
    (launcher,) = shown_by_the_command.folder.glob(".home/runtime/jpserver-file-to-run-*.html")
    own_page.goto(re.search(r'<a href="(.*?)"', launcher.read_text())[1])
    expect(box(own_page.locator(".ox-viewer"), "block/bad")).to_be_visible()


@pytest.fixture
def notebook_7(installed_wheel, tmp_path):
    (tmp_path / ".home/config").mkdir(parents=True)
    expose = "c.JupyterNotebookApp.expose_app_in_browser = True"
    (tmp_path / ".home/config/jupyter_notebook_config.py").write_text(expose)
    with serve("notebook", tmp_path, installed_wheel) as server:
        yield server


def test_notebook_7_shows_the_viewer_and_the_widget(notebook_7, own_page):
    own_page.set_default_timeout(PATIENCE_MS)
    own_page.goto(f"{notebook_7.url}tree?token={notebook_7.token}")
    with own_page.expect_popup() as opening:
        listed(own_page, "run.onnxtrace").dblclick()
    tab = opening.value
    press(tab.locator(".ox-viewer"), "Step back")
    expect(tab.locator(".ox-counter")).to_have_text("24 / 25")
    with tab.expect_popup() as opening:
        tab.locator(".jp-Toolbar").get_by_text("Debug in notebook").click()
    widget = run_all(opening.value)
    press(widget, "Step")
    widget.page.keyboard.type("xs")
    expect(widget.locator(".ox-counter")).to_have_text("2 / 25")
