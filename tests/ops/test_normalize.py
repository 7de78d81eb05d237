import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

import onnxscope as ox
from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees, opsets, run, shapes, tensors

WIDE = st.sampled_from([np.float32, np.float64])
EPSILONS = st.sampled_from([None, 1e-2, 0.5])
# ONNX Runtime takes the variance in one pass, which cancels where it is far below the mean square.
ONE_PASS_EPSILONS = st.sampled_from([0.25, 0.5])
ONE = np.ones(1, np.float32)


def axes_of(shape):
    return st.integers(-len(shape), len(shape) - 1)


@given(st.data(), opsets(), shapes(1, 5, 1), WIDE, EPSILONS)
def test_batch_normalization(data, opset, shape, dtype, epsilon):
    spatial = data.draw(st.sampled_from([None, 0, 1])) if opset < 9 and len(shape) > 1 else None
    features = shape[1:] if spatial == 0 else shape[1:2] or (1,)
    inputs = [data.draw(tensors(s, dtype)) for s in (shape, features, features, features)]
    inputs.append(data.draw(tensors(features, dtype, low=0.5)))
    options = {"opset": opset, "epsilon": epsilon, "spatial": spatial, "momentum": 0.5}
    assert_agrees("BatchNormalization", inputs, **options)


@given(st.data(), opsets(14), shapes(2, 4, 1), st.sampled_from([None, 0.0, 0.25]))
def test_batch_normalization_in_training(data, opset, shape, momentum):
    inputs = [data.draw(tensors(s, np.float64)) for s in (shape, *[shape[1:2]] * 4)]
    options = {"opset": opset, "momentum": momentum, "epsilon": 0.5, "training_mode": 1}
    assert_agrees("BatchNormalization", inputs, outputs=3, **options)


@pytest.mark.parametrize("opset", [6, 7, 9])
def test_asking_for_statistics_selects_training_before_opset_14(opset, device):
    inputs = [floats(0, 4)[:, None], ONE, ONE, ONE, ONE]
    results = run("BatchNormalization", inputs, device, opset=opset, outputs=5, epsilon=0.0)
    # The last is the variance, as specified. ONNX Runtime saves the inverse deviation.
    np.testing.assert_allclose(np.concatenate(results, None), [0, 2, 1.1, 1.3, 2, 4], rtol=1e-6)


def test_training_without_spatial_keeps_statistics_for_each_feature(device):
    x, ones = normal(6, 2, 3), np.ones((2, 3), np.float32)
    options = {"opset": 7, "spatial": 0, "outputs": 5}
    *_, mean, variance = run("BatchNormalization", [x, *[ones] * 4], device, **options)
    np.testing.assert_allclose([mean, variance], [x.mean(0), x.var(0)], rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"opset": 1, "is_test": 1, "consumed_inputs": [0, 0, 0, 1, 1]},
        {"opset": 6, "is_test": 1, "spatial": 0},
        {"opset": 6},
    ],
)
def test_one_output_means_inference_in_the_oldest_opsets(options):
    inputs = [floats(3, 5).reshape(1, 1, 1, 2), ONE, ONE, ONE, 4 * ONE]
    (y,) = run("BatchNormalization", inputs, epsilon=0.0, **options)
    assert y.tolist() == [[[[2, 3]]]]


def test_batch_statistics_keep_their_own_type(device):
    inputs = [np.float16([[300], [-300]]), ONE, ONE, np.zeros(1), np.zeros(1)]
    y, _, variance = run("BatchNormalization", inputs, device, training_mode=1, outputs=3)
    assert (y.dtype, y.tolist(), variance.dtype) == (np.float16, [[2], [0]], np.float64)
    np.testing.assert_allclose(variance, [9000], rtol=1e-6)


@given(st.data(), opsets(), shapes(3, 5, 1), ONE_PASS_EPSILONS)
def test_instance_normalization(data, opset, shape, epsilon):
    inputs = [data.draw(tensors(s)) for s in (shape, shape[1:2], shape[1:2])]
    assert_agrees("InstanceNormalization", inputs, opset=opset, epsilon=epsilon)


@given(st.data(), opsets(), shapes(1, 4, 1), WIDE, ONE_PASS_EPSILONS)
def test_layer_and_rms_normalization(data, opset, shape, dtype, epsilon):
    axis = data.draw(axes_of(shape))
    scale = tuple(data.draw(st.sampled_from([size, size, 1])) for size in shape)
    scale = scale[data.draw(st.integers(0, len(shape) - 1)) :]
    x, scale, bias = (data.draw(tensors(s, dtype)) for s in (shape, scale, scale))
    options = {"opset": opset, "axis": axis, "epsilon": epsilon}
    bias = data.draw(st.sampled_from([bias, None]))
    assert_agrees("LayerNormalization", [x, scale, bias], outputs=3, **options)
    assert_agrees("SimplifiedLayerNormalization", [x, scale], outputs=2, **options)
    if opset >= 23:
        assert_agrees("RMSNormalization", [x, scale], **options)


@pytest.mark.parametrize("op_type", ["RMSNormalization", "SimplifiedLayerNormalization"])
def test_rms_normalization_takes_the_type_of_its_scale(op_type, device):
    (y,) = run(op_type, [np.float16([300, -300]), floats(1, 2)], device, opset=23)
    np.testing.assert_allclose(y, floats(1, -2), rtol=1e-6, strict=True)


