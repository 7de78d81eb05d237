"""What the tests of captures share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from onnxscope.pytorch.capturing import log_of

ROOT = Path(__file__).parents[2]


def assert_same(ours, theirs):
    """An array has a tensor's type, shape and bits."""
    import torch

    assert (f"torch.{ours.dtype}", ours.shape) == (str(theirs.dtype), theirs.shape)
    packed = theirs.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    assert np.asarray(ours).tobytes() == packed.view(torch.uint8).numpy().tobytes()


def steps(capture):
    """Return the operations that make a tensor."""
    return [each for each in log_of(capture).operations if each.results]


def made_by(capture, name):
    """Return the values that the operations of some name have made."""
    values = log_of(capture).values
    return [values[t] for each in steps(capture) if each.name == name for t in each.results]


def python(code, *arguments):
    """Return what a new interpreter prints."""
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
