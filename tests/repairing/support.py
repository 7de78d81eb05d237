"""Judge a repaired file without the code that made it."""

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import onnxscope as ox
from tests.support.models import weighted
from tests.support.runtimes import every_node


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def samples(*shape, count=3):
    return [{"x": normal(*shape, seed=10 + seed)} for seed in range(count)]


def layers(gains, width=64):
    """Each layer scales up by its gain, and then normalises."""
    text, weights = "", {"two": np.float32(2)}
    for n, gain in enumerate(gains):
        weights[f"w{n}"] = normal(width, width, seed=n) * np.float32(gain / width**0.5)
        text += f"""[m{n}] a{n} = MatMul(h{n}, w{n})  [p{n}] b{n} = Pow(a{n}, two)
            [r{n}] c{n} = ReduceMean(b{n}, axis)  [s{n}] d{n} = Sqrt(c{n})
            [d{n}] e{n} = Div(a{n}, d{n})  [t{n}] h{n + 1} = Tanh(e{n})\n"""
    return weighted(
        f"""g (float[N, {width}] x) => (float[N, {width}] y) <int64[1] axis = {{-1}}> {{
            [first] h0 = Tanh(x) {text} [last] y = Neg(h{len(gains)}) }}""",
        **weights,
    )


def in_ort(model, feeds):
    given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(given, providers=["CPUExecutionProvider"]).run(None, feeds)


def relative(actual, expected):
    actual, expected = (np.asarray(side, np.float64) for side in (actual, expected))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def saved(result, folder):
    """Return the model in a repair's file, which has passed the full checker."""
    result.save(path := folder / "repaired.onnx")
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def checked(model, inputs, folder, **options):
    """Repair a model, and hold the file to the original in ONNX's own half arithmetic."""
    result = ox.repair(model, inputs, **{"candidate": "float16"} | options)
    assert result.ok, result
    repaired = saved(result, folder)
    for feeds in inputs:
        sides = ReferenceEvaluator(repaired).run(None, feeds), in_ort(model, feeds)
        for actual, expected in zip(*sides, strict=True):
            assert relative(actual, expected) <= options.get("max_error", 0.01)
    return result, repaired


def round_trips(model):
    """Return the values that a Cast rounds only for another to widen."""
    casts = [node for node in every_node(model.graph) if node.op_type == "Cast"]
    return {node.input[0] for node in casts} & {node.output[0] for node in casts}
