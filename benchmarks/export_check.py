"""Whether each planted export bug is real, judged by ONNX Runtime and without onnxscope.

    python -m benchmarks.export_check [--bug GLOB]... [--exporter E]... [NAME]...

An error is the largest difference from the eager output, over that output's largest magnitude.
A sound pair must be within `SOUND`. A bug must fail to run, or have `MARGIN` times the error of
the sound pair with the same file. The exit status is 1 if either is not so.
"""

from __future__ import annotations

import functools
import math
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException
from torch import nn

from benchmarks import exports
from benchmarks.export_case import Inputs
from benchmarks.export_selection import select

SOUND = 1e-4
MARGIN = 10
_ROUNDING = 1e-6
"""The least that a sound pair's error is taken to be."""


@functools.lru_cache(maxsize=len(exports.EXPORTERS))
def session(path: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    # The optimizer removes Dropout, and the question is what the file says.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def error(path: Path, module: nn.Module, inputs: Inputs) -> float:
    """Return the error of the graph's output, which is infinite if a node fails."""
    with torch.no_grad():
        result = module(**inputs)
    expected = (result if isinstance(result, torch.Tensor) else result[0]).numpy()
    loaded = session(path)
    try:
        actual = loaded.run(None, {name: value.numpy() for name, value in inputs.items()})[0]
    except (Fail, RuntimeException):
        return math.inf
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def main() -> int:
    selection = select(__doc__.splitlines()[0])
    ort.disable_telemetry_events()
    real: dict[Path, float] = {}
    for name in selection.models:
        module, inputs = exports.load(name)
        for exporter in selection.exporters:
            path = exports.exported(name, exporter)
            real[path] = error(path, module, inputs)

    print("| Bug | Exporter | Made by | Sound error | Error | Real |")
    print("|---" * 6 + "|")
    verdicts = []
    for label, case in selection.cases():
        sound = error(case.path, *case.control) if case.control else real.get(case.path, 0)
        faulty = error(case.path, case.module, case.inputs)
        verdicts.append(sound <= SOUND and faulty > MARGIN * max(sound, _ROUNDING))
        errors = f"{sound:.1e}" if case.control or case.path in real else ""
        errors += " | fails" if math.isinf(faulty) else f" | {faulty:.1e}"
        verdict = "yes" if verdicts[-1] else "NO"
        print(f"| {label} | {case.origin} | {errors} | {verdict} |", flush=True)
    print(f"\nReal bugs: {sum(verdicts)} of {len(verdicts)}.")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
