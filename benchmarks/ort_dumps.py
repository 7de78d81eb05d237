"""Every value of a run in ONNX Runtime, with faults planted in that run on request."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

Values = dict[str, NDArray[Any]]
Fault = tuple[ArrayLike, ArrayLike]
"""A gain and an offset."""

MASK = 1e4
"""The size from which an element is taken for an attention mask."""


def exposed(model: Path | onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of the model in which every top-level value is an output."""
    model = copy.deepcopy(model) if isinstance(model, onnx.ModelProto) else onnx.load(model)
    outputs = {value.name for value in model.graph.output}
    names = (name for node in model.graph.node for name in node.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n and n not in outputs)
    return model


def ort_dump(model: Path | onnx.ModelProto, inputs: Values) -> Values:
    return _run(exposed(model), inputs)


def faulty_dump(
    model: Path | onnx.ModelProto, inputs: Values, faults: Mapping[str, Fault]
) -> Values:
    """Return a dump in which each named float32 value is `value * gain + offset`.

    The later nodes compute from the faulty value, as they would after a real fault.
    """
    faulty = exposed(model)
    graph = faulty.graph
    for name, fault in faults.items():
        index = next(i for i, node in enumerate(graph.node) if name in node.output)
        outputs = graph.node[index].output
        outputs[list(outputs).index(name)] = f"sound:{name}"
        for role, value in zip(("gain", "offset"), fault, strict=True):
            tensor = np.asarray(value, np.float32)
            graph.initializer.append(numpy_helper.from_array(tensor, f"{role}:{name}"))
        scale = helper.make_node("Mul", [f"sound:{name}", f"gain:{name}"], [f"scaled:{name}"])
        shift = helper.make_node("Add", [f"scaled:{name}", f"offset:{name}"], [name])
        graph.node.insert(index + 1, shift)
        graph.node.insert(index + 1, scale)
    return _run(faulty, inputs)


def one_element(value: NDArray[Any], gain: float = 1.05) -> Fault:
    """Scale one element: the one at the upper quartile by size, leaving out zeros and masks."""
    sizes = np.abs(value).ravel()
    candidates = np.flatnonzero((sizes > 0) & (sizes < MASK))
    gains = np.ones(value.size, np.float32)
    start = len(candidates) * 3 // 4
    gains[candidates[np.argsort(sizes[candidates])[start : start + 1]]] = gain
    return gains.reshape(value.shape), 0


def plain_session(model: onnx.ModelProto, **settings: Any) -> onnxruntime.InferenceSession:
    """Open a session on the CPU with optimisation off. `settings` are of `SessionOptions`."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    for name, setting in settings.items():
        setattr(options, name, setting)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _run(model: onnx.ModelProto, inputs: Values) -> Values:
    onnxruntime.set_seed(0)  # Then two runs of a model with random nodes differ only by a fault.
    names = [output.name for output in model.graph.output]
    return dict(zip(names, plain_session(model).run(names, inputs), strict=True))
