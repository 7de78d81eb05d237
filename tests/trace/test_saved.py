import zipfile

import numpy as np
import onnx
import pytest

import onnxscope as ox
from tests.support.models import chain, floats

X, Y = floats(4, 12), floats(-3, -5)


def npz(folder):
    np.savez(folder / "x.npz", x=X)
    np.savez_compressed(folder / "y.npz", y=Y)
    return folder / "x.npz", str(folder / "y.npz")


def npy_folders(folder):
    for name, value in (("x", X), ("y", Y)):
        (folder / name).mkdir()
        np.save(folder / name / f"{name}.npy", value)
        (folder / name / f"._{name}.npy").write_bytes(b"what macOS leaves on other disks")
    return folder / "x", folder / "y"


def onnx_test_data(folder):
    onnx.save_tensor(onnx.numpy_helper.from_array(X), folder / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(Y), folder / "output_0.pb")
    return folder, folder


@pytest.mark.parametrize("save", [npz, npy_folders, onnx_test_data])
def test_inputs_and_expected_values_from_disk(tmp_path, save):
    inputs, expected = save(tmp_path)
    comparison = ox.compare(ox.record(chain(), inputs), expected)
    assert [(f.value, f.verdict) for f in comparison.findings] == [("y", "match")]


def truncated(path):
    np.savez(path, x=np.arange(999))
    path.write_bytes(path.read_bytes()[:300])


def other_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.pkl", "x")


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), r"holds no \.npy"),
        (lambda path: path.write_text("1,2"), r"not an \.npz"),
        (lambda path: np.savez(path, x=np.array([{}])), "allow_pickle"),
        (truncated, "zip"),
        (other_zip, r"not an \.npz"),
    ],
)
def test_unreadable_values_name_the_file(tmp_path, write, cause):
    write(tmp_path / "bad.npz")
    with pytest.raises(ox.InputError, match=rf"bad\.npz'.*{cause}"):
        ox.record(chain(), tmp_path / "bad.npz")
