"""Whether `repair` writes float16 files that are right on other inputs, beside other converters.

    python -m benchmarks.repair_half [--peers PYTHON] [NAME]...

Each repair gets four samples, in a process of its own, and its file is judged on eight others: in
true half arithmetic and in a default ONNX Runtime session, against the original in that runtime.
PYTHON has onnxconverter-common and nvidia-modelopt. Memory is the growth of the peak, as a ratio
to three times the model's size plus the growth for one `record`.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import onnxscope as ox
from benchmarks import make_models
from benchmarks.make_models import CACHE, INPUTS_FILE, Inputs
from benchmarks.repair_quantized import passes_checker
from benchmarks.trace_speed import peak_megabytes
from onnxscope.cli.decoding import read_tokenizer
from onnxscope.repairing.result import outcome_of

SEEN, PEERS = 4, ("onnxconverter-common", "autocast")
TOKENIZERS = {
    "flan-t5-small": "google/flan-t5-small",
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2": make_models.SMOLLM2_REPO,
    "smollm2-dynamo": make_models.SMOLLM2_REPO,
    "minilm": make_models.MINILM_REPO,
}
SENTENCES = (
    "The ferry leaves at a quarter past six, unless the fog is too thick to see the harbour wall.",
    "Translate to German: my neighbour grows tomatoes on her balcony.",
    "Preheat the oven to 220 degrees, and bake the loaf for 35 minutes.",
    "Why does ice float on water, when most solids sink in their own liquid?",
    "def area(radius): return 3.14159 * radius ** 2",
    "Shares fell 4.2% on Tuesday after the company cut its forecast for the second time this year.",
    "No.",
    "She had never seen the sea, and for a long while she said nothing at all.",
    "Summarize: The committee met twice, disagreed about the budget, and put off the vote.",
    "Il pleut depuis trois jours, et la rivière monte encore.",
    "WARNING!!! Disk /dev/sda1 is 99% full (errno 28) -- retrying in 10s...",
    "A prime number has exactly two divisors. The first few are 2, 3, 5, 7, 11 and 13.",
)


def samples(name: str, path: Path) -> list[Inputs]:
    """Return one for each sentence, in the form of the model's own inputs."""
    fixed = dict.fromkeys(("input_ids", "attention_mask"), np.ones((1, 16), np.int64))
    own = fixed if name == "smollm2-dynamo" else dict(np.load(path.with_name(INPUTS_FILE)))
    if name == "piper":  # Phonemes by chance, with the voice's usual noise.
        phonemes = (np.random.default_rng(n).integers(14, 60, (1, 9 + n)) for n in range(12))
        scales = np.float32([0.667, 1, 0.8])
        return [
            {"input": x, "input_lengths": np.array([x.size]), "scales": scales} for x in phonemes
        ]
    tokenizer = read_tokenizer(hf_hub_download(TOKENIZERS[name], "tokenizer.json"))
    found = []
    for number, sentence in enumerate(SENTENCES):
        ids = np.array([tokenizer.encode(sentence).ids])
        if name in ("distilgpt2", "smollm2-dynamo"):  # Their lengths are fixed.
            ids = np.resize(ids, own["input_ids"].shape)
        tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        tokens["token_type_ids"] = np.zeros_like(ids)
        tokens["decoder_input_ids"] = np.array([[0, *ids[0, : 1 + number % 6]]])
        found.append({key: tokens.get(key, value) for key, value in own.items()})
    return found


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))


def recording_memory(path: Path, inputs: list[Inputs]) -> float:
    before = peak_megabytes()
    ox.record(path, max(inputs, key=lambda each: sum(x.size for x in each.values())))
    return peak_megabytes() - before


def repaired(path: Path, inputs: list[Inputs], out: Path) -> tuple[int, float, float, float]:
    """Return the nodes kept, the runs for each sample, the seconds and the memory."""
    before, start = peak_megabytes(), perf_counter()
    result = ox.repair(path, inputs, candidate="float16")
    result.save(out)
    print(result, file=sys.stderr)
    runs = outcome_of(result).runs / len(inputs)
    return len(result.kept), runs, perf_counter() - start, peak_megabytes() - before


def in_ort(path: Path, inputs: list[Inputs]) -> list[list[np.ndarray]]:
    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return [session.run(None, each) for each in inputs]


def worst(actual: list[list[np.ndarray]], expected: list[list[np.ndarray]] | None) -> str:
    if not all(np.isfinite(x).all() for outputs in actual for x in outputs):
        return "not finite"
    if expected is None:
        return "finite"
    pairs = (
        pair for both in zip(actual, expected, strict=True) for pair in zip(*both, strict=True)
    )
    return f"{max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs):.2g}"


def built(name: str) -> Path:
    if name == "smollm2-dynamo":
        from benchmarks.exports import exported

        return exported("smollm2", "dynamo")
    return make_models.build(name, CACHE)


def judged(path: Path, original: Path, inputs: list[Inputs], expected: list | None) -> str:
    """Return a file's size, its two errors, and the number of inputs on which it overflows."""
    try:
        if passes_checker(original):  # onnxruntime-genai's models do not.
            onnx.checker.check_model(path, full_check=True)
        shipped = worst(in_ort(path, inputs), expected)
    except Exception as error:  # A peer's file may not load, in any way.
        print(f"{path.name}: {error}", file=sys.stderr)
        return " | is not valid | | "
    outputs, overflows = [], 0
    for each in inputs:
        trace = ox.record(path, each)
        outputs.append([*trace.outputs.values()])
        overflows += any(birth.cause.startswith("overflow") for birth in trace.health().births)
    size = size_of(path) / size_of(original)
    return f"{size:.0%} | {worst(outputs, expected)} | {shipped} | {overflows}"


def alone(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function in a new process, whose memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[*TOKENIZERS, "piper"], metavar="NAME")
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has the peers")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    columns = "Model | Tool | Size | Error | In ORT | Overflows | Kept | Runs | Seconds | Memory"
    print(f"| {columns} |\n{'|---' * 10}|")
    for name in arguments.names:
        inputs = samples(name, path := built(name))
        seen, unseen = inputs[:SEEN], inputs[SEEN:]
        expected = None if name == "piper" else in_ort(path, unseen)
        with tempfile.TemporaryDirectory() as folder:
            kept, runs, seconds, memory = alone(
                repaired, path, seen, out := Path(folder, "ours.onnx")
            )
            memory /= 3 * size_of(path) / 1e6 + alone(recording_memory, path, seen)
            costs = f"{kept} | {runs:.0f} | {seconds:.0f} | {memory:.2f}×"
            print(
                f"| {name} | repair | {judged(out, path, unseen, expected)} | {costs} |", flush=True
            )
            np.savez(calibration := Path(folder, "sample.npz"), **seen[0])
            for peer in PEERS if arguments.peers else ():
                script, out = (
                    Path(__file__).with_name("half_peers.py"),
                    Path(folder, f"{peer}.onnx"),
                )
                command = [arguments.peers, "-I", script, peer, path, calibration, out]
                done = subprocess.run(command, capture_output=True, text=True, check=False)
                print(*done.stderr.splitlines()[-1:], file=sys.stderr)
                row = (
                    " | fails to convert | | "
                    if done.returncode
                    else judged(out, path, unseen, expected)
                )
                print(f"| {name} | {peer} | {row} | | | | |", flush=True)


if __name__ == "__main__":
    main()
