import ast

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnxscope as ox
from onnxscope import example
from tests.support.models import HOSTILE, chain, hostile, looping, normal, parse


def rebuilt(source):
    names = {}
    exec(ox.translate_header() + source, names)
    return names["model"]


def translated(model):
    source = ox.translate(model)
    assert rebuilt(source).SerializeToString() == model.SerializeToString()
    return source


def with_weight(tensor):
    model = chain()
    model.graph.initializer.append(tensor)
    return model


def test_the_source_is_what_one_would_write():
    source = translated(parse("g (float[N, 2] x) => (float[N, 2] y) { y = Elu<alpha = 0.1>(x) }"))
    assert "helper.make_node('Elu', ['x'], ['y'], domain='', alpha=0.1)" in source
    assert "helper.make_tensor_value_info('x', TensorProto.FLOAT, ['N', 2])" in source
    assert source.splitlines()[-1].startswith("model = helper.make_model(graph, ")


@pytest.mark.parametrize("name", ox.list_test_cases()[::25])
def test_backend_cases(name):
    assert "FromString" not in translated(ox.get_test_case(name).model)


def test_bodies_functions_and_parts():
    model = parse(
        """g (float[1] x) => (float[1] y) { y = my.leak:soft<slope = 0.5>(x) }
        <domain: "my", overload: "soft", opset_import: ["": 20]>
        leak <unused, slope: float = 0.25> (v) => (w) {
            w = LeakyRelu<alpha: float = @slope>(v) }""",
        domains=', "my": 1',
    )
    assert "helper.make_function(" in translated(model)
    for part in (looping(), looping().graph, looping().graph.node[1], model.functions[0]):
        assert "FromString" not in translated(part)


def test_odd_names_stay_text():
    model = hostile()
    model.doc_string = "'''\"\"\"\\\0"
    for name in ("class", "name", "a b", "\ufb01", HOSTILE, "x=__import__('os').abort()"):
        model.graph.node.append(helper.make_node("Odd", [], [name], domain=name))
        model.graph.node[-1].attribute.append(helper.make_attribute(name, b"\xff"))
    helper.set_model_props(model, {HOSTILE: HOSTILE})
    source = translated(model)
    assert source.replace("\n", "").isprintable()
    assert "__import__" not in {getattr(node, "id", "") for node in ast.walk(ast.parse(source))}


def test_what_only_bytes_can_spell():
    data = chain().SerializeToString().replace(b"tail/root", b"tail/\xff\xfe\xfd\xfc")
    assert "NodeProto.FromString" in translated(onnx.ModelProto.FromString(data))
    translated(onnx.ModelProto.FromString(chain().SerializeToString() + b"\xf8\x07\x01"))


ODD = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-45, 0.1]


@pytest.mark.parametrize(
    "array",
    [
        *(np.array(ODD, dtype) for dtype in (np.float16, np.float32, float, ml_dtypes.bfloat16)),
        np.array([0x7FC00001], np.uint32).view(np.float32),
        np.array([2**64 - 1], np.uint64),
        np.array([-8, 7, 1], ml_dtypes.int4),
        np.array([1 + 2j], np.complex64),
        np.array([["é", ""]], object),
        np.zeros((2, 0, 3), bool),
        np.float32(3),
        normal(40, 30),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_tensors_keep_every_bit_and_their_storage(array):
    raw = numpy_helper.from_array(array, "w")
    translated(with_weight(raw))
    translated(with_weight(helper.make_tensor("w", raw.data_type, raw.dims, array.ravel())))


def test_nan_is_spelled_out():
    node = helper.make_node("Constant", [], ["y"], value_floats=ODD)
    assert "[nan, -nan, inf, -inf, -0.0, 1e-45, 0.1]" in translated(node)


def test_large_tensors_are_compact():
    assert len(translated(with_weight(numpy_helper.from_array(np.ones((999, 999)), "w")))) < 2000
    weight = numpy_helper.from_array(normal(300, 300), "w")
    assert len(translated(with_weight(weight))) < 1.4 * weight.ByteSize()


def test_a_malformed_tensor_is_kept_as_it_is():
    translated(with_weight(TensorProto(name="w", data_type=99, dims=[-1, 5], float_data=[1])))


def test_a_file_brings_its_external_weights(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load(example.MODEL), path, save_as_external_data=True, location="weights")
    assert rebuilt(ox.translate(path)) == onnx.load(path)
    (tmp_path / "weights").unlink()
    with pytest.raises(ox.ModelError, match=r"Cannot translate .* 'weights' is missing"):
        ox.translate(path)