def test_the_stash_type_types_the_statistics_and_never_narrows(device):
    inputs = [np.array([1e9, 1e9 + 2]), np.ones(2)]
    options = {"outputs": 3, "epsilon": 0.0, "stash_type": TensorProto.BFLOAT16}
    y, mean, inverse_deviation = run("LayerNormalization", inputs, device, **options)
    assert y.tolist() == [-1, 1]
    assert mean.dtype == inverse_deviation.dtype == ml_dtypes.bfloat16


def test_a_wide_stash_type_avoids_overflow(device):
    options = {"opset": 23, "stash_type": TensorProto.DOUBLE}
    assert run("RMSNormalization", [floats(1e30, -1e30), ONE], device, **options)[0][1] == -1


@given(st.data(), opsets(21), shapes(3, 4, 1), st.integers(1, 3), ONE_PASS_EPSILONS)
def test_group_normalization(data, opset, shape, groups, epsilon):
    shape = (shape[0], shape[1] * groups, *shape[2:])
    inputs = [data.draw(tensors(s)) for s in (shape, shape[1:2], shape[1:2])]
    assert_agrees("GroupNormalization", inputs, opset=opset, num_groups=groups, epsilon=epsilon)


def test_group_normalization_18_scales_by_group(device):
    inputs = [floats(0, 2, 10, 14).reshape(1, 4, 1), floats(2, 3), floats(0, 10)]
    (y,) = run("GroupNormalization", inputs, device, opset=18, num_groups=2, epsilon=0.0)
    assert y.tolist() == [[[-2], [2], [7], [13]]]


@given(st.data(), opsets(), shapes(1, 4, 1), WIDE, st.sampled_from([None, 1, 2]))
def test_lp_normalization(data, opset, shape, dtype, p):
    x = data.draw(tensors(shape, np.int8, -1, 2)).astype(dtype)  # Some rows are all zeros.
    assert_agrees("LpNormalization", [x], opset=opset, axis=data.draw(axes_of(shape)), p=p)


def test_lp_normalization_neither_overflows_nor_underflows(device):
    (y,) = run("LpNormalization", [np.float32([[3e30, 4e30], [3e-30, 4e-30]])], device)
    np.testing.assert_allclose(y, [[0.6, 0.8]] * 2, rtol=1e-6)


@given(st.data(), opsets(), tensors(shapes(4, 4, 3)))
def test_mean_variance_normalization(data, opset, x):
    if opset < 9:
        flags = ("across_channels", "normalize_variance")
        options = {flag: data.draw(st.sampled_from([None, 0, 1])) for flag in flags}
    else:
        axes = st.lists(axes_of(x.shape), min_size=2, unique_by=lambda axis: axis % 4)
        options = {"axes": data.draw(st.none() | axes)}
    assert_agrees("MeanVarianceNormalization", [x], opset=opset, **options)


def test_a_constant_normalises_to_zero(device):
    # ONNX Runtime leaves out the specified 1e-9, and gives NaN.
    assert not run("MeanVarianceNormalization", [np.ones((1, 1, 2, 2))], device)[0].any()


@given(opsets(), tensors(shapes(4, 4, 1)), st.sampled_from([1, 3, 5, 13]), EPSILONS, EPSILONS)
def test_lrn(opset, x, size, alpha, beta):
    assert_agrees("LRN", [x], opset=opset, size=size, alpha=alpha, beta=beta, bias=2.0)


def test_an_lrn_of_even_size_reaches_further_up(device):
    (y,) = run("LRN", [floats(1, 2, 3, 4)[None]], device, size=4, alpha=4.0, beta=1.0, bias=0.0)
    np.testing.assert_allclose(y, [[1 / 14, 2 / 30, 3 / 29, 4 / 25]], rtol=1e-6)


@pytest.mark.parametrize("shape", [(0, 1, 1, 1), (1, 1, 0, 1)])
@pytest.mark.parametrize(
    ("op_type", "parameters", "options"),
    [
        ("BatchNormalization", 4, {}),
        ("InstanceNormalization", 2, {}),
        ("GroupNormalization", 2, {"num_groups": 1}),
        ("LayerNormalization", 2, {"axis": 2}),
        ("RMSNormalization", 1, {"axis": 2}),
        ("LpNormalization", 0, {"axis": 2}),
        ("MeanVarianceNormalization", 0, {}),
        ("LRN", 0, {"size": 3}),
    ],
)
def test_an_empty_tensor_stays_empty(op_type, parameters, options, shape, device):
    (y,) = run(op_type, [normal(*shape), *[ONE] * parameters], device, opset=23, **options)
    assert y.shape == shape


@pytest.mark.parametrize(
    ("op_type", "parameters", "options", "cause"),
    [
        ("BatchNormalization", [ONE] * 4, {}, r"has shape \(1,\); the input needs \(4,\)"),
        ("BatchNormalization", [normal(4)] * 4, {"outputs": 3}, "3 outputs"),
        ("InstanceNormalization", [normal(4), ONE], {}, "the input needs"),
        ("GroupNormalization", [normal(4)] * 2, {"num_groups": 3}, "do not divide into 3"),
        ("GroupNormalization", [normal(4)] * 2, {"num_groups": 2}, "per group"),
        ("LayerNormalization", [normal(5, 1, 1, 2)], {}, "does not broadcast"),
        ("LayerNormalization", [ONE], {"stash_type": TensorProto.INT32}, "a float type"),
        ("LpNormalization", [], {"p": 3}, "p must be 1 or 2"),
        ("MeanVarianceNormalization", [], {}, "axis 3 is out of range"),
        ("LRN", [], {"size": 0}, "must be positive"),
    ],
)
def test_refusal(op_type, parameters, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, [normal(1, 4, 2), *parameters], **options)
