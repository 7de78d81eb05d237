"""Hand over to JupyterLab."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from onnxscope.cli.output import say
from onnxscope.errors import OnnxScopeError
from onnxscope.model.folders import linked_folders


def check_lab(instead: str) -> None:
    if importlib.util.find_spec("jupyterlab") is None:
        raise OnnxScopeError(f"That needs JupyterLab. Run `pip install jupyterlab`, or {instead}.")


def open_in_lab(file: Path) -> None:
    say(f"Opening {file.name} in JupyterLab. Press Ctrl-C twice to stop it.")
    command = [sys.executable, "-m", "jupyterlab", os.fspath(file.absolute())]
    if file.is_symlink():  # As in the Hugging Face cache. The viewer follows no link unasked.
        command += [f"--OnnxScopeViewer.link_targets={each}" for each in linked_folders(file)]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # As in most containers.
        command.append("--allow-root")
    if os.name == "posix":  # JupyterLab then gets the signals, and asks before it stops.
        os.execv(sys.executable, command)
    subprocess.call(command)
