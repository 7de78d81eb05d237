"""Expected values from ONNX Runtime, with faults planted in its run on request."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def ort_dump(model, inputs):
    """Return every top-level value that ONNX Runtime computes, by name."""
    exposed = _copy(model)
    outputs = {value.name for value in exposed.graph.output}
    names = [name for node in exposed.graph.node for name in node.output if name]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        exposed.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return dict(zip(names, session.run(names, inputs), strict=True))


def faulty_dump(model, inputs, faults):
    """Return a dump in which each named value is `value * gain + offset`, and all else follows.

    `faults` maps the name of a float32 value to its gain and its offset.
    """
    faulty = _copy(model)
    graph = faulty.graph
    for name, (gain, offset) in faults.items():
        index = next(i for i, node in enumerate(graph.node) if name in node.output)
        outputs = graph.node[index].output
        outputs[list(outputs).index(name)] = f"fault:{name}"
        for role, value in (("gain", gain), ("offset", offset)):
            tensor = np.asarray(value, np.float32)
            graph.initializer.append(numpy_helper.from_array(tensor, f"{role}:{name}"))
        scale = helper.make_node("Mul", [f"fault:{name}", f"gain:{name}"], [f"fault:*{name}"])
        shift = helper.make_node("Add", [f"fault:*{name}", f"offset:{name}"], [name])
        graph.node.insert(index + 1, shift)
        graph.node.insert(index + 1, scale)
    return {n: v for n, v in ort_dump(faulty, inputs).items() if not n.startswith("fault:")}


def one_element(value, gain=1.05):
    """Return the fault that scales one element of middling size."""
    sizes = np.abs(value).ravel()
    candidates = np.flatnonzero((sizes > 0) & (sizes < 1e30))
    gains = np.ones(value.size, np.float32)
    gains[candidates[np.argsort(sizes[candidates])[len(candidates) * 3 // 4]]] = gain
    return gains.reshape(value.shape), 0


def _copy(model):
    if not isinstance(model, onnx.ModelProto):
        return onnx.load(model)
    return onnx.ModelProto.FromString(model.SerializeToString())
