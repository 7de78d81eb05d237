"""Models from ONNX Runtime's quantizer against their float original."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from tests.comparison.alignment.support import (
    aligned,
    computed,
    model,
    pairs,
    relative_error,
    renamed,
    run,
)
from tests.support.models import normal

IMAGE = {"x": normal(1, 4, 8, 8)}
ROUNDED = "{}_DequantizeLinear_Output".format


def network():
    return model(
        """[n1] conv = Conv(x, K, k) [n2] relu = Relu(conv)
        [n3] wide = Conv(relu, L) [n4] clip = Clip(wide, low, high)
        [n5] flat = Reshape(clip, shape) [n6] product = MatMul(flat, M)
        [n7] y = Gemm<transB = 1>(product, G, g)""",
        "float[16, 16] y",
        "float[1, 4, 8, 8] x",
        K=normal(4, 4, 1, 1, seed=1),
        k=normal(4, seed=2),
        L=normal(4, 4, 1, 1, seed=3),
        low=np.float32(-1),
        high=np.float32(2),
        shape=np.array([16, 16]),
        M=normal(16, 16, seed=4),
        G=normal(16, 16, seed=5),
        g=normal(16, seed=6),
    )


@pytest.fixture(scope="module")
def original():
    return run(network(), IMAGE)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")

    class Batches(quantization.CalibrationDataReader):
        def __init__(self):
            self.left = [IMAGE]

        def get_next(self):
            return self.left.pop() if self.left else None

    for kind in quantization.QuantFormat:
        path = folder / kind.name
        quantization.quantize_static(network(), path, Batches(), kind, per_channel=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_dynamic(network(), folder / "dynamic", weight_type=unsigned)
    return {path.name: onnx.load(path) for path in folder.iterdir()}


@pytest.fixture(scope="module")
def qdq(models):
    return run(models["QDQ"], IMAGE)


def test_both_ends_of_a_rounding_pair_with_the_float_value(qdq, original):
    alignment = aligned(qdq, original)
    found = pairs(alignment)
    assert found["product"] == found[ROUNDED("product")] == "product"
    assert found["y_QuantizeLinear_Input"] == found["y"] == "y"
    assert alignment.matches[ROUNDED("product")].by == "quantization"
    assert not [name for name in found if name.endswith("QuantizeLinear_Output")]
    assert found.keys().isdisjoint({"k", "g", ROUNDED("K"), ROUNDED("G")})


@pytest.mark.parametrize("as_dump", [False, True])
@pytest.mark.parametrize(("before", "after"), [("conv", "relu"), ("wide", "clip")])
def test_a_dropped_activation_leaves_its_name_to_its_input(qdq, original, as_dump, before, after):
    def side(trace):
        return computed(trace) if as_dump else trace

    assert qdq[after].min() < original[after].min()
    found = pairs(aligned(qdq, side(original)))
    assert (found[after], found[ROUNDED(after)]) == (before, after)
    found = pairs(aligned(original, side(qdq)))
    assert (found[before], found[after]) == (after, ROUNDED(after))


@pytest.mark.parametrize("name", ["relu", "layer"])
def test_a_sparse_float_dump_pairs_after_the_dropped_activation(qdq, original, name):
    assert pairs(aligned(qdq, {name: original["relu"]})) == {ROUNDED("relu"): name}


@pytest.mark.parametrize("names", [None, ["product"], ["y"]])
def test_a_dump_of_the_quantized_model_itself_pairs_by_name_alone(qdq, names):
    dump = {name: qdq[name] for name in names or computed(qdq)}
    assert pairs(aligned(qdq, dump, may_look=bool(names))) == {name: name for name in dump}


def test_a_missing_relu_in_a_plain_dump_is_a_fault_to_report(original):
    assert pairs(aligned(original, {"relu": original["conv"]})) == {"relu": "relu"}


def test_codes_never_pair_with_floats(qdq, original):
    assert not aligned(original, {"relu": qdq["relu_QuantizeLinear_Output"]}).matches
    assert "relu_QuantizeLinear_Output" not in pairs(
        aligned(qdq, {"relu_QuantizeLinear_Output": original["relu"]})
    )


@pytest.mark.parametrize("prefix", ["", "their_"])
@pytest.mark.parametrize(
    ("kind", "boundaries"),
    [
        ("QDQ", {"x", "conv", "relu", "wide", "clip", "flat", "product", "y"}),
        ("QOperator", {"x", "y"}),
        ("dynamic", {"x", "conv", "relu", "wide", "clip", "flat", "product", "y"}),
    ],
)
def test_values_and_dequantized_weights_pair(models, original, kind, boundaries, prefix):
    quantized = run(renamed(models[kind], lambda name: prefix + name), IMAGE.values())
    assert boundaries <= aligned(original, quantized).matches.keys()
    for ours, theirs in ((original, quantized), (quantized, original)):
        alignment = aligned(ours, theirs)
        for name, other in pairs(alignment).items():
            assert relative_error(ours[name], theirs[other]) < 0.1, (name, other)
        names = {pair.name if ours is original else pair.their_name for pair in alignment.weights}
        assert names >= set("KLMG")
        for pair in alignment.weights:
            assert relative_error(*pair.arrays()) < 0.02, pair


def test_float_weights_in_a_dump_pair_with_our_codes(qdq, original):
    alignment = aligned(qdq, dict(original))
    found = {pair.their_name: relative_error(*pair.arrays()) for pair in alignment.weights}
    assert found.keys() >= set("KkLMGg")
    assert max(found.values()) < 0.02
    assert alignment.matches.keys().isdisjoint("kg")


@pytest.mark.parametrize("symmetric", [False, True])
def test_four_bit_weights_are_unpacked(symmetric):
    def product():
        return model("[n] y = MatMul(x, W)", inputs="float[N, 40] x", W=normal(40, 8, seed=1))

    quantizer = MatMulNBitsQuantizer(product(), block_size=16, is_symmetric=symmetric)
    quantizer.process()
    identity = [np.eye(40, dtype=np.float32)]
    packed = run(quantizer.model.model, identity)
    (pair,) = aligned(packed, run(product(), identity)).weights
    ours, theirs = pair.arrays()
    np.testing.assert_allclose(ours, packed["y"], rtol=1e-6)
    assert relative_error(ours, theirs) < 0.15


@pytest.mark.parametrize("changed", [None, "W_Q4", "W_scales", "W_zero_points"])
def test_weights_are_stored_alike_only_if_codes_and_scales_are_equal(changed):
    product = model("[n] y = MatMul(x, W)", inputs="float[N, 40] x", W=normal(40, 8, seed=1))
    quantizer = MatMulNBitsQuantizer(product, block_size=16, is_symmetric=False)
    quantizer.process()
    inputs = [normal(2, 40)]
    ours = run(quantizer.model.model, inputs)
    for tensor in quantizer.model.model.graph.initializer:
        if tensor.name == changed:
            other = onnx.numpy_helper.to_array(tensor)[::-1]
            tensor.CopyFrom(onnx.numpy_helper.from_array(other, changed))
    theirs = run(quantizer.model.model, inputs)
    (pair,) = (each for each in aligned(ours, theirs).weights if each.quantized)
    assert pair.is_stored_alike() == np.array_equal(*pair.arrays()) == (changed is None)
