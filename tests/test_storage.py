"""A comparison has its own copy of the caller's arrays, and copies need little memory."""

import multiprocessing
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope as ox
from onnxscope.storage import Storage
from onnxscope.values import BFLOAT16
from tests.support.models import chain, counting_up, floats, normal


class Tensor:
    """Of another library, with NumPy's view of the same memory."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize("size", [4, 1000])
@pytest.mark.parametrize("lend", [np.asarray, read_only, memoryview, Tensor, lambda a: (a,)])
def test_a_reused_buffer_changes_neither_a_report_nor_a_debugger(tmp_path, lend, size):
    trace = ox.record(counting_up(1), [x := normal(size)])
    buffer = x + 2
    comparison = ox.compare(trace, {"v1": lend(buffer)})
    debugger = ox.debug(counting_up(1), [x], expected={"v1": lend(buffer)})
    buffer[:] = x + 1
    debugger.resume()
    assert not debugger.comparison.ok
    comparison.culprits[0].export(tmp_path)
    expected = onnx.load_tensor(tmp_path / "test_data_set_0/output_0.pb")
    assert np.array_equal(onnx.numpy_helper.to_array(expected), x + 2)


def test_a_reused_mask_does_not_count_after_an_edit():
    mask = np.array([1, 0])
    debugger = ox.debug(chain(), [[4, 12]], expected={"y": floats(-3, 0)}, mask={"y": mask})
    mask[:] = 1
    debugger.step()
    debugger.set_value("a", floats(8, 24))
    debugger.resume()
    assert debugger.comparison.ok


@pytest.mark.parametrize("in_memory", [0, 2**25])
@pytest.mark.parametrize(
    "array",
    [
        normal(40, 50).T[::2],
        normal(40, 50).astype(BFLOAT16),
        normal(2000) > 0,
        np.broadcast_to(np.int8(7), (3, 2**21)),
        np.array(["a", "b"] * 200, object),
        np.zeros((0, 3)),
    ],
)
def test_a_copy_is_equal_and_read_only(array, in_memory, monkeypatch):
    monkeypatch.setattr("onnxscope.storage._IN_MEMORY", in_memory)
    copy = Storage().copy(array, "it")
    assert np.array_equal(copy, array)
    assert (copy.dtype, copy.flags.writeable) == (array.dtype, False)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_does_not_write_over_its_parents_copies(monkeypatch):
    monkeypatch.setattr("onnxscope.storage._IN_MEMORY", 0)
    storage, fork = Storage(), multiprocessing.get_context("fork")
    storage.copy(normal(1000), "it")
    turn = fork.Event()
    child = fork.Process(target=lambda: turn.wait() and storage.copy(np.zeros(1000), "it"))
    child.start()
    ours = storage.copy(np.ones(1000), "it")
    turn.set()
    child.join()
    assert (child.exitcode, ours.all()) == (0, True)


def test_reading_a_large_trace_takes_less_memory_than_the_trace(tmp_path):
    ox.record(counting_up(31), [np.zeros(2**20, np.float32)]).save(tmp_path / "t.onnxtrace")
    code = """
import re, sys, onnxscope as ox
def held(): return int(re.search(r"RssAnon:(.*)kB", open("/proc/self/status").read())[1]) // 1024
trace, before = ox.open_trace(sys.argv[1]), held()
values = [*trace.values()]
open(sys.argv[1], "w").close()
assert sum(value.max() for value in values) == 497
print(held() - before)"""
    command = [sys.executable, "-c", code, tmp_path / "t.onnxtrace"]
    assert int(subprocess.check_output(command, cwd=Path(__file__).parents[1])) < 48  # MiB, of 128.
