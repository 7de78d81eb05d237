"""The manual's examples run, and what it shows as output is what they print."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope as ox
from onnxscope import example
from onnxscope.cli import main

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """The files and names that the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(example.MODEL, "model.onnx")
    shutil.copy(example.EXPECTED, "dump.npz")
    return {"ox": ox, "inputs": dict(np.load(example.INPUTS)), "expected": example.EXPECTED}


def run(page, names):
    for code in blocks(page, "python"):
        exec(code, names)
    return names


def test_readme(reader):
    trace = run("README.md", reader)["trace"]
    assert blocks("README.md", "text") == [f"{ox.compare(trace, 'dump.npz')}\n"]


def test_debugging(reader):
    names = run("docs/debugging.md", reader)
    assert names["hunt"].last.node.name == "/norm/Pow"
    assert names["before"]["/norm/Add_output_0"].max() == np.inf
    assert names["after"]["/norm/Add_output_0"].max() == 5000


def test_comparing(reader):
    names = run("docs/comparing.md", reader)
    assert "logits" in names["expected"]
    assert blocks("docs/comparing.md", "text") == [f"{names['confirmation']}\n"]
    assert Path("report/reproduce.py").exists()


def test_why(reader, capsys):
    run("docs/why.md", reader)
    assert "".join(blocks("docs/why.md", "text")) == capsys.readouterr().out


def test_viewer(reader):
    run("docs/viewer.md", reader)
    assert "Culprit: /norm/Pow" in Path("report.html").read_text("utf-8")


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"]\(([^#)]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, (page.name, file, anchor)


def test_evaluating(reader):
    names = run("docs/evaluating.md", reader)
    assert names["outputs"][0].shape == (4, 10)
    assert names["rebuilt"]["model"] == onnx.load("model.onnx")


@pytest.mark.filterwarnings("ignore:Running on ort")
def test_devices(reader, register, no_cupy):
    names = run("docs/devices.md", reader)
    assert [names[trace].device for trace in ("best", "theirs")] == ["ort:cpu", "reference"]
    assert names["optimised"].device_details["optimization"] == "extended"


def test_optimisers(reader):
    (culprit,) = run("docs/optimisers.md", reader)["comparison"].culprits
    assert culprit.optimization is None


def test_trace_files(reader):
    run("docs/trace-files.md", reader)
    assert {"values.npz", "timeline.json", "case"} < {path.name for path in Path().iterdir()}
    assert ox.compare("small.onnxtrace", "run.onnxtrace").ok


@pytest.mark.filterwarnings("ignore:Running on cpu")
def test_command_line(reader, no_cupy):
    shutil.copy(example.INPUTS, "inputs.npz")
    (lines,) = blocks("docs/command-line.md", "sh")
    assert [main(line.split()[1:]) for line in lines.splitlines()] == [1, 0, 1, 0]
    assert "/norm/Pow" in Path("report.html").read_text("utf-8")


def test_sweeps(reader):
    result = run("docs/sweeps.md", reader)["result"]
    assert (result.nodes[0].node.name, result.samples[0].ok) == ("/norm/Pow", True)


def test_repair(reader, capsys):
    shutil.copy(example.ORIGINAL, "model.onnx")
    assert run("docs/repair.md", reader)["result"].error < 1e-3
    onnx.checker.check_model("half.onnx", full_check=True)
    (shown,) = blocks("docs/repair.md", "text")
    errors = re.compile(r"0\.000\d+")  # They vary with the CPU.
    assert errors.sub("#", shown) == errors.sub("#", capsys.readouterr().out)


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in ox.__all__ if f"`{name}" not in page] == []


def test_the_call_on_the_readmes_first_screen(frozen, reader):
    shutil.copy(frozen.model, "model.onnx")
    (call,) = blocks("README.md", "py")
    comparison = eval(call, reader | {"module": frozen.module, "x": frozen.loud})
    assert comparison.culprits[0].pytorch.source == frozen.line


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Using len")
def test_pytorch(traced, reader, capsys):
    script, *rest = blocks("docs/pytorch.md", "python")
    Path("model.py").write_text(script)
    names = runpy.run_path(str(Path("model.py").absolute()))
    assert blocks("docs/pytorch.md", "text") == [capsys.readouterr().out]
    for code in rest:
        exec(code, names)
    for comparison in (names["on_ort"], names["debugger"].comparison):
        assert comparison.culprits[0].pytorch.kind == "constant"
    assert [sample.ok for sample in names["result"].samples] == [True, False, False]
    (line,) = blocks("docs/pytorch.md", "sh")
    assert main(line.split()[1:]) == 1
