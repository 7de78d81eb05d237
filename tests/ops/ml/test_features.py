import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.ops.ml.support import NUMBERS, assert_agrees, reals, run, tables
from tests.support.models import floats
from tests.support.oracle import shapes, tensors


@given(st.data(), tensors(shapes(1, 3, min_size=1), NUMBERS | st.just(object)))
def test_array_feature_extractor(data, x):
    indices = data.draw(tensors(shapes(0, 2, min_size=1), np.int64, 0, x.shape[-1] - 1))
    assert_agrees("ArrayFeatureExtractor", [x, indices])


@given(st.data(), NUMBERS, st.lists(st.integers(1, 5), min_size=1, max_size=3))
def test_feature_vectorizer(data, dtype, widths):
    rows = data.draw(st.sampled_from([(), (1,), (3,), (3, 2)]))
    parts = [data.draw(tensors((*rows, data.draw(st.integers(1, 4))), dtype)) for _ in widths]
    assert_agrees("FeatureVectorizer", parts, inputdimensions=widths)


@given(tensors(shapes()), st.sampled_from([None, -1.5, 2.0]))
def test_binarizer(x, threshold):
    assert_agrees("Binarizer", [x.round()], threshold=threshold)


@given(st.data(), st.sampled_from([1, 3]), st.sampled_from([None, np.nan, -1.0]))
def test_imputer(data, count, replaced):
    x = data.draw(tables(3, np.int64))
    imputed = data.draw(reals(count, 5, 50))
    attributes = {"imputed_value_floats": imputed, "replaced_value_float": replaced}
    assert_agrees("Imputer", [np.where(x > 2, np.nan, x).astype(np.float32)], **attributes)
    integers = [2**60 + int(value) for value in imputed]
    assert_agrees("Imputer", [x], imputed_value_int64s=integers, replaced_value_int64=1)


@given(st.data(), tables(3, NUMBERS), st.sampled_from([1, 3]))
def test_scaler(data, x, count):
    assert_agrees("Scaler", [x], offset=data.draw(reals(count)), scale=data.draw(reals(count)))


@given(tables(2, NUMBERS), st.sampled_from([None, "MAX", "L1", "L2"]))
def test_normalizer(x, norm):
    assert_agrees("Normalizer", [x], norm=norm)


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer_on_odd_rows(norm, device):
    x = floats([0, 0], [0, -1], [-2, -1], [np.nan, 1], [np.inf, 1])
    assert_agrees("Normalizer", [x], device, norm=norm)
    assert run("Normalizer", [np.zeros((2, 0))], device, norm=norm)[0].shape == (2, 0)


def test_features_are_the_last_axis():
    """ONNX Runtime counts them along axis 1."""
    x = np.zeros((1, 3, 2), np.int32)
    assert run("Imputer", [x], imputed_value_int64s=[7, 8])[0].tolist() == [[[7, 8]] * 3]
    assert run("Scaler", [x], offset=[1.0, 2.0])[0].tolist() == [[[-1, -2]] * 3]


def test_binarizer_maps_nan_to_zero():
    """ONNX Runtime refuses it."""
    (y,) = run("Binarizer", [np.array([np.nan, 1])])
    np.testing.assert_array_equal(y, np.array([0.0, 1.0]), strict=True)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("ArrayFeatureExtractor", [floats(1), [-1]], {}, "feature -1 is out of range"),
        ("FeatureVectorizer", [floats(1)], {"inputdimensions": [1, 1]}, "for 1 input"),
        ("FeatureVectorizer", [floats(1), floats([1], [2])], {}, "differ in their rows: 1 and 2"),
        ("Imputer", [floats(1)], {"imputed_value_int64s": [1]}, "_floats has length 0"),
        ("Scaler", [floats(1)], {"scale": [1.0, 2.0]}, "scale has length 2"),
        ("Normalizer", [floats(1)], {"norm": "L3"}, "unknown norm 'L3'"),
    ],
)
def test_errors(operator, inputs, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        run(operator, inputs, **attributes)
