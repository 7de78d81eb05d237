"""Small models and ways to convert them, for testing alignment."""

import numpy as np
import onnx
from onnx import numpy_helper

import onnxscope as ox
from onnxscope.comparison.alignment import align
from onnxscope.recorded import journal_of
from tests.support.models import normal, parse

X = normal(32, 16)


def model(body, outputs="float[N, M] y", inputs="float[N, 16] x", **weights):
    built = parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", domains=', "com.microsoft": 1')
    built.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()
    )
    return built


def matrix(seed):
    return normal(16, 16, seed=seed) / 4


def vector(seed):
    return normal(16, seed=seed)


def blocks(**changed):
    """Two gated blocks, whose branches only their weights tell apart."""
    body = """
        ["/one/left/MatMul"] l1 = MatMul(x, L1)
        ["/one/right/MatMul"] r1 = MatMul(x, R1)
        ["/one/Add"] s1 = Add(l1, r1)
        ["/one/Tanh"] t1 = Tanh(s1)
        ["/two/left/MatMul"] l2 = MatMul(t1, L2)
        ["/two/right/MatMul"] r2 = MatMul(t1, R2)
        ["/two/Add"] s2 = Add(l2, r2)
        ["/two/Tanh"] y = Tanh(s2)"""
    weights = {name: matrix(seed) for seed, name in enumerate(("L1", "R1", "L2", "R2"), 1)}
    return model(body, **weights | changed)


def renamed(original, rename="their_{}".format):
    copy = onnx.ModelProto.FromString(original.SerializeToString())
    graph = copy.graph
    for node in graph.node:
        node.name = ""
        for names in (node.input, node.output):
            names[:] = [name and rename(name) for name in names]
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = rename(value.name)
    return copy


def run(source, inputs=(X,), **options):
    return ox.record(source, inputs if isinstance(inputs, dict) else list(inputs), **options)


def graph_of(trace):
    return journal_of(trace).graph


def computed(trace):
    """What a dump of the run would hold."""
    return {name: trace[name] for name in graph_of(trace).producers}


def aligned(ours, theirs, names=None, *, may_look=True):
    def values():
        assert may_look, "our values were not needed"
        return ours

    their_graph = graph_of(theirs) if isinstance(theirs, ox.Trace) else None
    return align(graph_of(ours), values, theirs, their_graph, names)


def pairs(alignment):
    return {name: match.name for name, match in alignment.matches.items()}


def weight_pairs(alignment):
    return {pair.name: pair.their_name for pair in alignment.weights}


def relative_error(actual, expected):
    actual, expected = (np.asarray(side, np.float64).ravel() for side in (actual, expected))
    unmasked = np.abs(expected) < 9e3
    size = np.linalg.norm(expected[unmasked])
    return np.linalg.norm(actual[unmasked] - expected[unmasked]) / (size or 1)
