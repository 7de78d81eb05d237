import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.ml.support import (
    LONE_COLUMN_TRANSFORMS,
    NUMBERS,
    TRANSFORMS,
    assert_agrees,
    labels,
    reals,
    run,
    tables,
)
from tests.support.models import floats


@given(st.data(), st.integers(1, 4), st.integers(1, 4), TRANSFORMS)
def test_regressor(data, targets, features, transform):
    assume(targets > 1 or transform in LONE_COLUMN_TRANSFORMS)
    assert_agrees(
        "LinearRegressor",
        [data.draw(tables(features))],
        targets=targets,
        coefficients=data.draw(reals(targets * features)),
        intercepts=data.draw(st.none() | reals(targets)),
        post_transform=transform,
    )


@given(st.data(), st.integers(1, 5), st.integers(1, 4), TRANSFORMS)
def test_classifier(data, scores, features, transform):
    assert_agrees(
        "LinearClassifier",
        [data.draw(tables(features, NUMBERS))],
        outputs=2,
        coefficients=data.draw(reals(scores * features)),
        intercepts=data.draw(reals(scores)),
        multi_class=data.draw(st.integers(0, 1)),
        post_transform=transform,
        **data.draw(labels(max(scores, 2))),
    )


def test_probit(device):
    x = floats([-1], [0], [0.001], [0.2], [0.5], [0.7], [0.999], [1], [2])
    model = {"coefficients": [1.0], "intercepts": [0.0], "post_transform": "PROBIT"}
    assert_agrees("LinearRegressor", [x], device, **model)
    # ONNX Runtime fills only half of a binary classifier's scores.
    _, scores = run(
        "LinearClassifier", [floats([0.975])], outputs=2, classlabels_ints=[4, 2], **model
    )
    np.testing.assert_allclose(scores, [[-1.96, 1.96]], rtol=2e-3)


def test_softmax_zero_keeps_zeros():
    identity = {"coefficients": np.eye(3).ravel().tolist(), "targets": 3}
    x = floats([0, 1, 2], [-1, 0, 0], [0, 0, 0])
    assert_agrees("LinearRegressor", [x], post_transform="SOFTMAX_ZERO", **identity)


def test_classifier_needs_no_intercepts_and_no_rows():
    model = {"outputs": 2, "coefficients": [1.0, -1.0], "classlabels_strings": ["up", "down"]}
    winners, scores = run("LinearClassifier", [floats([2], [-3])], **model)
    assert (winners.tolist(), scores.tolist()) == (["up", "down"], [[2, -2], [-3, 3]])
    winners, scores = run("LinearClassifier", [np.zeros((0, 1))], **model)
    assert (winners.shape, scores.shape) == ((0,), (0, 2))


@pytest.mark.parametrize(
    ("x", "attributes", "message"),
    [
        (floats(1, 2, 3), {}, r"coefficients has length 2, but must fill the shape \[1, 3\]"),
        (floats([[1, 2]]), {}, "must have rank 1 or 2, not 3"),
        (floats(1, 2), {"intercepts": [1.0, 2.0]}, "intercepts has length 2"),
        (floats(1, 2), {"post_transform": "TANH"}, "unknown post_transform 'TANH'"),
    ],
)
def test_errors(x, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        run("LinearRegressor", [x], coefficients=[1.0, 2.0], **attributes)


def test_the_transform_applies_to_a_single_target():
    for op_type, offset in (("LinearRegressor", "intercepts"), ("SVMRegressor", "rho")):
        model = {"coefficients": [1.0], offset: [0.0], "post_transform": "LOGISTIC"}
        (y,) = run(op_type, [floats(0, np.log(3))[:, None]], **model)
        np.testing.assert_allclose(y, [[0.5], [0.75]], rtol=1e-6)
