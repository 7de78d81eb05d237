import json

import pytest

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
        (safetensors({"x": entry()})[:20], "header is cut short"),
        (safetensors({"x": entry()})[:-1], "holds 7 bytes of data, but lists 8"),
        (safetensors({"x": entry(), "y": entry()}), "'y'.*overlaps"),
        (safetensors({"x": entry(4, 8, [1])}), "leaves a gap"),
        (safetensors({"x": entry(0, 2**50, [2**48]), "y": entry(2**50)}), "overlaps"),
        (safetensors({"x": entry(shape=[2**40])}), "but has 8"),
        (safetensors({"x": entry(shape=[-1])}), "entry for 'x'"),
        (safetensors({"x": entry(end=8.0)}), "entry for 'x'"),
        (safetensors({"x": entry(dtype="F6_E2M3")}), "'F6_E2M3' is not supported"),
        (safetensors({"x": entry(), "y": entry()}).replace(b'"y"', b'"x"'), "'x' twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sizes_and_offsets_are_checked(tmp_path, data, cause):
    with pytest.raises(ox.InputError, match=cause):
        read(written(tmp_path / "x.safetensors", data))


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
