import tracemalloc

import numpy as np
import onnx
import pytest

import onnxscope as ox
from onnxscope.model.declared import TensorType
from onnxscope.model.loading import load
from onnxscope.view.graph.inference import InferredTypes, disagrees
from tests.support.models import floats, looping, parse


def inferred(model):
    """Return the type of each value of any graph, as text."""
    program = load(model)
    types = InferredTypes(program)
    types.infer()
    graphs = [program.graph, *(b for node in program.graph.walk() for b in node.bodies.values())]
    return {name: str(types.of(graph, name)) for graph in graphs for name in graph.producers}


@pytest.mark.parametrize("opset", [11, 13, 20])
def test_a_computed_shape_is_followed(opset):
    unsqueeze = "Unsqueeze<axes = [0]>(n)" if opset < 13 else "Unsqueeze(n, axes)"
    text = f"""g (float[batch, 6] x) => (y) <int64 zero = {{0}}, int64[1] axes = {{0}}> {{
        s = Shape(x)  n = Gather(s, zero)  u = {unsqueeze}
        rest = Constant<value = int64[2] {{2, 3}}>()
        shape = Concat<axis = 0>(u, rest)
        r = Reshape(x, shape)  y = NonZero(r) }}"""
    types = inferred(parse(text, opset))
    assert (types["r"], types["y"]) == ("f32[batch,2,3]", "i64[3,?]")


def test_bodies_and_each_call_of_a_function_get_types():
    assert inferred(looping())["w"] == "f32[2]"
    model = parse(
        """g (float[2, 3] x) => (z) { y = my.Flip(x)  z = my.Flip(y) }
        <domain: "my", opset_import: ["": 20]> Flip (x) => (flipped) { flipped = Transpose(x) }""",
        domains=', "my": 1',
    )
    types = inferred(model)
    assert (types["y"], types["z"], types["flipped"]) == ("f32[3,2]", "f32[2,3]", "f32[2,3]")


@pytest.mark.parametrize(
    "odd", ["my.Unknown(x)", "Concat(x, x)", "Add(x)", "Gather<axis = 9>(x, x)", "Constant()"]
)
def test_an_odd_node_costs_only_its_own_type(odd):
    types = inferred(parse(f"g (float[2] x) => (y, z) {{ y = {odd}  z = Neg(x) }}"))
    assert types["z"] == "f32[2]"


def test_no_weight_is_copied():
    model = parse("g (float[1, 2000] x) => (y) { a = MatMul(x, w)  y = MatMul(a, c) }")
    weight = onnx.numpy_helper.from_array(np.zeros((2000, 2000), np.float32), "w")
    model.graph.initializer.append(weight)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], value=weight))
    program = load(model)
    types = InferredTypes(program)
    tracemalloc.start()
    types.infer()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert str(types.of(program.graph, "y")) == "f32[1,2000]"
    assert peak < 1_000_000


@pytest.mark.parametrize(
    ("dtype", "shape", "expected"),
    [
        ("float32", ("N",), False),
        ("float32", None, False),
        ("float32", (3,), True),
        ("float32", (2, 1), True),
        ("float16", (2,), True),
    ],
)
def test_a_dtype_a_rank_or_a_size_can_disagree(dtype, shape, expected):
    assert disagrees(floats(1, 2), TensorType(np.dtype(dtype), shape), any_float=False) == expected


def test_minilm_gets_the_shapes_that_it_has_in_a_run(real_model):
    path, inputs = real_model("minilm")
    program, trace = load(path), ox.record(path, inputs)
    types = InferredTypes(program)
    types.infer()
    for name in program.graph.producers:
        assert len(types.of(program.graph, name).shape) == trace[name].ndim
        assert not disagrees(trace[name], types.of(program.graph, name), any_float=False)
