"""Whether a wrong fusion is narrowed to its two nodes, and in how many sessions.

    python -m benchmarks.miscompilations [--faults N] [--gain G] [NAME]...

A runtime that hands over nothing fuses one random pair of nodes, unless the value between them is
exposed, and scales their result. A fault counts if it moves the model's output by over 1e-4. Each
model also runs on ONNX Runtime as it is, whose fusions must give no culprit. The exit status is 1
if a fault is missed, or a sound fusion is blamed.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import onnx
from onnx import helper

import onnxscope as ox
from benchmarks.make_models import BUILDERS, CACHE, build
from benchmarks.ort_dumps import Values, plain_session

_SPOILED = ("minilm", "resnet50", "resnet50-qdq", "distilgpt2")


class WrongFusion:
    """A runtime that fuses the nodes around each of some values, unless that value is an output.

    The fused pair's result is scaled by `gain`. With None, the runtime crashes instead.
    """

    def __init__(self, values: Collection[str], gain: float | None = 1.1) -> None:
        self.values, self.gain, self.sessions = values, gain, 0

    def __call__(self, path: str) -> Any:
        self.sessions += 1
        model = onnx.load(path)
        self._fuse(model.graph)
        return plain_session(model)

    def _fuse(self, graph: onnx.GraphProto) -> None:
        made = {name for node in graph.node for name in node.output}
        inner = made.intersection(self.values) - {output.name for output in graph.output}
        nodes = []
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self._fuse(attribute.g)
            nodes.append(node)
            if not inner.isdisjoint(node.input):
                if self.gain is None:
                    raise RuntimeError(f"no kernel for the fusion that ends in {node.op_type}")
                result, node.output[0] = node.output[0], f"{node.output[0]}.fused"
                nodes += [
                    helper.make_node("Constant", [], [f"{result}.gain"], value_float=self.gain),
                    helper.make_node("Mul", [node.output[0], f"{result}.gain"], [result]),
                ]
        graph.CopyFrom(
            helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
        )


def fusible(trace: ox.Trace) -> dict[str, list[str]]:
    """Return the outputs of each two nodes of floats that only one value joins, by that value."""
    nodes = [step.node for step in trace.steps]
    readers = Counter(name for node in nodes for name in node.reads)
    made = {node.outputs[0] for node in nodes if node.reads} - {*trace.outputs}
    return {
        name: [name, node.outputs[0]]
        for node in nodes
        for name in node.reads
        if name in made and readers[name] == 1
        if trace[name].dtype == trace[node.outputs[0]].dtype == np.float32
    }


def _planted(
    path: Path, inputs: Values, right: ox.Trace, number: int, gain: float
) -> tuple[int, list[int]]:
    """Return how many faults were narrowed to their pair, and the sessions that each took."""
    pairs, named, sessions = fusible(right), 0, []
    for value in np.random.default_rng(0).permutation([*pairs]).tolist():
        ox.register_device("fusing", runtime := WrongFusion([value], gain))
        output, expected = (
            runtime(str(path)).run(None, inputs)[0],
            next(iter(right.outputs.values())),
        )
        if not np.linalg.norm(output - expected) > 1e-4 * np.linalg.norm(expected):
            continue
        runtime.sessions = 0
        comparison = ox.compare(ox.record(path, inputs, device="fusing"), right)
        found = [[node.outputs[0] for node in each.region] for each in comparison.culprits]
        if found != [pairs[value]]:
            print(f"{pairs[value]} gave:\n{comparison}", file=sys.stderr)
        named += found == [pairs[value]]
        sessions.append(runtime.sessions)
        if len(sessions) == number:
            break
    return named, sessions


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(BUILDERS), metavar="NAME")
    parser.add_argument("--faults", type=int, default=10)
    parser.add_argument("--gain", type=float, default=1.01)
    arguments = parser.parse_args()
    print("| Model | Nodes | Culprits on ort | Seconds | Faults narrowed | Sessions |")
    print("|---" * 6 + "|")
    passed = True
    for name in arguments.names:
        path = build(name, CACHE)
        inputs = dict(np.load(path.with_name("inputs.npz")))
        right, start = ox.record(path, inputs), perf_counter()
        sound = ox.compare(ox.record(path, inputs, device="ort"), right)
        cells = [name, len(right.steps), len(sound.culprits), f"{perf_counter() - start:.1f}"]
        if sound.culprits:
            print(sound, file=sys.stderr)
        passed &= not sound.culprits
        if name in _SPOILED and arguments.faults:
            named, sessions = _planted(path, inputs, right, arguments.faults, arguments.gain)
            cells += [f"{named} of {len(sessions)}", f"{min(sessions)} to {max(sessions)}"]
            passed &= named == len(sessions)
        print(f"| {' | '.join(map(str, [*cells, '', ''][:6]))} |", flush=True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
