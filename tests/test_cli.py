import os
import sys

import pytest

from onnxscope import cli
from onnxscope.assets import TOUR_NOTEBOOK


@pytest.fixture
def launched(monkeypatch, tmp_path):
    commands = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execv", lambda _, command: None)
    monkeypatch.setattr(cli.subprocess, "call", lambda command: commands.append(command) or 0)
    return commands


def test_no_lab_only_prints(launched, tmp_path, capsys):
    assert cli.main(["demo", "--no-lab"]) == 0
    assert "Culprit: /norm/Pow" in capsys.readouterr().out
    assert (launched, list(tmp_path.iterdir())) == ([], [])


def test_devices_prints_a_line_for_each(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert cli.main(["devices"]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert "NumPy" in lines["cpu"]
    assert "ONNX Runtime" in lines["ort:cpu"]
    assert lines["cuda"].startswith("not available: Device 'cuda' needs CuPy")


def test_the_tour_never_overwrites_the_users_changes(launched, tmp_path):
    cli.main(["demo"])
    cli.main(["demo"])
    (tmp_path / "onnxscope-tour.ipynb").write_text("my work")
    cli.main(["demo"])
    assert [command[3] for command in launched] == [
        "onnxscope-tour.ipynb",
        "onnxscope-tour.ipynb",
        "onnxscope-tour-2.ipynb",
    ]
    assert (tmp_path / "onnxscope-tour.ipynb").read_text() == "my work"
    assert (tmp_path / "onnxscope-tour-2.ipynb").read_bytes() == TOUR_NOTEBOOK.read_bytes()


def test_without_jupyterlab_it_says_what_to_install(launched, monkeypatch, capsys):
    monkeypatch.setattr(cli.importlib.util, "find_spec", lambda name: None)
    assert cli.main(["demo"]) == 2
    assert "pip install jupyterlab" in capsys.readouterr().err
