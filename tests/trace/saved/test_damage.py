"""Damaged bytes give values or an InputError, and never a large allocation."""

import base64
import io
import json
import tracemalloc
import warnings
import zipfile

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.numpy_helper import from_array, from_dict, from_list, from_optional

import onnxscope as ox
from tests.support.damage import altered, damaged
from tests.trace.saved.support import DATA, X, Y, npy, read, written, zipped

RESULTS = (DATA / "outputs.json").read_bytes()
TORCH = json.loads((DATA / "torch.json").read_bytes())[0]["view"]
ARRAYS = {"x.npy": npy(X), "s.npy": npy(["a", "bc"])}
SAMPLES = {
    "x.npy": npy(np.asfortranarray([X, Y], ">f4")),
    "strings.npy": ARRAYS["s.npy"],
    "stored.npz": zipped(ARRAYS),
    "deflated.npz": zipped(ARRAYS, zipfile.ZIP_DEFLATED),
    "x.safetensors": (DATA / "typed.safetensors").read_bytes(),
    "x.json": RESULTS,
    "trtexec.json": (DATA / "trtexec.json").read_bytes(),
    "x.tensorproto": from_array(X, "x").SerializeToString(),
    "input_0.pb": from_array(X, "x").SerializeToString(),
    "input_1.pb": from_array(np.ones(5, ml_dtypes.int4)).SerializeToString(),
    "input_2.pb": from_list([{"a": 1.0}], "x").SerializeToString(),
    "input_3.pb": from_optional([X, Y]).SerializeToString(),
    "input_4.pb": from_dict({1: 0.5}).SerializeToString(),
}


@pytest.fixture(scope="module")
def survives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damaged")

    def check(name, data):
        path, refusal = written(folder / name / name, data), ""
        tracemalloc.start()
        try:
            with warnings.catch_warnings(action="ignore"):
                read(path.parent if path.suffix == ".pb" else path)
        except ox.InputError as error:
            refusal = str(error)
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 2**22
        assert "Unable to allocate" not in refusal

    return check


@pytest.mark.parametrize("name", SAMPLES)
@given(data=st.data())
def test_damaged_bytes(survives, name, data):
    survives(name, data.draw(damaged(SAMPLES[name])))


@given(altered(json.loads(RESULTS)))
def test_altered_results(survives, document):
    survives("x.json", json.dumps(document).encode())


@given(altered({"x": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]}}))
def test_an_altered_safetensors_header(survives, header):
    text = json.dumps(header).encode()
    survives("x.safetensors", len(text).to_bytes(8, "little") + text + X.tobytes())


@given(data=st.data())
def test_a_damaged_torch_tensor_behind_a_sound_checksum(survives, data):
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(TORCH["tensor"]))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["archive/data.pkl"] = data.draw(damaged(members["archive/data.pkl"]))
    tensor = {**TORCH, "tensor": base64.b64encode(zipped(members)).decode()}
    survives("x.json", json.dumps({"x": tensor}).encode())
