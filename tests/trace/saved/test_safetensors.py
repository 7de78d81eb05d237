import json
import sys
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import save_file

import onnxscope as ox
from tests.trace.saved.support import DATA, X, Y, assert_typed, listed, read, written


def entry(start=0, end=8, shape=(2,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def safetensors(header, data=X, length=0):
    text = json.dumps(header).encode().ljust(length)
    return len(text).to_bytes(8, "little") + text + data.tobytes()


def test_every_type_that_the_library_writes():
    values = read(DATA / "typed.safetensors")
    assert values.pop("float4").tolist() == [0.5, 1, 2, -6]
    assert_typed(values)


@pytest.mark.parametrize("start", [b"{", b"[", b"PK", b"\x80\x02"])
def test_a_length_that_looks_like_another_format(tmp_path, start):
    data = safetensors({"x": entry()}, length=int.from_bytes(start, "little"))
    assert listed(read(written(tmp_path / "x", data))) == {"x": [4, 12]}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (safetensors({"x": entry()})[:20], "truncated or damaged.*header length"),
        (safetensors({"x": entry()})[:-1], "truncated or damaged.*not fully covered"),
        (safetensors({"x": entry(), "y": entry(4, 8, [1])}), "offset for tensor `y`"),
        (safetensors({"x": entry(4, 8, [1])}), "offset for tensor `x`"),
        (safetensors({"x": entry(0, 2**50, [2**48])}), "not fully covered"),
        (safetensors({"x": entry(shape=[2**40])}), "invalid shape"),
        (safetensors({"x": entry(shape=[-1])}), "invalid value: integer `-1`"),
        (safetensors({"x": entry(0, 6, [8], "F6_E2M3")}, X.view("u1")[:6]), "'x'.*not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sizes_and_offsets_are_checked(tmp_path, data, cause):
    with pytest.raises(ox.InputError, match=cause):
        read(written(tmp_path / "x.safetensors", data))


def test_tensors_are_found_whatever_the_order_of_the_header(tmp_path):
    header = {"a": entry(4, 8, [1]), "m": entry(4, 4, [0]), "z": entry(0, 4, [1])}
    values = read(written(tmp_path / "x", safetensors(header)))
    assert listed(values) == {"a": [12], "m": [], "z": [4]}


def test_values_are_held_once_and_outlive_the_file(tmp_path):
    path, x = tmp_path / "x.safetensors", np.arange(2**22, dtype=np.float32)
    save_file({"x": x}, path)
    tracemalloc.start()
    values = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path.write_bytes(b"")
    np.testing.assert_array_equal(values["x"], x, strict=True)
    assert peak < 1.1 * x.nbytes


def test_without_the_library_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ox.InputError, match="pip install safetensors"):
        read(DATA / "typed.safetensors")


def test_shards(tmp_path):
    def index(**places):
        text = json.dumps({"metadata": {}, "weight_map": places})
        return written(tmp_path / "m.safetensors.index.json", text.encode("utf-8-sig"))

    written(tmp_path / "one", safetensors({"x": entry()}))
    written(tmp_path / "two", safetensors({"y": entry()}, Y))
    assert listed(read(index(x="one", y="two"))) == {"x": [4, 12], "y": [-3, -5]}
    for shard, cause in {"one": "'one' lacks 'y'", "3": "'3', No such", "../two": "name"}.items():
        with pytest.raises(ox.InputError, match=cause):
            read(index(y=shard))
