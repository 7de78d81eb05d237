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
    "input_0.pb": from_array(X, "x").SerializeToString(),
    "input_1.pb": from_array(np.ones(5, ml_dtypes.int4)).SerializeToString(),
    "input_2.pb": from_list([{"a": 1.0}], "x").SerializeToString(),
    "input_3.pb": from_optional([X, Y]).SerializeToString(),
    "input_4.pb": from_dict({1: 0.5}).SerializeToString(),
}
PATCHES = st.binary(max_size=4) | st.sampled_from(
    [b"99999999", b"-1", b"\xff\xff\xff\x7f", b"\xff" * 8, b"\0" * 4, b",", b"[", b"1e9"]
)
JSON = st.recursive(
    st.sampled_from([None, True, -1, 0, 2**70, 0.5, "", "PK", "ndarray", "RunResults", "F4"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["x", "values"]), inner)
    ),
    max_leaves=3,
)


@st.composite
def damaged(draw, sample):
    data = bytearray(sample)
    for _ in range(draw(st.integers(1, 3))):
        start, patch = draw(st.integers(0, len(data))), draw(PATCHES)
        removed = draw(st.sampled_from([len(patch)] * 4 + [0, 1, len(data)]))
        data[start : start + removed] = patch
    return bytes(data)


@st.composite
def altered(draw, document):
    """Valid JSON, with one part replaced."""
    if not (document and isinstance(document, dict | list)) or draw(st.integers(0, 7)) == 7:
        return draw(JSON)
    key = draw(
        st.sampled_from(list(document if isinstance(document, dict) else range(len(document))))
    )
    copy = document.copy()
    copy[key] = draw(altered(document[key]))
    return copy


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
