"""A result keeps what it recorded, or names the file, whatever happens to that file."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import onnxscope as ox
from onnxscope import reading, storage
from onnxscope.model.loading import load
from tests.support.files import exported, full_disk
from tests.support.models import counting_up, normal, weighted
from tests.trace.file.support import contents

W = normal(256, 256)


def overwrite(path):
    """The size and the time stay, as they can with `cp -p`."""
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + 1))


def replace(path):
    path.with_name("new").write_bytes(bytes(path.stat().st_size))
    path.with_name("new").replace(path)


@pytest.fixture(params=[overwrite, replace, Path.unlink, lambda path: path.write_bytes(b"")])
def change(request):
    return request.param


@pytest.fixture(params=["memory", "file"], autouse=True)
def place_of_copies(request, monkeypatch):
    if request.param == "file":
        monkeypatch.setattr(storage, "_IN_MEMORY", 0)
    return request.param


def saved(path, seed=0):
    (trace := ox.record(counting_up(2), [normal(1000, seed=seed)])).save(path)
    return trace


def test_what_runs_a_model_keeps_its_weights(tmp_path, change):
    path = exported(tmp_path)
    trace, debugger, evaluator = ox.record(path), ox.debug(path), ox.Evaluator(path)
    got = trace["w"]
    change(tmp_path / "m.data")
    change(path)
    debugger.resume()
    trace.save(tmp_path / "t.onnxtrace")
    for weight in (got, debugger.trace["w"], ox.open_trace(tmp_path / "t.onnxtrace")["w"]):
        assert np.array_equal(weight, W)
    assert np.array_equal(evaluator.run(None, [np.eye(2, 256, dtype=np.float32)])[0], W[:2])


def test_two_loads_share_weights_only_while_those_are_equal(tmp_path):
    first, second = (ox.record(exported(tmp_path)) for _ in range(2))
    third = ox.record(exported(tmp_path, seed=1))
    assert np.shares_memory(first["w"], second["w"])
    assert np.array_equal(third["w"], normal(256, 256, seed=1))
    assert [weight.name for weight in ox.compare(first, third).weights] == ["w"]


def test_a_model_that_is_only_looked_at_keeps_what_it_has_read(tmp_path, change):
    read, unread = (load(exported(tmp_path / n), lazily=True).graph.weights["w"] for n in "ab")
    assert read[0, 0] == W[0, 0]
    for folder in "ab":
        change(tmp_path / folder / "m.data")
    assert np.array_equal(read, W)
    for use in (np.asarray, np.sum, np.negative, lambda w: w.tobytes(), lambda w: w[0, 0]):
        with pytest.raises(ox.InputError, match=r"m\.data' was (overwritten|moved or deleted)"):
            use(unread)


@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
def test_a_file_that_changes_in_the_middle_of_loading(tmp_path, change, monkeypatch, name):
    chunks = reading.Source.chunks

    def interrupted(*arguments):
        change(tmp_path / name)
        yield from chunks(*arguments)

    monkeypatch.setattr(reading.Source, "chunks", interrupted)
    with pytest.raises(ox.InputError, match=f"{name}' was"):
        ox.record(exported(tmp_path))


def test_an_open_trace_keeps_what_it_has_read_and_names_the_file_for_the_rest(tmp_path, change):
    original, trace = saved(path := tmp_path / "t.onnxtrace"), ox.open_trace(path)
    got = trace["v1"]
    change(path)
    assert got.tobytes() == trace["v1"].tobytes() == original["v1"].tobytes()
    for use in (
        lambda: trace.outputs,
        trace.health,
        lambda: ox.compare(original, trace),
        lambda: trace.save(tmp_path / "copy.onnxtrace"),
        lambda: trace.export(tmp_path / "values.npz"),
    ):
        with pytest.raises(
            ox.InputError, match=r"t\.onnxtrace' was (overwritten|moved or deleted)"
        ):
            use()


def test_a_changed_file_is_not_taken_for_a_node_that_cannot_run(tmp_path):
    model = weighted(
        """g (float[4] x, bool c) => (y) { a = Neg(x) y = If(c) <
            then_branch = t () => (float[4] p) <float k = {3}> { p = Mul(a, k) },
            else_branch = e () => (float[4] q) <float j = {5}> { q = Mul(a, j) }> }"""
    )
    ox.record(model, [normal(4), True]).save(path := tmp_path / "t.onnxtrace")
    trace = ox.open_trace(path)
    contents(trace)
    path.unlink()
    with pytest.raises(ox.InputError, match="moved or deleted"):
        ox.compare(trace, {"c": np.array(False), "y": normal(4)})


def test_a_trace_outlasts_a_copy_of_itself_a_moved_link_and_another_folder(tmp_path, monkeypatch):
    original, _ = saved(tmp_path / "a"), saved(tmp_path / "b", seed=1)
    monkeypatch.chdir(tmp_path)
    (link := Path("latest")).symlink_to("a")
    trace = ox.open_trace(link)
    link.unlink()
    link.symlink_to("b")
    Path(shutil.copy("a", "c")).replace("a")
    monkeypatch.chdir(tmp_path.parent)
    assert contents(trace) == contents(original)


def test_weights_by_reference_are_kept_or_refused(tmp_path, change):
    model = exported(tmp_path)
    (trace := ox.record(model)).save(path := tmp_path / "t.onnxtrace", weights="reference")
    reopened = ox.open_trace(path)
    change(tmp_path / "m.data")
    with pytest.raises(ox.InputError, match=r"m\.data' was"):
        reopened["w"]
    model.unlink()
    with pytest.raises(ox.ModelError, match=r"m\.onnx"):
        trace.save(path, weights="reference")


def test_saving_over_an_open_trace_where_a_file_in_use_cannot_be_replaced(tmp_path, monkeypatch):
    def as_on_windows(source, target, replace=os.replace):
        held = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
        if {str(source), str(target)} & {*held, *Path("/proc/self/maps").read_text().split()}:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    original, trace = saved(path := tmp_path / "t.onnxtrace"), ox.open_trace(path)
    with path.open("rb"), pytest.raises(ox.InputError, match="Access is denied"):
        trace.save(path)
    trace.save(path)
    unread = ox.open_trace(path)
    newer = saved(path, seed=1)
    assert contents(trace) == contents(unread) == contents(original)
    assert contents(ox.open_trace(path)) == contents(newer)


def test_without_room_for_a_copy_the_error_says_where_to_make_some(tmp_path, place_of_copies):
    path = exported(tmp_path)
    with full_disk(0):
        if place_of_copies == "memory":
            assert np.array_equal(ox.record(path)["w"], W)
        else:
            with pytest.raises(ox.InputError, match=r"copy of .*m\.data.* Set TMPDIR"):
                ox.record(path)
