import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import onnxscope as ox
from tests.repairing.quantized.support import dynamic, files, inputs, nbits, perceptron, qdq

SAMPLES = inputs(perceptron(), 1)


def halved(source, target):
    onnx.save(convert_float_to_float16(onnx.load(source)), target)


def test_a_converted_copy_means_a_repair_in_its_type(tmp_path):
    source, target = files(tmp_path, perceptron(), halved)
    result = ox.repair(source, SAMPLES, candidate=target)
    assert result.to_json() == ox.repair(source, SAMPLES, candidate="float16").to_json()
    with pytest.raises(ox.InputError, match="made from that file"):
        result.save(target)


@pytest.mark.parametrize("convert", [dynamic, qdq, nbits, halved])
@pytest.mark.parametrize(
    ("other", "reason"),
    [({"seed": 1}, "its weights are unrelated"), ({"width": 48}, "it has another architecture")],
)
def test_a_copy_of_another_model_is_refused(convert, other, reason, tmp_path):
    _, target = files(tmp_path, perceptron(**other), convert)
    with pytest.raises(
        ox.InputError, match=f"quantized.onnx is not a copy of perceptron: {reason}"
    ):
        ox.repair(perceptron(), SAMPLES, candidate=target)


def test_other_outputs_are_refused(tmp_path):
    other = perceptron()
    other.graph.output[0].name = other.graph.node[-1].output[0] = "z"
    _, target = files(tmp_path, other, dynamic)
    with pytest.raises(ox.InputError, match="its outputs are 'z', not 'y'"):
        ox.repair(perceptron(), SAMPLES, candidate=target)


def test_a_float32_candidate_is_refused():
    with pytest.raises(ox.InputError, match="neither quantized nor in half precision"):
        ox.repair(perceptron(), SAMPLES, candidate=perceptron())


def test_a_candidate_that_is_quantized_and_half_is_refused(tmp_path):
    source, target = files(tmp_path, perceptron(), halved)
    nbits(target, target)
    with pytest.raises(ox.InputError, match="both quantized and in float16"):
        ox.repair(source, SAMPLES, candidate=target)


@pytest.mark.parametrize("convert", [dynamic, qdq, nbits, halved])
def test_swapped_arguments_are_refused(convert, tmp_path):
    source, target = files(tmp_path, perceptron(), convert)
    with pytest.raises(ox.InputError, match="original comes first"):
        ox.repair(target, SAMPLES, candidate=source)
