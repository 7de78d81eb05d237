import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import onnxscope as ox
from onnxscope.model.declared import TensorType
from tests.trace.saved.support import X, listed, npy, read, written, zipped

DTYPES = st.one_of(
    arrays.boolean_dtypes(),
    arrays.integer_dtypes(),
    arrays.unsigned_integer_dtypes(),
    arrays.floating_dtypes(),
    arrays.complex_number_dtypes(),
    arrays.unicode_string_dtypes(),
)


@given(
    array=arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)),
    order=st.sampled_from("CF"),
    version=st.sampled_from([(1, 0), (2, 0), (3, 0)]),
)
def test_what_numpy_writes_reads_back_in_native_order(tmp_path_factory, array, order, version):
    path = tmp_path_factory.getbasetemp() / "x.npy"
    value = read(written(path, npy(array.copy(order), version)))["x"]
    native = object if array.dtype.kind == "U" else array.dtype.newbyteorder("=")
    np.testing.assert_array_equal(value, array.astype(native), strict=True)


def test_a_header_from_another_writer(tmp_path):
    header = b'{"shape":(1,2),"fortran_order":False,"descr":"<f4"}\n'
    data = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + X.tobytes()
    assert listed(read(written(tmp_path / "x.npy", data))) == {"x": [[4, 12]]}


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "int4"])
def test_narrow_types_come_back_where_the_file_or_the_model_tells_which(tmp_path, name):
    array = np.array([1, -2]).astype(getattr(ml_dtypes, name))
    np.savez(tmp_path / "v.npz", x=array)
    declared = None if name in ("bfloat16", "float8_e5m2") else TensorType(array.dtype, None)
    np.testing.assert_array_equal(read(tmp_path / "v.npz", x=declared)["x"], array, strict=True)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (npy(np.zeros(2, "V2")), "raw bytes.*safetensors"),
        (npy(np.zeros(2, ml_dtypes.float8_e4m3fn)), "raw bytes"),
        (npy(np.zeros(2, "f4,f4")), "records"),
        (npy(np.zeros(2, "M8[s]")), "ONNX has no type"),
        (npy(X)[:-1], r"f32\[2\] takes 8 bytes, but has 7"),
        (npy(X) * 2, "takes 8 bytes"),
        (npy(X).replace(b"(2,), }" + b" " * 12, b"(2000000000000,), }"), "takes 8,000,000,000,000"),
        (npy(X).replace(b"(2,), }", b"(2L,),}"), "header is damaged"),
        (npy(X).replace(b"(2,), }", b"(-2,),}"), "header is damaged"),
        (npy(["a"])[:-1] + b"\xff", "strings are damaged"),
        (b"1, 2", "not a NumPy array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_array_in_a_folder_is_named(tmp_path, data, cause):
    written(tmp_path / "x.npy", data)
    with pytest.raises(ox.InputError, match=rf"in 'x\.npy', .*{cause}"):
        read(tmp_path, x=TensorType(np.dtype(np.float16), None))


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("block/conv/Conv_output_0", "/block/conv/Conv_output_0"),
        ("_block_conv_Conv_output_0", "/block/conv/Conv_output_0"),
        (".block.conv", "/block/conv"),
        ("%2Fblock%2Fconv", "/block/conv"),
        ("dense/BiasAdd_0", "dense/BiasAdd:0"),
        ("onnx__Add_5", "onnx::Add_5"),
        ("input.1", "input.1"),
        ("dump/input_1", "input.1"),
    ],
)
def test_a_file_gets_the_name_that_it_could_not_hold(tmp_path, file, name):
    written(tmp_path / f"{file}.npy", npy(X))
    assert list(read(tmp_path, [name], None)) == [name]
    assert list(read(tmp_path, **{name: None, "other": None})) == [name]


def test_an_ambiguous_file_name_is_left_alone(tmp_path):
    for file in ("a_b", "c_d", "c-d", "e_f", "g/h"):
        written(tmp_path / f"{file}.npy", npy(X))
    known = dict.fromkeys(["a/b", "a:b", "c:d", "e_f", "e:f", "/g/h", "g_h"])
    assert set(read(tmp_path, **known)) == {"a_b", "c_d", "c-d", "e_f", "/g/h"}


def test_what_lies_beside_the_inputs(tmp_path):
    for file in ("x.npy", "x.npy.bak", "expected/y.npy", ".ipynb_checkpoints/z.npy"):
        written(tmp_path / file, npy(X))
    assert list(read(tmp_path, ["x"], None)) == ["x"]
    assert set(read(tmp_path)) == {"x", "expected/y"}


def test_arrays_without_an_extension(tmp_path):
    written(tmp_path / "x.1", npy(X))
    written(tmp_path / "notes", b"mine")
    assert listed(read(tmp_path)) == {"x.1": [4, 12]}


def test_an_npz_file_keeps_any_name(tmp_path):
    names = ["/a/b:0", "x.npy", "é\n", "c.d", "y"]
    np.savez(tmp_path / "v.npz", **dict.fromkeys(names, X))
    assert list(read(tmp_path / "v.npz", y=None, c_d=None)) == names


def test_a_folder_zipped_on_macos(tmp_path):
    members = {"dump/": "", "dump/x.npy": npy(X), "__MACOSX/dump/._x.npy": "", "dump/.DS_Store": ""}
    assert listed(read(written(tmp_path / "dump.zip", zipped(members)), ["x"])) == {"x": [4, 12]}


def test_a_value_that_is_there_twice(tmp_path):
    path = written(tmp_path / "v.npz", zipped({"x.npy": npy(X), "x.NPY": npy(X)}))
    with pytest.raises(ox.InputError, match="'x' twice"):
        read(path)
