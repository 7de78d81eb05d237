import io
import json
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from onnxscope.cli.commands import onnxscope
from tests.support.models import hostile

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.usefixtures("files")


@pytest.mark.parametrize("name", ["", *onnxscope.commands])
def test_help_has_examples_that_parse(name, command):
    status, printed, _ = command(f"{name} --help")
    examples = [line.split() for line in re.findall(r"^ {4}onnxscope (.*)", printed, re.MULTILINE)]
    assert (status, len(examples) > 1) == (0, True)
    for first, *rest in examples:
        onnxscope.commands[first].make_context(first, rest)


def test_help_imports_neither_onnx_nor_numpy():
    code = "import sys; from onnxscope.cli import main; main(['run', '-h']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert {"click", "onnx", "numpy"} & set(loaded.splitlines()[-1].split()) == {"click"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Usage"),
        ("walk", "No such command"),
        ("run", "Missing argument"),
        ("run absent.onnx", "No such file"),
        ("run x.npz", "not an ONNX model"),
        ("run model.onnx -i right.npz", "no input 'a'"),
        ("run model.onnx -d tpu", "Unknown device"),
        ("run model.onnx -p half", "not one of"),
        ("run model.onnx --seed -1", "at least 0"),
        ("run model.onnx -o absent/run.onnxtrace", "no folder 'absent'"),
        ("run model.onnx -i x.npz -o x.npz", "read by this command"),
        ("compare model.onnx", "second file"),
        ("compare model.onnx right.npz", "Missing input 'x'.* Pass --inputs"),
        ("compare model.onnx absent.npz -i x.npz", "No such file"),
        ("compare model.onnx right.npz -i x.npz -d cpu -d ort", "2 times, for 1 model"),
        ("compare model.onnx right.npz -i x.npz --rtol -1", "at least 0"),
        ("compare model.onnx right.npz -i x.npz --report a.pdf", r"\.html or \.svg"),
        ("compare right.npz wrong.npz --mask x", "need a model"),
        ("compare absent.onnxtrace right.npz", "Cannot open the trace"),
        ("check x.npz", "not an ONNX model"),
        ("check model.onnx -i right.npz", "no input 'a'"),
        ("check model.onnx -d tpu", "Unknown device"),
        ("show x.npz", "not an ONNX model"),
        ("show model.onnx -o graph.png", r"\.svg"),
    ],
)
def test_a_mistake_exits_with_2_and_names_its_cause(line, message, command, launched):
    before = sorted(Path().iterdir())
    status, printed, errors = command(line)
    assert (status, printed, "Traceback" in errors) == (2, "", False)
    assert re.search(message, errors)
    assert sorted(Path().iterdir()) == before


def test_a_bug_of_ours_is_not_taken_for_a_finding(command, monkeypatch):
    monkeypatch.setattr("onnxscope.cli.running.record", None)
    status, _, errors = command("run model.onnx")
    assert (status, "Traceback" in errors) == (3, True)


@pytest.mark.parametrize("form", ["", "--json"])
@pytest.mark.parametrize(
    "line",
    ["run bad.onnx", "run bad.onnx -i x.npz", "check bad.onnx", "compare bad.onnx -p float16"],
)
def test_no_control_character_reaches_the_terminal(line, form, command):
    model = hostile()
    model.graph.node[2].op_type = model.graph.name
    onnx.save(model, "bad.onnx")
    status, *streams = command(f"{line} {form}")
    assert status in (1, 2)
    assert "".join(streams).replace("\n", "").isprintable()


def test_what_the_terminal_cannot_encode_is_escaped(command, monkeypatch):
    model = onnx.load("model.onnx")
    model.graph.node[1].name = "é层"
    onnx.save(model, "model.onnx")
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert command("compare model.onnx wrong.npz -i x.npz")[0] == 1
    assert b"Culprit: \xe9\\u5c42" in terminal.buffer.getvalue()


def test_progress_shows_on_a_terminal_only(command, monkeypatch):
    monkeypatch.setattr("onnxscope.progress._PATIENCE", 0)
    assert command("run model.onnx -i x.npz")[2] == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert command("run model.onnx -i x.npz")[2].startswith("\rRecording [")


def test_devices(command, no_cupy):
    lines = dict(line.split(maxsplit=1) for line in command("devices")[1].splitlines())
    assert "ONNX Runtime" in lines["ort:cpu"]
    assert lines["cuda"].startswith("not available: Device 'cuda' needs CuPy")
    found = json.loads(command("devices --json")[1])
    assert [*found["devices"], *found["unavailable"]] == list(lines)


def test_show_draws_or_opens_jupyterlab(command, launched):
    command("run model.onnx -i x.npz")
    for file in ("model.onnx", "model.onnxtrace"):
        assert command(f"show {file} -o graph.svg")[0] == 0
        assert "Sqrt" in Path("graph.svg").read_text()
        assert command(f"show {file}")[0] == 0
        assert launched.pop()[1:4] == ["-m", "jupyterlab", str(Path(file).absolute())]
