import gzip
import os
import pickle
import shutil
import zipfile

import numpy as np
import onnx
import pytest

import onnxscope as ox
from onnxscope.model.declared import TensorType
from tests.support.models import chain
from tests.trace.saved.support import DATA, X, Y, listed, npy, read, written, zipped


def npz(folder):
    np.savez(folder / "x.npz", x=X)
    np.savez_compressed(folder / "y.npz", y=Y)
    return folder / "x.npz", str(folder / "y.npz")


def npy_folders(folder):
    for name, value in (("x", X), ("y", Y)):
        written(folder / name / f"{name}.NPY", npy(value))
        written(folder / name / f"._{name}.npy", b"what macOS leaves on other disks")
    return folder / "x", folder / "y"


def lone_arrays(folder):
    return written(folder / "image.npy", npy(X)), written(folder / "result.bin", npy(Y))


def onnx_test_data(folder):
    onnx.save_tensor(onnx.numpy_helper.from_array(X), folder / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(Y), folder / "OUTPUT_0.PB")
    written(folder / "._input_0.pb", b"what macOS leaves on other disks")
    return folder, folder


def above_test_data(folder):
    (folder / "test_data_set_3").mkdir()
    onnx_test_data(folder / "test_data_set_3")
    return folder, folder


def misnamed(folder):
    shutil.copy(DATA / "inputs.json", folder / "inputs.npz")
    return folder / "inputs.npz", npz(folder)[1]


@pytest.mark.parametrize(
    "save", [npz, npy_folders, lone_arrays, onnx_test_data, above_test_data, misnamed]
)
def test_inputs_and_expected_values_from_disk(tmp_path, save):
    inputs, expected = save(tmp_path)
    comparison = ox.compare(ox.record(chain(), inputs), expected)
    assert [f.verdict for f in comparison.findings if f.value == "y"] == ["match"]
    assert comparison.ok


def test_a_lone_array_is_the_value_that_it_is_named_after(tmp_path):
    path = written(tmp_path / "b.npy", npy(X))
    assert listed(read(path, ["a", "b"], None)) == {"b": [4, 12]}
    assert list(read(path, [], ["y"], b=None)) == ["b"]
    assert list(read(path, [], ["y"], y=TensorType(None, (3,)))) == ["b"]
    with pytest.raises(ox.InputError, match=r"the model takes 'p', 'q'\. Name a folder"):
        read(path, ["p", "q"], None)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"1,2", r"not an \.npz"),
        (b'{"x": [1, 2]}', "not as a current Polygraphy writes"),
        (b'{"x": {"array": "", "__polygraphy_encoded_ndarray": ""}}', "a current Polygraphy"),
        (b'{"x": ', "not valid JSON.*line 1"),
        ('{"é": null}'.encode("cp1252"), "can't decode byte 0xe9.*as UTF-8"),
        (b"[" * 100_000, "recursion"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (gzip.compress(b"x"), "gzip"),
        (zipped({"x.npy": npy(X)})[:100], "truncated"),
        (zipped({"notes.txt": "x"}), r"not an \.npz"),
        (zipped({"x.npy": npy(X)}, zipfile.ZIP_LZMA), "Unpack it"),
        (zipped({"x.npy": npy([{}])}), "'x.npy'.*pickle, which is never loaded"),
        (zipped({"x/data.pkl": "x"}), r"PyTorch.*numpy\.savez.*safetensors"),
        (pickle.dumps({"x": X}), r"pickle.*numpy\.savez.*safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_values_name_the_file_and_the_cause(tmp_path, data, cause):
    with pytest.raises(ox.InputError, match=rf"bad\.npz'.*{cause}"):
        ox.record(chain(), written(tmp_path / "bad.npz", data))


def test_paths_that_hold_no_values(tmp_path):
    npz(tmp_path)
    written(tmp_path / "sets/test_data_set_0/input_0.pb", b"\x08\x02")
    (tmp_path / "sets/test_data_set_1").mkdir()
    for path, cause in {
        tmp_path / "missing": "No such file",
        "~nobody-at-all/x.npz": "No such file",
        "x\0": "null",
        written(tmp_path / "x.json", b"// Mine\n{}"): "not valid JSON.*line 1 column 1",
        os.devnull: "regular file|No such|empty",
        tmp_path: "holds no .npy.*'x.npz'",
        tmp_path / "sets": "several data sets: 'test_data_set_0', 'test_data_set_1'",
        tmp_path / "sets/test_data_set_0/input_0.pb": "Name the folder",
    }.items():
        with pytest.raises(ox.InputError, match=cause):
            read(path)
