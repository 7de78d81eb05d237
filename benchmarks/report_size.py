"""Measure the HTML report of a comparison in which every matrix product and convolution is 5% off.

python -m benchmarks.report_size minilm resnet50
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

import onnxscope as ox
from benchmarks.make_models import CACHE, build


def measure(name: str, report: Path) -> str:
    trace = ox.record(build(name, CACHE), dict(np.load(CACHE / name / "inputs.npz")))
    products = (step for step in trace.steps if step.node.op_type in ("MatMul", "Gemm", "Conv"))
    faults = {value: array * 1.05 for step in products for value, array in step.outputs.items()}
    comparison = ox.compare(trace, {value: faults.get(value, trace[value]) for value in trace})
    start = perf_counter()
    ox.show(comparison).save(report)
    seconds, size = perf_counter() - start, report.stat().st_size / 1e6
    cells = name, len(trace.steps), len(comparison.culprits), f"{size:.1f} MB", f"{seconds:.0f} s"
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    print("| Model | Steps | Culprits | Size | Time to write |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for model in sys.argv[1:] or ["minilm"]:
            print(measure(model, Path(folder, "report.html")), flush=True)
