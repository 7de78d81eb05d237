"""Each bound on a statistic is five standard errors or more."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import onnxscope as ox
from onnxscope.cases.generated import node_cases
from tests.support.models import floats, normal
from tests.support.node_cases import draws_at_random
from tests.support.oracle import FLOATS, assert_agrees, opsets, run, shapes, tensors

N = 40_000
ONES = np.ones(N, np.float32)
HALF = np.float32(0.5)


def test_normal():
    (y,) = run("RandomNormal", [], shape=[N], mean=3.0, scale=2.0, seed=1.0)
    np.testing.assert_allclose([y.mean(), y.std(), (y < 1).mean()], [3, 2, 0.1587], atol=0.05)


@pytest.mark.parametrize("dtype", [*FLOATS, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("low", "high"), [(0.0, 1.0), (-1.003, -0.5)])
def test_uniform_stays_in_its_range_after_rounding(dtype, low, high):
    (y,) = run("RandomUniformLike", [ONES.astype(dtype)], low=low, high=high, seed=1.0)
    assert y.dtype == dtype
    unit = (y.astype(np.float64) - np.float32(low)) / (high - np.float32(low))
    assert 0 <= unit.min() < unit.max() < 1
    np.testing.assert_allclose([unit.mean(), unit.var()], [1 / 2, 1 / 12], atol=0.01)


def test_a_range_of_one_value():
    assert run("RandomUniform", [], shape=[1], low=2.0, high=2.0)[0].tolist() == [2]


@pytest.mark.parametrize("op_type", ["RandomNormalLike", "RandomUniformLike", "Bernoulli"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize("dtype", [None, TensorProto.DOUBLE, TensorProto.BFLOAT16])
def test_shape_and_type_follow_the_input(op_type, shape, dtype, device):
    (y,) = run(op_type, [np.ones(shape, np.float16)], device, opset=22, dtype=dtype)
    assert (type(y), y.shape) == (np.ndarray, shape)
    assert helper.np_dtype_to_tensor_dtype(y.dtype) == (dtype or TensorProto.FLOAT16)


def test_bernoulli_gives_one_with_the_probability():
    p = np.tile(floats(0, 0.1, 0.7, 1), (N, 1))
    (y,) = run("Bernoulli", [p], dtype=TensorProto.BOOL, seed=1.0)
    np.testing.assert_allclose(y.mean(axis=0), p[0], rtol=0.075)


def test_multinomial():
    logits = np.float32([[-np.inf, 1000, 1000 + np.log(3), -np.inf], [0, 0, 0, 0]])
    (y,) = run("Multinomial", [logits], sample_size=N, seed=1.0)
    assert y.dtype == np.int32
    shares = [np.bincount(row, minlength=4) / N for row in y]
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75, 0], [0.25] * 4], rtol=0.05)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("RandomNormal", [], {"shape": [99]}),
        ("RandomUniform", [], {"shape": [99]}),
        ("RandomNormalLike", [np.full(99, "a", object)], {"dtype": TensorProto.FLOAT}),
        ("RandomUniformLike", [ONES], {}),
        ("Bernoulli", [ONES / 2], {}),
        ("Multinomial", [normal(2, 9)], {"sample_size": 99}),
        ("Dropout", [ONES, HALF, True], {}),
    ],
)
def test_the_seed_decides_the_draws_on_every_device(op_type, inputs, options, device):
    seeds = (1, 2) if op_type == "Dropout" else (1.0, 1.5)
    same, other = (run(op_type, inputs, device, seed=seed, **options)[0] for seed in seeds)
    np.testing.assert_array_equal(run(op_type, inputs, seed=seeds[0], **options)[0], same)
    assert (same != other).any()


@given(opsets(), tensors(shapes(), st.sampled_from(FLOATS)))
def test_dropout_at_inference(opset, x):
    if opset < 12:  # ONNX Runtime's mask is all zeros there.
        assert_agrees("Dropout", [x], opset=opset, ratio=0.3)
    else:
        assert_agrees("Dropout", [x, HALF, False], opset=opset, outputs=2)


@pytest.mark.parametrize(
    ("options", "dtype"),
    [({"opset": 6, "is_test": 1}, np.float16), ({"opset": 9}, np.float16), ({"opset": 10}, bool)],
)
def test_the_mask_at_inference_keeps_everything(options, dtype, device):
    y, mask = run("Dropout", [np.float16([1, 2])], device, outputs=2, **options)
    assert (y.tolist(), mask.tolist(), mask.dtype) == ([1, 2], [1, 1], dtype)


@pytest.mark.parametrize(
    ("dtype", "operands", "options", "ratio"),
    [
        (np.float32, [], {"opset": 6, "ratio": 0.75}, 0.75),
        (np.float16, [None, True], {}, 0.5),
        (ml_dtypes.bfloat16, [floats(0.75), [True]], {}, 0.75),
        (ml_dtypes.float8_e4m3fn, [HALF, True], {"opset": 22}, 0.5),
    ],
)
def test_dropout_in_training(dtype, operands, options, ratio, device):
    y, mask = run("Dropout", [ONES.astype(dtype), *operands], device, outputs=2, **options)
    assert y.dtype == dtype
    np.testing.assert_array_equal(y.astype(np.float32), mask / (1 - ratio))
    assert mask.mean() == pytest.approx(1 - ratio, abs=0.015)


def test_the_statistics_of_onnxs_random_cases(device):
    names = sorted(filter(draws_at_random, node_cases().names))
    assert names
    for name in names:
        case = ox.get_test_case(name)
        (x, *rest), (expected, *_) = case.data_sets[0]
        for value in (case.model.graph.input[0], *case.model.graph.output):
            value.type.tensor_type.ClearField("shape")
        copies = np.broadcast_to(x, (N // 4, *x.shape))
        y, *mask = ox.Evaluator(case.model, device=device).run(None, [copies, *rest])
        assert (y.dtype, y.shape[1:]) == (expected.dtype, expected.shape), name
        if "dropout" in name:
            kept, share = mask[0] if mask else y != 0, 1 - rest[0]
            np.testing.assert_allclose(y, x * kept / share, rtol=1e-6, err_msg=name)
        else:  # Bernoulli's function body has its comparison the wrong way round.
            kept, share = y, 1 - x if "expanded" in name else x
            assert np.isin(y, (0, 1)).all(), name
        np.testing.assert_allclose(kept.mean(axis=0, dtype=float), share, atol=0.035, err_msg=name)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("RandomUniform", [], {"shape": [1], "low": 2.0}, "finite and in order"),
        ("RandomNormal", [], {"shape": [1 << 50]}, "cannot be allocated"),
        ("RandomNormalLike", [np.array([1])], {}, "a float type, not int64"),
        ("Bernoulli", [floats(1.5)], {}, "outside"),
        ("Bernoulli", [floats(np.nan)], {}, "outside"),
        ("Multinomial", [normal(3)], {}, "must have shape"),
        ("Multinomial", [normal(1, 3)], {"dtype": TensorProto.FLOAT}, "int32 or int64"),
        ("Multinomial", [floats(np.nan, 0)[None]], {}, "holds NaN"),
        ("Dropout", [ONES, np.float32(1), True], {}, "the ratio must be in"),
    ],
)
def test_refusal(op_type, inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, **options)
