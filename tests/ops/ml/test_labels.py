import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.numpy_helper import from_array

import onnxscope as ox
from tests.ops.ml.support import assert_agrees, run, strings
from tests.support.models import floats
from tests.support.oracle import shapes, tensors

WORDS = ["a", "é", "", "b c"]
TABLES = {
    "strings": strings(*WORDS),
    "int64s": np.array([3, -1, 2**60 + 1, 0]),
    "floats": floats(3, -1, 0.5, 2),
}
DEFAULTS = {"default_string": "none", "default_int64": 9, "default_float": 1.5}
KINDS = st.sampled_from(list(TABLES))


def inputs(*dtypes):
    whole = tensors(shapes(max_rank=3), st.sampled_from(dtypes))
    return whole.map(lambda x: np.asarray(np.ceil(x) + 0) if x.dtype.kind == "f" else x)


@given(inputs(object, np.int64), st.booleans())
def test_strings_to_integers_and_back(x, has_default):
    name = "default_int64" if x.dtype == object else "default_string"
    default = {name: DEFAULTS[name]} if has_default else {}
    table = {"cats_strings": [*WORDS, "a"], "cats_int64s": [3, -1, 0, 3, 2]}
    assert_agrees("CategoryMapper", [x], **table, **default)
    assert_agrees("LabelEncoder", [x], classes_strings=table["cats_strings"], **default)


@given(st.data(), KINDS, KINDS, st.integers(2, 5), st.booleans())
def test_label_encoder(data, keys, values, opset, has_default):
    name = f"default_{values[:-1]}"
    table = {f"keys_{keys}": TABLES[keys].tolist(), f"values_{values}": TABLES[values].tolist()}
    default = {name: DEFAULTS[name]} if has_default else {}
    x = data.draw(inputs(TABLES[keys].dtype))
    assert_agrees("LabelEncoder", [x], opset=opset, **table, **default)


@given(st.data(), *[st.sampled_from([object, np.int64, np.float64])] * 2, st.booleans())
def test_label_encoder_with_tensors(data, key_type, value_type, has_default):
    def table(dtype):
        return TABLES["strings"] if dtype is object else TABLES["floats"].astype(dtype)

    assert_agrees(
        "LabelEncoder",
        [data.draw(inputs(key_type))],
        opset=4,
        keys_tensor=from_array(table(key_type)),
        values_tensor=from_array(table(value_type)),
        default_tensor=from_array(table(value_type)[:1]) if has_default else None,
    )


@pytest.mark.parametrize(("opset", "expected"), [(2, [1, 3, -1, 4, -1]), (4, [2, 3, 3, 4, 4])])
def test_label_encoder_on_repeats_nan_and_zeros(opset, expected):
    """ONNX Runtime finds no NaN before version 4, and always takes the first of repeated keys."""
    table = {"keys_floats": [1.0, 1.0, np.nan, 0.0], "values_int64s": [1, 2, 3, 4]}
    x = floats(1, np.nan, -np.nan, 0, -0.0)
    assert run("LabelEncoder", [x], opset=opset, **table)[0].tolist() == expected


@given(tensors(shapes(max_rank=3), st.sampled_from([object, np.int64, np.float32, np.float64])))
def test_one_hot_encoder(x):
    categories = {"cats_strings": WORDS} if x.dtype == object else {"cats_int64s": [2, 0, -1, 2]}
    assert_agrees("OneHotEncoder", [x], **categories)


def test_nan_is_no_category(device):
    assert_agrees("OneHotEncoder", [floats(np.nan, np.inf, -0.5)], device, cats_int64s=[0, 1])


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("OneHotEncoder", {"cats_int64s": [0], "zeros": 0}, "1 is not among its categories"),
        ("OneHotEncoder", {"cats_strings": ["1"]}, r"keys are strings, but its input is i64\[1\]"),
        ("CategoryMapper", {"cats_int64s": [1]}, "differ in length: 1 and 0"),
        ("LabelEncoder", {"keys_int64s": [1]}, "exactly one of 'values_floats'"),
        ("LabelEncoder", {"keys_floats": [1.0], "values_int64s": [1]}, "its keys are floats"),
        (
            "LabelEncoder",
            {"keys_int64s": [1], "values_int64s": [1], "default_tensor": from_array(floats(0))},
            r"default_tensor is f32\[1\], but its values call for i64\[1\]",
        ),
    ],
)
def test_errors(operator, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        run(operator, [np.array([1])], opset=4, **attributes)
