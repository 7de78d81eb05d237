"""The examples of docs/precision.md run, and print what the page shows."""

import shutil

import onnxscope as ox
from onnxscope import example
from tests.test_docs import blocks, run


def test_the_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(example.MODEL, "model.onnx")
    run("docs/precision.md", {"ox": ox, "inputs": example.INPUTS})
    assert blocks("docs/precision.md", "text") == [capsys.readouterr().out]
