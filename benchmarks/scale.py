"""Peak memory and growth at sizes that the tests cannot afford.

    python -m benchmarks.scale

Each job is a fresh process, and memory is its peak resident size, imports included. It needs Linux,
and 12 GB in the temporary folder.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import onnx

import onnxscope as ox
from benchmarks.trace_speed import peak_megabytes

_HEAD = '<ir_version: 10, opset_import: ["": 20]>'


def chain(length: int) -> onnx.ModelProto:
    nodes = " ".join(f"v{i + 1} = Add(v{i}, one)" for i in range(length))
    return onnx.parser.parse_model(
        f"{_HEAD} g (float[N] v0) => (float[N] v{length}) <float one = {{1}}> {{ {nodes} }}"
    )


def spilling(folder: Path) -> Iterator[str]:
    model, x = chain(256), np.zeros(2**22, np.float32)
    ours = ox.record(model, [x], memory_limit=2**28)
    yield "Record 4 GiB under a limit of 256 MiB"
    theirs = ox.record(model, [x], memory_limit=2**28, overrides={"v9": x})
    yield "Record a second such trace"
    assert [finding.value for finding in ox.compare(ours, theirs).culprits] == ["v9"]
    yield "Compare the two"
    del theirs
    ours.save(folder / "large.onnxtrace")
    yield "Save one"
    ox.record(model, [x[:4]]).save(folder / "small.onnxtrace")
    yield ""
    ox.open_trace(folder / "small.onnxtrace")
    yield "Open a trace of the same steps with tiny values"
    reopened = ox.open_trace(folder / "large.onnxtrace")
    yield "Open the large one"
    assert reopened["v256"][-1] == 256
    yield "Read a value of 16 MiB"


def releasing(folder: Path) -> Iterator[str]:
    ox.Evaluator(chain(256)).run(None, [np.zeros(2**22, np.float32)])
    yield "Run the same model in `Evaluator`"


def large_weights(folder: Path) -> Iterator[str]:
    size, layers = 2**13, 12
    nodes = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(layers))
    model = onnx.parser.parse_model(
        f"{_HEAD} g (float[1, {size}] v0) => (float[1, {size}] v{layers}) {{ {nodes} }}"
    )
    weight = np.random.default_rng(0).standard_normal((size, size), np.float32) / 90
    for layer in range(layers):
        weight.tofile(folder / f"w{layer}.bin")
        tensor = model.graph.initializer.add(name=f"w{layer}", data_type=1, dims=weight.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=f"w{layer}.bin")
    onnx.save(model, path := folder / "model.onnx")
    yield ""
    ours, theirs = ox.record(path), ox.record(path)
    yield "Record a model with 3 GiB of external weights, twice"
    comparison = ox.compare(ours, theirs)
    assert comparison.ok
    assert "MatMul" in ox.show(comparison).to_svg()
    yield "Compare the two, and draw that"


def nodes(folder: Path, count: int) -> Iterator[str]:
    model = chain(count)
    yield ""
    assert ox.record(model, [[0]])[f"v{count}"] == count
    yield f"Record {count:,} nodes"


def iterations(folder: Path, count: int) -> Iterator[str]:
    model = onnx.parser.parse_model(
        _HEAD
        + """g (int64 n, float x) => (float y) <float one = {1}> { y = Loop(n, , x) <
            body = body (int64 i, bool go, v) => (bool go, w) { w = Add(v, one) }> }"""
    )
    assert ox.record(model, [count, 0])["y"] == count
    yield f"Record {count:,} iterations of a Loop"


JOBS = [
    *([job] for job in ("spilling", "releasing", "large_weights")),
    *([job, count] for job in ("nodes", "iterations") for count in (10_000, 100_000)),
]


def measure(job: str, *arguments: int) -> None:
    ox.record(chain(1))
    with tempfile.TemporaryDirectory() as folder:
        start, user = perf_counter(), os.times().user
        for done in globals()[job](Path(folder), *arguments):
            if done:
                seconds, own = perf_counter() - start, os.times().user - user
                mebibytes = peak_megabytes() * 1e6 / 2**20
                print(f"| {done} | {seconds:.3g} | {own:.3g} | {mebibytes:,.0f} |", flush=True)
            start, user = perf_counter(), os.times().user


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*json.loads(sys.argv[1]))
    else:
        print("| Job | Seconds | In user mode | Peak MiB so far |\n|---|---|---|---|", flush=True)
        for each in JOBS:
            subprocess.run([sys.executable, "-m", __spec__.name, json.dumps(each)], check=True)
