import importlib.util
from pathlib import Path

from onnxscope.assets import TOUR_NOTEBOOK


def test_no_lab_only_prints(command, launched, tmp_path):
    status, printed, _ = command("demo --no-lab")
    assert (status, "Culprit: /norm/Pow" in printed) == (0, True)
    assert (launched, list(tmp_path.iterdir())) == ([], [])


def test_the_tour_never_overwrites_the_users_changes(command, launched, tmp_path):
    command("demo")
    command("demo")
    (tmp_path / "onnxscope-tour.ipynb").write_text("my work")
    command("demo")
    assert [Path(words[3]).name for words in launched] == [
        "onnxscope-tour.ipynb",
        "onnxscope-tour.ipynb",
        "onnxscope-tour-2.ipynb",
    ]
    assert (tmp_path / "onnxscope-tour.ipynb").read_text() == "my work"
    assert (tmp_path / "onnxscope-tour-2.ipynb").read_bytes() == TOUR_NOTEBOOK.read_bytes()


def test_without_jupyterlab_it_says_what_to_install(command, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    status, _, errors = command("demo")
    assert (status, "pip install jupyterlab" in errors) == (2, True)
