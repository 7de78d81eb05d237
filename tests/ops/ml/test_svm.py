import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.ml.support import NUMBERS, TRANSFORMS, assert_agrees, labels, reals, run, tables
from tests.support.models import floats

KERNELS = st.fixed_dictionaries(
    {
        "kernel_type": st.sampled_from(["LINEAR", "POLY", "RBF", "SIGMOID"]),
        "kernel_params": st.sampled_from([[0.1, 0.0, 3.0], [0.25, 0.5, 2.0], [0.05, -1.0, 4.0]]),
    }
)
BINARY = {
    "outputs": 2,
    "classlabels_ints": [5, 7],
    "coefficients": [1.0, -1.0],
    "rho": [0.0],
    "support_vectors": [1.0, -1.0],
    "vectors_per_class": [1, 1],
}


@given(st.data(), st.integers(0, 5), st.integers(1, 4), KERNELS, st.integers(0, 1))
def test_regressor(data, vectors, features, kernel, one_class):
    """ONNX Runtime ignores post_transform here; test_linear.py checks that it applies."""
    assert_agrees(
        "SVMRegressor",
        [data.draw(tables(features))],
        n_supports=vectors,
        support_vectors=data.draw(reals(vectors * features)) or None,
        coefficients=data.draw(reals(vectors or features)),
        rho=data.draw(reals(1)),
        one_class=one_class,
        **kernel,
    )


@given(st.data(), st.lists(st.integers(1, 3), min_size=2, max_size=5), KERNELS, TRANSFORMS)
def test_classifier(data, vectors, kernel, transform):
    classes, features = len(vectors), data.draw(st.integers(1, 4))
    pairs = classes * (classes - 1) // 2
    platt = data.draw(st.sampled_from([(), ("prob_a", "prob_b")]))
    if platt and transform == "SOFTMAX_ZERO":
        transform = "NONE"  # The least probability is also its limit for zero: rounding decides.
    assert_agrees(
        "SVMClassifier",
        [data.draw(tables(features, NUMBERS))],
        outputs=2,
        vectors_per_class=vectors,
        support_vectors=data.draw(reals(sum(vectors) * features)),
        coefficients=data.draw(reals(sum(vectors) * (classes - 1))),
        rho=data.draw(reals(pairs)),
        post_transform=transform,
        **{name: data.draw(reals(pairs)) for name in platt},
        **data.draw(labels(classes)),
        **kernel,
    )


@given(st.data(), st.integers(3, 5), KERNELS, TRANSFORMS)
def test_classifier_without_support_vectors(data, classes, kernel, transform):
    assert_agrees(
        "SVMClassifier",
        [data.draw(tables(3))],
        outputs=2,
        coefficients=data.draw(reals(classes * 3)),
        rho=data.draw(reals(1)),
        post_transform=transform,
        **data.draw(labels(classes)),
        **kernel,
    )


def test_higher_of_two_linear_scores_wins():
    """ONNX Runtime picks the second class whenever the higher score is positive."""
    model = {**BINARY, "support_vectors": None, "vectors_per_class": None}
    assert run("SVMClassifier", [floats([1], [-1])], **model)[0].tolist() == [5, 7]


def test_rbf_far_from_the_origin(device):
    far = {"support_vectors": [1e7, 1e7, 1e7 + 2, 1e7], "kernel_params": [0.5, 0.0, 0.0]}
    x = floats([1e7 + 1, 1e7], [np.inf, 0], [np.nan, 0])
    model = {"n_supports": 2, "coefficients": [1.0, 2.0], "rho": [0.5], "kernel_type": "RBF"}
    assert_agrees("SVMRegressor", [x], device, **model, **far)


def test_no_rows():
    winners, scores = run("SVMClassifier", [np.zeros((0, 1))], prob_a=[1.0], prob_b=[0.0], **BINARY)
    assert (winners.shape, scores.shape) == ((0,), (0, 2))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"kernel_type": "CUBIC"}, "unknown kernel_type 'CUBIC'"),
        ({"vectors_per_class": [2]}, r"vectors_per_class is \[2\], for 2 class labels"),
        ({"prob_a": [1.0]}, "prob_b has length 0"),
        ({"support_vectors": [1.0] * 4}, "support_vectors has length 4"),
        ({"classlabels_strings": ["a", "b"]}, "exactly one of 'classlabels_ints'"),
    ],
)
def test_errors(attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        run("SVMClassifier", [floats([1])], **{**BINARY, **attributes})
