"""Repair quantized models, and judge the files in ONNX Runtime on inputs that no search saw.

    python -m benchmarks.repair_quantized [NAME]...

`minilm-int8` and `resnet50-qdq` each have a goal for the error and the size. `smollm2-int4` is
repaired up to several sizes, in the measured order and in random orders. The exit status is 1 if a
goal is missed. Each model has a process of its own, so that its peak memory can be read.
"""

from __future__ import annotations

import argparse
import multiprocessing
import random
import resource
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import onnx
import onnxruntime as ort
from huggingface_hub import hf_hub_download

import onnxscope as ox
from benchmarks.make_models import CACHE, MINILM_REPO, Inputs, build, image, smollm2_inputs
from onnxscope.cli.decoding import read_tokenizer
from onnxscope.repairing.bench import Bench, Goal
from onnxscope.repairing.candidates import editor_for
from onnxscope.repairing.quantized.editor import Restoring
from onnxscope.repairing.result import outcome_of
from onnxscope.repairing.worker import Job, Worker

GOALS = {"minilm-int8": Goal(0.09, 40e6), "resnet50-qdq": Goal(0.016, 32e6)}
DECODER = "smollm2-int4"
SHARES = (0.05, 0.1, 0.25, 0.5, 0.75)  # Of the bytes that the original has more than its copy.
RANDOM_ORDERS = 3
SEARCHED = 4  # The other eight samples are unseen.
TEXTS = (
    "The ferry left the harbour at dawn, and the gulls followed it as far as the lighthouse.",
    "To reset your password, open the settings page and choose the tab for your account.",
    "Interest rates rose again in March, which slowed the sale of new houses in the north.",
    "She folded the egg whites into the batter and baked the cake for forty minutes.",
    "Photosynthesis turns light, water and carbon dioxide into sugar and oxygen.",
    "Why does my laptop get so hot when I play games for more than an hour?",
    "The home team scored twice in the last ten minutes and won the cup for the first time.",
    "The court ruled that the contract was void, because one party had never signed it.",
    "A binary search halves the range at each step, so it needs only twenty steps for a million.",
    "We walked along the river until it began to rain, and then took the bus back to the hotel.",
    "The patient should take two tablets a day with food, and come back in three weeks.",
    "In the fifteenth century, the printing press spread from Mainz to most cities of Europe.",
)


