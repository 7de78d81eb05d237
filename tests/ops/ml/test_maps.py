import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import onnxscope as ox
from onnxscope.ops.ml.maps import dict_vectorizer
from onnxscope.ops.registry import ML
from tests.ops.ml.support import assert_agrees, labels, run, strings, tables
from tests.support.models import floats, single
from tests.support.oracle import assert_model_agrees, assert_same

VALUES = st.floats(-1e6, 1e6)


def with_map(operator, x, key_type=np.int64, value_type=np.float32, **attributes):
    """Return a one-node model whose input is a map, and its feeds."""
    model, _ = single(operator, [floats()], domain=ML, opset=1, **attributes)
    key, value = (helper.np_dtype_to_tensor_dtype(np.dtype(t)) for t in (key_type, value_type))
    declared = helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))
    model.graph.input[0].type.CopyFrom(declared)
    return model, {"x0": x}


def result(*arguments, **attributes):
    model, feeds = with_map(*arguments, **attributes)
    return ox.Evaluator(model).run(None, feeds)[0]


@given(tables(3), labels(3, "classlabels_int64s"))
def test_zip_map(x, keys):
    assert_agrees("ZipMap", [x], **keys)


def test_zip_map_gives_python_values(device):
    ((row,),) = run("ZipMap", [floats([0.5])], device, classlabels_int64s=[3])
    assert [type(item) for item in row.popitem()] == [int, float]
    assert run("ZipMap", [np.zeros((0, 1), np.float32)], device, classlabels_int64s=[3]) == [[]]


@given(st.dictionaries(st.integers(0, 5), VALUES, min_size=1))
def test_dict_vectorizer(x):
    assert_model_agrees(*with_map("DictVectorizer", x, int64_vocabulary=[4, 0, 2, 4]))
    named = {str(key): value for key, value in x.items()}
    assert_model_agrees(*with_map("DictVectorizer", named, object, string_vocabulary=[*"4024"]))


@given(
    st.dictionaries(st.integers(0, 5), VALUES, min_size=1),
    st.sampled_from([None, "TO_FLOAT", "TO_STRING", "TO_INT64"]),
    st.sampled_from([None, "DENSE", "SPARSE"]),
)
def test_cast_map(x, to, form):
    assert_model_agrees(*with_map("CastMap", x, cast_to=to, map_form=form, max_map=7))


def test_maps_that_onnx_runtime_cannot_be_fed():
    by_name, by_number = {"string_vocabulary": ["a", "b"]}, {"int64_vocabulary": [1, 2]}
    large = result("DictVectorizer", {"b": 2**60 + 1}, object, np.int64, **by_name)
    assert_same(large, np.array([[0, 2**60 + 1]]))
    words = result("DictVectorizer", {2: "x"}, np.int64, object, **by_number)
    assert_same(words, strings(["", "x"]))
    assert_same(result("DictVectorizer", {}, **by_number), floats([0, 0]))
    for to, expected in {
        "TO_FLOAT": floats([7, -2]),
        "TO_INT64": np.array([[7, -2]]),
        "TO_STRING": strings(["7", "-2"]),
    }.items():
        assert_same(result("CastMap", {4: "-2", 1: "7"}, np.int64, object, cast_to=to), expected)


def test_numpy_values_keep_their_type():
    y = dict_vectorizer(np, {1: np.float64(0.1)}, int64_vocabulary=[1, 2])
    assert_same(y, np.array([[0.1, 0]]))


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("CastMap", {"map_form": "SPARSE", "max_map": 3}, "key 3 is out of range"),
        ("CastMap", {"map_form": "PACKED"}, "unknown map_form 'PACKED'"),
        ("CastMap", {"cast_to": "TO_BOOL"}, "unknown cast_to 'TO_BOOL'"),
        ("DictVectorizer", {"string_vocabulary": ["3"]}, "its keys must be strings"),
    ],
)
def test_errors(operator, attributes, message):
    with pytest.raises(ox.NodeError, match=message):
        result(operator, {3: 1.0}, **attributes)


def test_zip_map_needs_a_label_for_each_column():
    with pytest.raises(ox.NodeError, match=r"1 label.*2 columns"):
        run("ZipMap", [floats(1, 2)], classlabels_int64s=[3])
