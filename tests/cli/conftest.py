import os
import shlex
import subprocess

import numpy as np
import onnx
import pytest

from onnxscope.cli import main
from tests.support.models import chain, floats


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


@pytest.fixture
def files(command):
    """model.onnx, x.npz, and right.npz and wrong.npz, whose "b" is off."""
    onnx.save(chain(), "model.onnx")
    np.savez("x.npz", x=floats(4, 12))
    np.savez("right.npz", a=floats(8, 24), b=floats(9, 25), c=floats(3, 5), y=floats(-3, -5))
    np.savez("wrong.npz", a=floats(8, 24), b=floats(9, 36), c=floats(3, 6), y=floats(-3, -6))


@pytest.fixture
def launched(monkeypatch):
    """The commands that would have started JupyterLab."""
    commands = []
    monkeypatch.setattr(os, "execv", lambda _, command: None)
    monkeypatch.setattr(subprocess, "call", commands.append)
    return commands