def samples_for(name: str) -> list[Inputs]:
    if name == "resnet50":
        return [{"pixel_values": image(seed)} for seed in range(10, 22)]  # Calibration had 1 to 4.
    if name == "minilm":
        tokenizer = read_tokenizer(hf_hub_download(MINILM_REPO, "tokenizer.json"))
        encoded = (tokenizer.encode(text).ids for text in TEXTS)
        return [
            {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
            for ids in (np.array([each + [0] * (32 - len(each))]) for each in encoded)
        ]
    tokenizer = read_tokenizer(CACHE / name / "tokenizer.json")
    caches = smollm2_inputs(CACHE / name)
    return [
        caches | {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        for ids in (np.array([tokenizer.encode(text).ids]) for text in TEXTS)
    ]


def first_outputs(path: Path, samples: list[Inputs]) -> list[np.ndarray]:
    """Return the first output of a default session on each sample, without padding."""
    session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    return [
        session.run(None, each)[0][each["attention_mask"] > 0 if "attention_mask" in each else ...]
        for each in samples
    ]


def mean_error(path: Path, samples: list[Inputs], expected: list[np.ndarray]) -> float:
    pairs = zip(first_outputs(path, samples), expected, strict=True)
    return statistics.fmean(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs)


def passes_checker(path: Path) -> bool:
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def megabytes(path: Path) -> float:
    return sum(each.stat().st_size for each in path.parent.glob(f"{path.name}*")) / 1e6


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def to_goal(name: str, path: Path) -> bool:
    model, goal = name.partition("-")[0], GOALS[name]
    source, candidate, samples = build(model, CACHE), build(name, CACHE), samples_for(model)
    searched, unseen = samples[:SEARCHED], samples[SEARCHED:]
    mask = "attention_mask" if model == "minilm" else None
    idle = peak_megabytes()
    ox.record(source, searched[0])
    one_run, start = peak_megabytes() - idle, perf_counter()
    result = ox.repair(
        source, searched, candidate=candidate, max_error=goal.error, max_size=goal.size, mask=mask
    )
    seconds, peak = perf_counter() - start, peak_megabytes() - idle
    result.save(path)
    expected = first_outputs(source, unseen)
    before, after = (mean_error(each, unseen, expected) for each in (candidate, path))
    runs, is_valid = outcome_of(result).runs, passes_checker(path)
    nodes = products_in(source)
    print(result, end="\n\n")
    print(f"{name}: mean error {before:.4f} -> {after:.4f}, for a goal of {goal.error}")
    print(f"  {megabytes(candidate):.1f} -> {megabytes(path):.1f} MB, of {megabytes(source):.1f}")
    print(f"  {runs} runs, {runs / nodes / SEARCHED:.2f} for each of {nodes} nodes and each sample")
    print(f"  {seconds:.0f} s, {peak:.0f} MB at the peak; recording one run takes {one_run:.0f} MB")
    print(f"  passes the full checker: {is_valid}")
    return is_valid and after <= goal.error and path.stat().st_size <= goal.size


def products_in(path: Path) -> int:
    """Count the products with a weight, which are fewer than the nodes that can be put back."""
    graph = onnx.load(path, load_external_data=False).graph
    weights = {weight.name for weight in graph.initializer}
    products = (node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul"))
    return sum(not weights.isdisjoint(node.input) for node in products)


def against_chance(name: str, path: Path) -> bool:
    """It drives the editor itself, so that one ranking serves all sizes."""
    source, candidate = build("smollm2", CACHE), build(name, CACHE)
    samples, idle, start = samples_for("smollm2"), peak_megabytes(), perf_counter()
    ox.record(source, samples[0])
    one_run = peak_megabytes() - idle
    worker = Worker(Job(source, partial(editor_for, candidate, keep_io_types=True), None))
    editor, bench = worker.editor, Bench(worker, None, Goal(0), None)
    assert isinstance(editor, Restoring)
    bench.read(samples[:SEARCHED])
    editor.search(bench)
    ranking, runs = editor.ranking or [], bench.runs
    seconds, peak = perf_counter() - start, peak_megabytes() - idle
    unseen = samples[SEARCHED:]
    expected = first_outputs(source, unseen)
    least, most = megabytes(candidate), megabytes(source)
    print(f"{name}: mean error {mean_error(candidate, unseen, expected):.4f}")
    print(f"  {least:.1f} MB, of {most:.1f}")
    each = runs / len(ranking) / SEARCHED
    print(f"  {runs} runs, {each:.2f} for each of {len(ranking)} nodes and each sample")
    print(f"  {seconds:.0f} s, {peak:.0f} MB at the peak; recording one run takes {one_run:.0f} MB")
    valid = []

    def error(order: list[int]) -> float:
        editor.ranking = order
        editor.draft(editor.search(bench)).save(path)
        valid.append(passes_checker(path))
        return mean_error(path, unseen, expected)

    seeds, wins = range(RANDOM_ORDERS), []
    orders = [random.Random(seed).sample(sorted(ranking), len(ranking)) for seed in seeds]
    print("| Size limit | Measured order | Random orders |\n|---|---|---|")
    for share in SHARES:
        bench.goal = Goal(0, 1e6 * (least + share * (most - least)))
        ours, *others = map(error, (ranking, *orders))
        wins.append(ours < min(others))
        chance = ", ".join(f"{each:.3f}" for each in others)
        print(f"| {bench.goal.size / 1e6:.0f} MB | {ours:.3f} | {chance} |", flush=True)
    print(f"  pass the full checker: {sum(valid)} of {len(valid)}")
    print(f"  the original does: {passes_checker(source)}, the copy: {passes_checker(candidate)}")
    return all(wins) and (all(valid) or not passes_checker(candidate))


def measure(name: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        return (to_goal if name in GOALS else against_chance)(name, Path(folder, "model.onnx"))


def main() -> int:
    names = [*GOALS, DECODER]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=names, metavar="NAME")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(names)):
        parser.error(f"unknown models: {', '.join(unknown)}")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return 0 if all([*pool.map(measure, arguments.names)]) else 1


if __name__ == "__main__":
    sys.exit(main())
