"""Time and peak memory from a model file to every intermediate, against ONNX Runtime.

    python -m benchmarks.trace_speed [--runs N] [NAME ...]

Each measurement is a fresh process, and the contenders take turns. The clock starts after the
imports, with the file in the page cache. Memory is the process's peak resident size, imports
included. The exit status is 1 if onnxscope is slower or larger than either way of using the peer.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Job = Callable[[Path, dict[str, Any]], object]


def onnxscope_job() -> Job:
    from onnxscope import record

    def job(path: Path, inputs: dict[str, Any]) -> object:
        trace = record(path, inputs)
        return trace, trace.outputs

    return job


def ort_job() -> Job:
    """What a user does today: load, make every value an output, create a session, run."""
    from benchmarks.ort_dumps import exposed

    run = prepared_job()
    return lambda path, inputs: run(exposed(path).SerializeToString(), inputs)


def prepared_job() -> Job:
    """ONNX Runtime's best case: the file was rewritten beforehand, and onnx is never imported."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return lambda model, inputs: onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"]
    ).run(None, inputs)


OURS, PEER, PREPARED = "onnxscope", "ONNX Runtime", "ONNX Runtime, file prepared"
CONTENDERS = {OURS: onnxscope_job, PEER: ort_job, PREPARED: prepared_job}


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's getrusage would count the parent's peak too.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def measure_here(contender: str, model: str, inputs_file: str) -> None:
    job, inputs = CONTENDERS[contender](), dict(np.load(inputs_file))
    start = time.perf_counter()
    kept = job(Path(model), inputs)
    print(json.dumps([time.perf_counter() - start, peak_megabytes()]))
    del kept


def benchmark(model: Path, runs: int) -> dict[str, list[float]]:
    """Return each contender's median seconds and megabytes."""
    from benchmarks.ort_dumps import exposed

    samples: dict[str, list[list[float]]] = {contender: [] for contender in CONTENDERS}
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder, "exposed.onnx")
        prepared.write_bytes(exposed(model).SerializeToString())
        for _ in range(1 + runs):
            for contender, taken in samples.items():
                path = prepared if contender == PREPARED else model
                command = [
                    "-m",
                    __spec__.name,
                    "--here",
                    contender,
                    path,
                    model.with_name("inputs.npz"),
                ]
                taken.append(json.loads(subprocess.check_output([sys.executable, *command])))
    return {  # The first round only warms the caches.
        contender: [statistics.median(column) for column in zip(*taken[1:], strict=True)]
        for contender, taken in samples.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["minilm"], metavar="NAME")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--here", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        measure_here(*arguments.here)
        return 0

    from benchmarks.make_models import CACHE, build

    print("| Model | Contender | Seconds | Peak MB | Our time | Our memory |\n" + "|---" * 6 + "|")
    behind = False
    for name in arguments.names:
        results = benchmark(build(name, CACHE), arguments.runs)
        our_seconds, our_megabytes = results[OURS]
        for contender, (seconds, megabytes) in results.items():
            ratios = f"{our_seconds / seconds:.2f}× | {our_megabytes / megabytes:.2f}×"
            print(f"| {name} | {contender} | {seconds:.3f} | {megabytes:.0f} | {ratios} |")
            behind |= our_seconds > seconds or our_megabytes > megabytes
    return int(behind)


if __name__ == "__main__":
    sys.exit(main())
