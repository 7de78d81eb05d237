"""Save what a GPU makes of a small network, for the tests that have none.

    python -m scripts.record_on_gpu [FOLDER]

It needs PyTorch with CUDA. Each of its arithmetics gets a dump, by default in tests/data/gpu.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.arithmetics import ARITHMETICS, Emulator
from tests.support.networks import hybrid

RECORDED = ("float32", "tf32", "hidden-float16", "hidden-bfloat16", "float16-sums")


def main(folder: str = "tests/data/gpu") -> None:
    model, inputs = hybrid()
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, path := Path(scratch, "hybrid.onnx"))
        for name in RECORDED:
            device = Emulator(path, inputs, ARITHMETICS[name]._replace(torch_device="cuda"))
            np.savez_compressed(Path(folder, f"{name}.npz"), **device.sound)


if __name__ == "__main__":
    main(*sys.argv[1:])
