"""Time warm runs against ONNX Runtime and onnx.reference, and hold the ratios to their targets.

    python -m benchmarks.run_speed [NAME ...]

All run in this process with their default threads, which is every core. Each time is the median of
runs that fill about two seconds, after one to warm up. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator

import onnxscope as ox
from benchmarks.make_models import BUILDERS, CACHE, build
from benchmarks.scale import chain

PLAIN = ("minilm", "resnet50", "distilgpt2", "whisper-tiny-encoder", "piper")
ORIGINALS = {"minilm-int8": "minilm", "resnet50-qdq": "resnet50"}


def seconds(run: Callable[[], object]) -> float:
    time.sleep(0.3)  # The threads of the contender before spin for a while.
    run()
    taken: list[float] = []
    while len(taken) < 2 or (sum(taken) < 2 and len(taken) < 30):
        start = time.perf_counter()
        run()
        taken.append(time.perf_counter() - start)
    return statistics.median(taken)


def warm(runner: Any, inputs: dict[str, Any]) -> float:
    return seconds(lambda: runner.run(None, inputs))


def model_and_inputs(name: str) -> tuple[str, dict[str, Any]]:
    path = build(name, CACHE)
    return str(path), dict(np.load(path.with_name("inputs.npz")))


def times_of(name: str) -> tuple[float, float, float]:
    """Return our time, ONNX Runtime's, and onnx.reference's or NaN if it cannot run the model."""
    path, inputs = model_and_inputs(name)
    ours = warm(ox.Evaluator(path), inputs)
    runtime = warm(onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), inputs)
    try:
        return ours, runtime, warm(ReferenceEvaluator(path), inputs)
    except Exception:  # It raises all kinds.
        return ours, runtime, math.nan


def dispatch_ratios() -> tuple[float, float]:
    model, inputs = chain(10_000), {"v0": np.zeros(4, np.float32)}
    peer = warm(ReferenceEvaluator(model), inputs)
    off, on = (warm(ox.Evaluator(model, events_enabled=on), inputs) for on in (False, True))
    return off / peer, on / peer


def half_ratio() -> float:
    """`precision` is an option of `record`, so both sides include loading the model."""
    path, inputs = model_and_inputs("minilm")
    half = seconds(lambda: ox.record(path, inputs, precision="float16"))
    return half / seconds(lambda: ox.record(path, inputs))


def main() -> int:
    onnxruntime.set_default_logger_severity(3)
    print("| Model | Our seconds | Over ONNX Runtime | Over onnx.reference |\n" + "|---" * 4 + "|")
    times = {}
    for name in sys.argv[1:] or BUILDERS:
        times[name] = ours, runtime, reference = times_of(name)
        last = "it cannot run it" if math.isnan(reference) else f"{ours / reference:.2f}×"
        print(f"| {name} | {ours:.3f} | {ours / runtime:.2f}× | {last} |", flush=True)

    plain = [times[name] for name in PLAIN if name in times]
    rows = []
    for peer, title, target in ((1, "ONNX Runtime", 2), (2, "onnx.reference", 0.25)):
        if ratios := [each[0] / each[peer] for each in plain if not math.isnan(each[peer])]:
            rows.append((f"Geometric mean over {title}", statistics.geometric_mean(ratios), target))
    for title, ratio, target in zip(("off", "on"), dispatch_ratios(), (0.25, 0.5), strict=True):
        rows.append((f"Dispatch over onnx.reference, events {title}", ratio, target))
    for name, original in ORIGINALS.items():
        if {name, original} <= times.keys():
            rows.append((f"{name} over {original}", times[name][0] / times[original][0], 2.5))
    rows.append(("minilm in float16 over float32", half_ratio(), 2.5))
    print("\n| Measure | Ratio | Target |\n|---|---|---|")
    for title, ratio, target in rows:
        print(f"| {title} | {ratio:.2f}× | {target}× |")
    return int(any(ratio > target for _, ratio, target in rows))


if __name__ == "__main__":
    sys.exit(main())
