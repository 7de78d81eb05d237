"""A damaged file gives an InputError, and never a wrong value or a large allocation."""

import pickle
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxscope as ox
from tests.support.damage import altered, damaged
from tests.support.models import HOSTILE, chain, floats
from tests.trace.file.support import contents, members_of, rewritten

SOUND = Path(__file__).parents[2] / "data/traces/version-1.onnxtrace"
MEMBERS = members_of(SOUND)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Return a function that writes a file and gives its trace's contents, or else None."""
    path = tmp_path_factory.mktemp("damaged") / "run.onnxtrace"

    def read_with_peak():
        tracemalloc.start()
        try:
            found = None
            with suppress(ox.InputError):
                found = contents(ox.open_trace(path))
            return found, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def write_and_read(write):
        write(path)
        found, peak = read_with_peak()
        # One of Python's own tables may happen to grow. What the file causes comes every time.
        assert peak < 2**22 or read_with_peak()[1] < 2**22
        return found

    return write_and_read


@settings(max_examples=600)
@given(damaged(SOUND.read_bytes()))
def test_damaged_bytes_are_noticed_or_change_nothing(read, data):
    assert read(lambda path: path.write_bytes(data)) in (None, contents(ox.open_trace(SOUND)))


@pytest.mark.parametrize("name", [name for name in MEMBERS if name.endswith(".json")])
@settings(max_examples=300)
@given(data=st.data())
def test_altered_json_behind_sound_checksums(read, name, data):
    read(lambda path: rewritten(path, MEMBERS | {name: data.draw(altered(MEMBERS[name]))}))


def test_every_truncation_is_refused(read):
    data = SOUND.read_bytes()
    for size in range(0, len(data), 41):
        assert read(lambda path, size=size: path.write_bytes(data[:size])) is None


def with_manifest(**changes):
    return MEMBERS | {"manifest.json": MEMBERS["manifest.json"] | changes}


def with_first_value(**changes):
    first, *rest = MEMBERS["values.json"]
    return MEMBERS | {"values.json": [first | changes, *rest]}


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "not a regular file"),
        (lambda path: path.touch(), "it is empty"),
        (lambda path: path.write_bytes(pickle.dumps({})), "not a trace file"),
        (lambda path: path.write_bytes(SOUND.read_bytes()[:-30]), "truncated"),
        (lambda path: rewritten(path, {"x.npy": b""}), "pass its path to compare"),
        (lambda path: rewritten(path, with_manifest(version=99)), "version 99 .* Upgrade"),
        (lambda path: rewritten(path, MEMBERS, zipfile.ZIP_DEFLATED), "has been compressed"),
        (lambda path: rewritten(path, with_first_value(offset=2**40)), "beyond its data"),
        (lambda path: rewritten(path, with_first_value(shape=[2**40] * 2)), "beyond its data"),
        (lambda path: rewritten(path, with_first_value(dtype="O")), "onnx does not know"),
    ],
)
def test_the_error_names_the_cause(write, message, tmp_path):
    write(path := tmp_path / "run.onnxtrace")
    for call in (ox.open_trace, lambda path: ox.compare(path, {})):
        with pytest.raises(ox.InputError, match=f"Cannot open the trace .*{message}"):
            call(path)


def test_one_changed_bit_fails_its_tensor_and_no_other(tmp_path):
    (sound := ox.record(chain(), [[4, 12]])).save(path := tmp_path / "run.onnxtrace")
    path.write_bytes(path.read_bytes().replace(floats(9, 25).tobytes(), floats(9, 27).tobytes()))
    trace = ox.open_trace(path)
    assert trace["c"].tolist() == [3, 5]
    for use in (
        lambda: trace["b"],
        trace.health,
        lambda: ox.compare(trace, sound),
        lambda: ox.compare(sound, trace),
        lambda: trace.save(tmp_path / "copy.onnxtrace"),
    ):
        with pytest.raises(ox.InputError, match=r"run\.onnxtrace' is damaged"):
            use()


def test_a_file_that_is_cut_while_it_is_open(tmp_path):
    ox.record(chain(), [np.ones(2**16, np.float32)]).save(path := tmp_path / "run.onnxtrace")
    trace = ox.open_trace(path)
    path.write_bytes(b"")
    with pytest.raises(ox.InputError, match="was overwritten"):
        trace["y"]


def test_text_from_a_file_cannot_steer_a_terminal(tmp_path):
    members = with_manifest(device=HOSTILE, notes=[HOSTILE])
    members["model.json"] = members["model.json"] | {"name": HOSTILE}
    error = members["run.json"]["error"] | {"message": HOSTILE}
    members["run.json"] = members["run.json"] | {"error": error}
    assert "\x1b" not in repr(ox.open_trace(rewritten(tmp_path / "run.onnxtrace", members)))
