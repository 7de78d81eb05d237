import numpy as np
import onnx
import pytest
from onnx import helper

import onnxscope as ox
from onnxscope import backend
from tests.support.models import chain, floats, parse

X = floats(4, 12)


def test_a_rep_is_reusable_and_its_results_index_by_position_and_name():
    rep = backend.prepare(
        parse('g (float[2] x) => (float[2] "0/y", float[2] z) { "0/y" = Neg(x) z = Sqrt(x) }')
    )
    assert isinstance(rep, onnx.backend.base.BackendRep)
    for inputs in ([X], (X,), {"x": X}, X):
        results = rep.run(inputs)
        assert results[0] is results["0/y"]
        assert (results[0].tolist(), results["z"][0], len(results)) == ([-4, -12], 2, 2)


@pytest.mark.parametrize("suffix", [".onnx", ".textproto"])
def test_a_model_may_be_a_file(tmp_path, suffix):
    onnx.save(chain(), tmp_path / f"model{suffix}")
    assert backend.run_model(tmp_path / f"model{suffix}", [X])[0].tolist() == [-3, -5]


def test_prepare_validates():
    model = chain()
    model.graph.node.reverse()
    with pytest.raises(ox.ModelError, match=r"checker refuses .* topologically sorted") as caught:
        backend.prepare(model)
    assert isinstance(caught.value, onnx.checker.ValidationError)
    with pytest.raises(ox.ModelError, match="whole model, not a GraphProto"):
        backend.prepare(model.graph)


def test_options_reach_the_evaluator():
    assert backend.run_model(chain(), [X], new_ops={"Neg": abs})[0].tolist() == [3, 5]
    with pytest.raises(ox.InputError, match="no option 'sead'"):
        backend.prepare(chain(), sead=1)


def test_is_compatible():
    assert backend.is_compatible(chain())
    assert not backend.is_compatible(chain(), "TPU")
    assert not backend.is_compatible(parse("g (float x) => (float y) { y = Frobnicate(x) }"))


def test_devices(cuda):
    assert all(map(backend.supports_device, ("CPU", "CPU:0", "CUDA", "CUDA:0")))
    assert not any(map(backend.supports_device, ("CUDA:99", "TPU", "", None)))
    events = []
    results = backend.run_model(chain(), [X], "CUDA:0", hooks=[events.append])
    assert type(results[0]) is np.ndarray
    assert {event.device for event in events if event.node} == {"cuda:0"}
    with pytest.raises(ox.DeviceError, match="no cuda:99"):
        backend.prepare(chain(), "CUDA:99")


def test_run_node_honours_the_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"], axis=0), np.zeros((2, 2), np.float32)
    assert backend.run_node(node, [x], opset_version=11)["y"].max() == 0.25
    assert backend.run_node(node, {"x": x})["y"].max() == 0.5


def test_run_node_of_another_domain():
    node = helper.make_node("Binarizer", ["x"], ["y"], domain="ai.onnx.ml", threshold=5.0)
    assert backend.run_node(node, [X])[0].tolist() == [0, 1]


def test_run_node_with_omitted_and_repeated_inputs():
    clip, top = helper.make_node("Clip", ["x", "", "max"], ["y"]), np.float32(5)
    for inputs in ([X, top], [X, None, top]):
        assert backend.run_node(clip, inputs)[0].tolist() == [4, 5]
    for inputs in ([X], [X, X]):
        assert backend.run_node(helper.make_node("Add", ["x", "x"], ["y"]), inputs)[0][0] == 8


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        (helper.make_node("Add", ["x"], ["y"]), None),
        (helper.make_node("Frobnicate", ["x"], ["y"]), None),
        (helper.make_node("Relu", ["x"], ["y"], slope=1), None),
        (helper.make_node("Gelu", ["x"], ["y"]), 17),
    ],
)
def test_run_node_validates(node, opset):
    with pytest.raises(ox.ModelError, match="checker refuses the node"):
        backend.run_node(node, [X], opset_version=opset)


def test_run_node_honours_outputs_info():
    node = helper.make_node("Neg", ["x"], ["y"])
    assert backend.run_node(node, [X], outputs_info=[(np.float32, (2,))])[0][0] == -4
    with pytest.raises(ox.InputError, match=r"'y' is f64\[2\], but the node gives f32\[2\]"):
        backend.run_node(node, [X], outputs_info=[(np.float64, (2,))])
    with pytest.raises(ox.InputError, match="describes 0 outputs, but the node has 1"):
        backend.run_node(node, [X], outputs_info=[])


@pytest.mark.parametrize(
    "option",
    [
        {"opset_version": "9"},
        {"opset_version": 2**40},
        {"outputs_info": [np.float32]},
        {"outputs_info": [(onnx.TensorProto.FLOAT, (2,))]},
    ],
)
def test_run_node_with_a_malformed_option(option):
    with pytest.raises(ox.InputError, match=next(iter(option))):
        backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [X], **option)
