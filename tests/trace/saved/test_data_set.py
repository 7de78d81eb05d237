import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array, from_dict, from_list, from_optional

import onnxscope as ox
from onnxscope.model.declared import MapType, OptionalType, SequenceType, TensorType
from tests.support.models import parse
from tests.trace.saved.support import X, Y, listed, read, written

TENSOR = TensorType(X.dtype, None)
SEQUENCE = SequenceType(TENSOR)


def save(folder, **messages):
    for stem, message in messages.items():
        written(folder / f"{stem}.pb", message.SerializeToString())
    return folder


@pytest.mark.parametrize("name", [None, "v"])
@pytest.mark.parametrize(
    ("encode", "value", "declared"),
    [
        (from_array, X, None),
        (from_array, X, OptionalType(TENSOR)),
        (from_list, [X, Y], None),
        (from_list, [], None),
        (from_list, [X], SEQUENCE),
        (from_list, [], SEQUENCE),
        (from_list, [X], OptionalType(SEQUENCE)),
        (from_list, [{1: 0.5}], None),
        (from_optional, X, OptionalType(TENSOR)),
        (from_optional, [X], OptionalType(SEQUENCE)),
        (from_optional, [], OptionalType(SEQUENCE)),
        (from_optional, None, OptionalType(SEQUENCE)),
        (from_optional, None, None),
        (from_dict, {"é": 0.5}, MapType(np.dtype(object), TENSOR)),
        (from_dict, {3: 0.5, 4: 1.5}, None),
    ],
)
def test_each_kind_of_message(tmp_path, encode, value, declared, name):
    result = read(save(tmp_path, input_0=encode(value, name)), ["v"], v=declared)["v"]
    assert repr(result) == repr(value)


@pytest.mark.parametrize(("kind", "item"), [("TENSOR", TENSOR), ("SEQUENCE", SEQUENCE)])
def test_an_empty_optional_that_names_its_kind(tmp_path, kind, item):
    save(tmp_path, input_0=from_optional(None, dtype=getattr(onnx.OptionalProto, kind)))
    assert read(tmp_path, ["v"], v=OptionalType(item)) == {"v": None}


def test_a_model_runs_on_them(tmp_path):
    model = parse("""g (seq(float[2]) s, optional(float[2]) o) => (seq(float[2]) y) {
        t = OptionalGetElement(o)
        y = SequenceInsert(s, t)
    }""")
    trace = ox.record(model, save(tmp_path, input_0=from_list([X]), input_1=from_optional(Y)))
    np.testing.assert_array_equal(trace.outputs["y"], [X, Y])


def test_numbers_count_as_numbers(tmp_path):
    save(tmp_path, **{f"input_{i}": from_array(np.array(i), f"old{i}") for i in range(11)})
    names = list("abcdefghijk")
    assert listed(read(tmp_path, names, None)) == dict(zip(names, range(11), strict=True))


def test_a_name_counts_before_a_number(tmp_path):
    save(tmp_path, input_0=from_array(X, "b"), input_1=from_optional(Y, "a"))
    types = {"a": OptionalType(TENSOR), "b": TENSOR}
    assert listed(read(tmp_path, ["a", "b"], None, **types)) == {"a": [-3, -5], "b": [4, 12]}
    assert list(read(tmp_path, ["b", "c"], None)) == ["b", "a"]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        from_array(X).SerializeToString()[:-1],
        from_list([X]).SerializeToString(),
        onnx.TensorProto(data_type=1).SerializeToString(),
        onnx.TensorProto(data_type=1, dims=[-1], float_data=[1]).SerializeToString(),
        onnx.TensorProto(data_type=22, dims=[2**40], raw_data=b"1").SerializeToString(),
    ],
)
def test_a_file_that_is_not_the_declared_tensor(tmp_path, data):
    written(tmp_path / "input_0.pb", data)
    with pytest.raises(ox.InputError, match=r"in 'input_0\.pb', "):
        read(tmp_path, ["v"], v=TENSOR)
