"""Time recorded decoding against ONNX Runtime, and hold the ratios to their targets.

    python -m benchmarks.decode_speed [--large]

Both sides have their default threads, and run the same greedy loop. `--large` instead compares one
step of a 4-bit model with 1.2 billion weights, and needs 4 GB of temporary files. The exit status
is 1 if a target is missed. It reads /proc for memory, so it needs Linux.
"""

from __future__ import annotations

import argparse
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import onnxruntime

import onnxscope as ox
from benchmarks import large_decoder
from benchmarks.make_models import CACHE, build
from benchmarks.small_decoder import Feeds, generate
from onnxscope.device.memory import available_memory

TARGETS = {"smollm2": 4, "smollm2-int4": 12}
_PROMPT = [504, 3575, 282, 4649, 314, 7042, 28, 284]
_HEAD_SIZE, _SHORT, _LONG, _COMPARED, _TURNS = 64, 32, 256, 8, 3
_WARM = 3  # Calls, after which an engine holds all that it will.
_Result = TypeVar("_Result")


class Row(NamedTuple):
    title: str
    detail: str
    figure: float
    target: float | None = None
    unit: str = "×"


class Decoded(NamedTuple):
    seconds: list[float]
    """Of each token."""
    warm: float
    """The resident GB after the first few."""
    peak: float


def resident(field: str) -> float:
    """Return a size in GB: VmRSS is the current one, and VmHWM its peak."""
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e9


def afresh(function: Callable[..., _Result], *arguments: Any) -> _Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def decoded(path: Path, steps: int, is_ours: bool, limit: int | None = None) -> Decoded:
    session = (
        ox.Session(path, memory_limit=limit) if is_ours else onnxruntime.InferenceSession(path)
    )
    marks, warm = [], []

    def mark(step: int, feeds: Feeds) -> Feeds:
        if step == _WARM:
            warm.append(resident("VmRSS"))
        marks.append(time.perf_counter())
        return {}

    generate(session, _PROMPT, steps, mark, _HEAD_SIZE)
    seconds = [end - start for start, end in pairwise([*marks, time.perf_counter()])]
    return Decoded(seconds, warm[0], resident("VmHWM"))


def token_rows(name: str, path: Path) -> Iterator[Row]:
    turns = [[afresh(decoded, path, _SHORT, side) for side in (True, False)] for _ in range(_TURNS)]
    sides = [[each.seconds for each in side] for side in zip(*turns, strict=True)]
    ours, theirs = (statistics.median(map(statistics.median, side)) for side in sides)
    detail = f"{ours * 1000:.0f} ms, {theirs * 1000:.1f} ms"
    yield Row(f"`{name}`: a token over ONNX Runtime's", detail, ours / theirs, TARGETS[name])
    short, theirs = (statistics.median(map(sum, side)) for side in sides)
    detail = f"{short:.2f} s, {theirs:.2f} s"
    yield Row(f"… all {_SHORT}, with the first calls", detail, short / theirs)
    for limit in (None, 10**9):
        long = afresh(decoded, path, _LONG, True, limit)
        if limit:
            runs = (afresh(decoded, path, _SHORT, True, limit) for _ in range(_TURNS))
            short = statistics.median(sum(each.seconds) for each in runs)
        allowed, took = (limit or available_memory() // 2) / 1e9, sum(long.seconds)
        title = f"… {_LONG} tokens over {_SHORT}, with a limit of {allowed:.1f} GB"
        yield Row(title, f"{took:.1f} s, {short:.2f} s", took / short, 12)
        detail = f"from {long.warm:.2f} GB to {long.peak:.2f} GB"
        yield Row("… their growth in memory", detail, long.peak - long.warm, allowed, " GB")


def compared_call(path: Path) -> float:
    theirs = ox.decode(path, _PROMPT, _COMPARED, device="ort")
    ours, start = ox.decode(path, _PROMPT, _COMPARED, follow=theirs), time.perf_counter()
    str(ox.compare(theirs, ours))
    return (time.perf_counter() - start) / _COMPARED


def small_rows() -> Iterator[Row]:
    for name in TARGETS:
        yield from token_rows(name, path := build(name, CACHE))
        yield Row(
            "… comparing a call with ONNX Runtime's", "", afresh(compared_call, path), unit=" s"
        )


def session_start(path: Path) -> float:
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(path)
    took = time.perf_counter() - start
    del session  # Closing it is no part of its start.
    return took


def compared_step(path: Path) -> tuple[float, float]:
    """Return the seconds for recording both sides and comparing them, and the peak in GB."""
    inputs, start = large_decoder.step_inputs(_SHORT), time.perf_counter()
    comparison = ox.compare(ox.record(path, inputs, device="ort"), ox.record(path, inputs))
    report, took = str(comparison), time.perf_counter() - start
    assert not comparison.culprits, report
    return took, resident("VmHWM")


def large_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = large_decoder.build(Path(folder))
        turns = [(afresh(session_start, path), *afresh(compared_step, path)) for _ in range(_TURNS)]
    start, took, peak = map(statistics.median, zip(*turns, strict=True))
    detail = f"{took:.1f} s, {start:.2f} s"
    yield Row("Comparing one step over ONNX Runtime's session start", detail, took / start, 10)
    yield Row("… its peak memory", "", peak, 8, " GB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    rows, is_missed = large_rows() if parser.parse_args().large else small_rows(), False
    print("| Measure | Figure | Of | Target |\n|---|---|---|---|")
    for title, detail, figure, target, unit in rows:
        wanted = f"{target:.3g}{unit}" if target else ""
        print(f"| {title} | {figure:.2f}{unit} | {detail} | {wanted} |", flush=True)
        is_missed |= bool(target and figure > target)
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main())
