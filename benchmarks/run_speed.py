"""Time warm runs against ONNX Runtime and onnx.reference, and hold the ratios to their targets.

    python -m benchmarks.run_speed [NAME ...]

All run in this process with their default threads, which is every core. The contenders take turns,
since a shared machine changes speed, and each time is a median. The exit status is 1 if a target is
missed. "Products" is the time of our MatMul, Gemm, Attention and convolution nodes.
"""

from __future__ import annotations

import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator

import onnxscope as ox
from benchmarks.make_models import BUILDERS, CACHE, build
from benchmarks.scale import chain

PLAIN = ("minilm", "resnet50", "distilgpt2", "whisper-tiny-encoder", "piper")
ORIGINALS = {"minilm-int8": "minilm", "resnet50-qdq": "resnet50"}
_PRODUCTS = ("MatMul", "Gemm", "Conv", "Attention")
_TURNS, _SECONDS_A_TURN = 5, 0.4


class Times(NamedTuple):
    ours: float
    products: float
    runtime: float
    reference: float
    """NaN if it cannot run the model."""


def seconds(*contenders: Callable[[], object]) -> list[float]:
    taken: list[list[float]] = [[] for _ in contenders]
    for run in contenders * 2:
        run()
    for _ in range(_TURNS):
        for run, times in zip(contenders, taken, strict=True):
            time.sleep(0.3)  # The threads of the contender before spin for a while.
            end = time.perf_counter() + _SECONDS_A_TURN
            while (start := time.perf_counter()) < end:
                run()
                times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in taken]


def warm(inputs: dict[str, Any], *runners: Any) -> list[float]:
    return seconds(*(partial(runner.run, None, inputs) for runner in runners))


def model_and_inputs(name: str) -> tuple[str, dict[str, Any]]:
    path = build(name, CACHE)
    return str(path), dict(np.load(path.with_name("inputs.npz")))


def share_of_products(path: str, inputs: dict[str, Any]) -> float:
    evaluator, shares = ox.Evaluator(path, events_enabled=True), []
    for _ in range(7):
        start = time.perf_counter()
        evaluator.run(None, inputs)
        whole = time.perf_counter() - start
        ran = [(e.node.op_type, e.seconds or 0) for e in evaluator.events() if e.node]
        shares.append(sum(t for op, t in ran if any(kind in op for kind in _PRODUCTS)) / whole)
    return statistics.median(shares)


def times_of(name: str) -> Times:
    path, inputs = model_and_inputs(name)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    runners = [ox.Evaluator(path), session]
    with suppress(Exception):  # It raises all kinds.
        (reference := ReferenceEvaluator(path)).run(None, inputs)
        runners.append(reference)
    ours, runtime, peer, *_ = *warm(inputs, *runners), math.nan
    return Times(ours, ours * share_of_products(path, inputs), runtime, peer)


def dispatch_rows() -> Iterator[tuple[str, float, float | None]]:
    model, inputs = chain(10_000), {"v0": np.zeros(4, np.float32)}
    quiet, logging = ox.Evaluator(model), ox.Evaluator(model, events_enabled=True)
    runs = (partial(each.run, None, inputs) for each in (ReferenceEvaluator(model), quiet, logging))
    peer, off, on, listing = seconds(*runs, logging.events)
    yield "Dispatch over onnx.reference, events off", off / peer, 0.25
    yield "The same, events on", on / peer, 0.5
    yield "The same, with a call of `events()`", (on + listing) / peer, None


def half_ratio() -> float:
    """`precision` is an option of `record`, so both sides include loading the model."""
    record = partial(ox.record, *model_and_inputs("minilm"))
    half, single = seconds(partial(record, precision="float16"), record)
    return half / single


def quantized_ratio(name: str) -> float:
    pair = map(model_and_inputs, (name, ORIGINALS[name]))
    quantized, original = seconds(*(partial(ox.Evaluator(p).run, None, x) for p, x in pair))
    return quantized / original


def main() -> int:
    onnxruntime.set_default_logger_severity(3)
    print("| Model | Our time | Over ONNX Runtime | Products alone | Over onnx.reference |")
    print("|---" * 5 + "|")
    times = {}
    for name in sys.argv[1:] or BUILDERS:
        times[name] = ours, products, runtime, reference = times_of(name)
        ratios = f"{ours / runtime:.2f}× | {products / runtime:.2f}×"
        last = "It cannot run it." if math.isnan(reference) else f"{ours / reference:.2f}×"
        print(f"| `{name}` | {1000 * ours:,.0f} ms | {ratios} | {last} |", flush=True)

    plain = [times[name] for name in PLAIN if name in times]
    rows = [
        (f"Geometric mean {title}", statistics.geometric_mean(known), target)
        for title, each, target in (
            ("over ONNX Runtime", [t.ours / t.runtime for t in plain], 2),
            ("of the products alone", [t.products / t.runtime for t in plain], None),
            ("over onnx.reference", [t.ours / t.reference for t in plain], 0.25),
        )
        if (known := [ratio for ratio in each if not math.isnan(ratio)])
    ]
    rows += dispatch_rows()
    rows += [(f"{n} over {o}", quantized_ratio(n), 2.5) for n, o in ORIGINALS.items() if n in times]
    rows.append(("minilm in float16 over float32", half_ratio(), 2.5))
    print("\n| Measure | Ratio | Target |\n|---|---|---|")
    for title, ratio, target in rows:
        print(f"| {title} | {ratio:.2f}× | {f'{target}×' if target else ''} |")
    print(f"\nOPENBLAS_CORETYPE is {os.environ.get('OPENBLAS_CORETYPE', 'not set')}.")
    return int(any(target and ratio > target for _, ratio, target in rows))


if __name__ == "__main__":
    sys.exit(main())
