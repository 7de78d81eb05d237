"""Time a warm run of ResNet-50 on a GPU, against our CPU path and ONNX Runtime in the same run.

    python -m benchmarks.gpu_speed [--device cuda:0] [--batch 32] [--runs 5]

The network has random weights and is built here, so nothing is downloaded. A time is a median, and
includes the copies of the input to the device and of the output back. The exit status is 1 if the
device is less than 20 times as fast as our CPU path, or its output differs, and 2 if it is absent.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from time import perf_counter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnxscope as ox

TARGET = 20
_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # Width and number of blocks.


def resnet50() -> onnx.ModelProto:
    """Return the network as exporters write it, with batch normalisation folded into Conv."""
    random, nodes, weights = np.random.default_rng(0), [], []

    def node(op_type: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def weight(*shape: int) -> str:
        values = random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
        weights.append(numpy_helper.from_array(values, f"w{len(weights)}"))
        return weights[-1].name

    def conv(x: str, depth: int, filters: int, size: int, stride: int = 1) -> str:
        operands = x, weight(filters, depth, size, size), weight(filters)
        return node("Conv", *operands, pads=[size // 2] * 4, strides=[stride] * 2)

    x, depth = node("Relu", conv("image", 3, 64, 7, 2)), 64
    x = node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for width, blocks in _STAGES:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = node("Relu", conv(x, depth, width, 1))
            y = conv(node("Relu", conv(y, width, width, 3, stride)), width, 4 * width, 1)
            shortcut = x if block else conv(x, depth, 4 * width, 1, stride)
            x, depth = node("Relu", node("Add", y, shortcut)), 4 * width
    features = node("Flatten", node("GlobalAveragePool", x))
    logits = node("Gemm", features, weight(1000, depth), weight(1000), transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet50",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["N", 3, 224, 224])],
        [helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, ["N", 1000])],
        weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def timed(evaluator: ox.Evaluator, image: np.ndarray, runs: int) -> tuple[float, np.ndarray]:
    (logits,), seconds = evaluator.run(None, [image]), []
    for _ in range(runs):
        fresh = image.copy()
        start = perf_counter()
        evaluator.run(None, [fresh])
        seconds.append(perf_counter() - start)
    return statistics.median(seconds), logits


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    model = resnet50()
    try:
        evaluators = {name: ox.Evaluator(model, device=name) for name in ("cpu", arguments.device)}
    except ox.DeviceError as error:
        print(error, file=sys.stderr)
        return 2
    print(found := ox.devices(), end="\n\n")
    for peer in ("ort:cpu", "ort:cuda"):
        if peer in found:
            evaluators.setdefault(peer, ox.Evaluator(model, device=peer))

    image = np.random.default_rng(1).standard_normal((arguments.batch, 3, 224, 224), np.float32)
    results = {name: timed(each, image, arguments.runs) for name, each in evaluators.items()}
    baseline, expected = results["cpu"]
    print("| Device | Seconds | Speed over our CPU path | Relative L2 error |\n" + "|---" * 4 + "|")
    passed = False
    for name, (seconds, logits) in results.items():
        error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
        print(f"| {name} | {seconds:.4f} | {baseline / seconds:.1f}× | {error:.1e} |")
        passed |= name == arguments.device and baseline / seconds >= TARGET and error < 1e-4
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
