"""The `onnxscope` command."""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope import __version__, example
from onnxscope.assets import TOUR_NOTEBOOK
from onnxscope.comparison.result import compare
from onnxscope.errors import OnnxScopeError
from onnxscope.runtime.choice import devices
from onnxscope.runtime.recording import record

_BAD_INPUT = 2


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("onnxscope", description="A debugger for ONNX models.")
    parser.add_argument("--version", action="version", version=f"onnxscope {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summary = "find the bug in the example model, then open the tour in JupyterLab"
    demo = commands.add_parser("demo", **_described(summary))
    demo.add_argument("--no-lab", action="store_true", help="only print the culprit")
    demo.set_defaults(command=_demo)
    summary = "list the devices that this machine can use, and say why it cannot use others"
    commands.add_parser("devices", **_described(summary)).set_defaults(command=_devices)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.command(arguments))
    except OnnxScopeError as error:
        print(f"onnxscope: {error}", file=sys.stderr)
        return _BAD_INPUT


def _described(summary: str) -> dict[str, Any]:
    return {"help": summary, "description": f"{summary[0].upper()}{summary[1:]}."}


def _devices(arguments: argparse.Namespace) -> int:
    print(devices())
    return 0


def _demo(arguments: argparse.Namespace) -> int:
    trace = record(example.MODEL, example.INPUTS)
    with np.load(example.EXPECTED) as expected:
        right = expected["logits"].argmax(axis=1).tolist()
    print(
        f"A classifier reads four handwritten digits as {right} in float32, "
        f"but as {trace['logits'].argmax(axis=1).tolist()} in float16.\n"
        f"Comparing {example.MODEL.name} with the float32 values from ONNX Runtime:\n\n"
        f"{compare(trace, example.EXPECTED)}",
        flush=True,
    )
    return 0 if arguments.no_lab else _open_tour()


def _open_tour() -> int:
    if importlib.util.find_spec("jupyterlab") is None:
        raise OnnxScopeError(
            "The tour needs JupyterLab. Run `pip install jupyterlab`, or pass --no-lab."
        )
    notebook = _copy_tour(Path.cwd())
    print(f"\nOpening {notebook.name} in JupyterLab. Press Ctrl-C twice to stop it.", flush=True)
    command = [sys.executable, "-m", "jupyterlab", notebook.name]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # As in most containers.
        command.append("--allow-root")
    if os.name == "posix":  # JupyterLab then gets the signals, and asks before it stops.
        os.execv(sys.executable, command)
    return subprocess.call(command)


def _copy_tour(folder: Path) -> Path:
    """Copy the tour into a folder, never over a notebook that the user has changed."""
    tour = TOUR_NOTEBOOK.read_bytes()
    names = (f"onnxscope-tour{f'-{n}' if n > 1 else ''}.ipynb" for n in itertools.count(1))
    try:
        paths = (folder / name for name in names)
        path = next(p for p in paths if not p.exists() or (p.is_file() and p.read_bytes() == tour))
        path.write_bytes(tour)
    except OSError as error:
        raise OnnxScopeError(f"Cannot copy the tour to {folder}: {error.strerror}.") from error
    return path
