import os

import numpy as np
import onnx
import pytest

import onnxscope as ox
from onnxscope.model import draft as drafts
from onnxscope.model.draft import Draft
from tests.support.models import normal, weighted


@pytest.fixture
def model():
    built = weighted(
        """g (float[64, 64] x, bool c) => (float[64, 64] y) { a = MatMul(x, w)  y = If(c) <
            then_branch = t () => (float[64, 64] p) { p = Add(a, inner) },
            else_branch = e () => (float[64, 64] q) { q = Add(a, small) }> }""",
        w=normal(64, 64),
        small=np.float32(3),
    )
    inner = onnx.numpy_helper.from_array(normal(64, 64) + 1, "inner")
    built.graph.node[1].attribute[0].g.initializer.append(inner)
    built.graph.initializer[0].doc_string = "A weight"
    return built


def whole(path):
    loaded = onnx.load(path)
    for tensor in drafts.tensors_in(loaded):
        tensor.ClearField("data_location")
    return loaded


@pytest.mark.parametrize("is_external", [False, True])
def test_it_is_saved_as_it_came(model, is_external, tmp_path):
    onnx.save(drafts.copied(model), tmp_path / "in.onnx", save_as_external_data=is_external)
    draft = Draft.open(tmp_path / "in.onnx")
    (folder := tmp_path / "out").mkdir()
    draft.save(folder / "out.onnx")
    assert whole(folder / "out.onnx") == model
    assert len(files := [*folder.iterdir()]) == 1 + is_external
    assert 0 <= draft.size - sum(file.stat().st_size for file in files) < 1000


def test_what_one_file_cannot_hold_goes_beside_it(model, tmp_path, monkeypatch):
    monkeypatch.setattr(drafts, "_MOST_IN_ONE_FILE", 20_000)
    Draft.open(model).save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < 1000
    assert whole(tmp_path / "out.onnx") == model


def test_it_overwrites_neither_its_model_nor_its_weights(model, tmp_path):
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="w.onnx.data")
    draft = Draft.open(tmp_path / "in.onnx")
    (tmp_path / "link.onnx").symlink_to("in.onnx")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for name in ("in.onnx", "link.onnx", "w.onnx", "w.onnx.data"):
        with pytest.raises(ox.InputError, match="the model was made from that file"):
            draft.save(tmp_path / name)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_save_that_fails_leaves_the_old_files(model, tmp_path, monkeypatch):
    monkeypatch.setattr(drafts, "_MOST_IN_ONE_FILE", 20_000)
    Draft.open(model).save(tmp_path / "out.onnx")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(normal(64, 64) * 2, "w"))
    syncs, fsync = [], os.fsync

    def fills_up(file):
        if syncs:
            raise OSError(28, "No space left on device")
        syncs.append(fsync(file))

    monkeypatch.setattr(os, "fsync", fills_up)
    with pytest.raises(ox.InputError, match="No space left"):
        Draft.open(model).save(tmp_path / "out.onnx")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
