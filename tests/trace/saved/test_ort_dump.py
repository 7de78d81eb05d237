import re

import pytest
from onnx.numpy_helper import from_array

import onnxscope as ox
from tests.support.comparing import culprits
from tests.support.models import chain, floats
from tests.support.networks import transformer
from tests.trace.saved.support import X, Y, listed, read, written


def dumped(folder, values, suffix=""):
    """Write values as a debug build of ONNX Runtime does."""
    for name, value in values.items():
        stem = re.sub("[^A-Za-z0-9]", "_", name) + suffix
        written(folder / f"{stem}.tensorproto", from_array(value, name).SerializeToString())
    return folder


def test_names_come_from_inside_the_files(tmp_path):
    values = {"/layer.0/Add:0": X, "é": Y}
    dumped(tmp_path, values, "_default_rank_0")
    written(tmp_path / "._hidden.tensorproto", b"\0\5\x16\7")
    written(tmp_path / "stdout.txt", b"Add node: add")
    assert listed(read(tmp_path)) == listed(values)
    assert listed(read(tmp_path / "__default_rank_0.tensorproto")) == {"é": Y.tolist()}


def test_one_folder_gives_the_inputs_and_the_values_to_compare(tmp_path):
    model, feeds = transformer()
    sound = ox.record(model, feeds, device="ort")
    trace = ox.record(model, dumped(tmp_path, sound))
    assert ox.compare(trace, tmp_path).ok
    dumped(tmp_path, ox.record(model, feeds, overrides={"scores": sound["scores"] * 1.01}))
    assert culprits(trace, tmp_path) == ["scores"]


def test_a_folder_without_the_inputs_says_so(tmp_path):
    with pytest.raises(ox.InputError, match="Missing input 'x'"):
        ox.record(chain(), dumped(tmp_path, {"y": Y}))


def test_two_ranks_in_one_folder(tmp_path):
    for rank in range(2):
        dumped(tmp_path, {"y": floats(rank)}, f"_rank_{rank}")
    with pytest.raises(ox.InputError, match=r"'y_rank_1\.tensorproto' both hold 'y'"):
        read(tmp_path)


def test_a_file_that_a_crash_cut_short(tmp_path):
    data = (path := dumped(tmp_path, {"y": Y}) / "y.tensorproto").read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(ox.InputError, match=r"in 'y\.tensorproto'"):
            read(tmp_path)
