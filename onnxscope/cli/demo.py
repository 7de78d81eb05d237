"""`onnxscope demo`."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np

from onnxscope import example
from onnxscope.assets import TOUR_NOTEBOOK
from onnxscope.cli.lab import check_lab, open_in_lab
from onnxscope.cli.output import say
from onnxscope.comparing import compare
from onnxscope.errors import OnnxScopeError
from onnxscope.recorder import record


def print_culprit() -> None:
    trace = record(example.MODEL, example.INPUTS)
    with np.load(example.EXPECTED) as expected:
        right = expected["logits"].argmax(axis=1).tolist()
    say(
        f"A classifier reads four handwritten digits as {right} in float32, "
        f"but as {trace['logits'].argmax(axis=1).tolist()} in float16.\n"
        f"Comparing {example.MODEL.name} with the float32 values from ONNX Runtime:\n\n"
        f"{compare(trace, example.EXPECTED)}"
    )


def open_tour() -> None:
    check_lab("pass --no-lab")
    notebook = _copy_tour(Path.cwd())
    say("")
    open_in_lab(notebook)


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
