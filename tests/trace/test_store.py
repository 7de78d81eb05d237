import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import onnxscope as ox
from tests.support.files import full_disk
from tests.support.models import chain, counting_up, looping
from tests.support.networks import convolutional, transformer
from tests.support.node_cases import cases_by_operator, chosen
from tests.trace.file.support import contents, plain, reopened

MIB = 2**18  # So many float32.


def values_of(trace):
    return [(plain(dict(step.inputs)), plain(dict(step.outputs))) for step in trace.steps]


def open_files(folder):
    links = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
    return [link for link in links if link.startswith(str(folder))]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("options", [{}, {"precision": "float16"}, {"device": "ort"}])
@pytest.mark.parametrize("network", [convolutional, transformer])
def test_spilling_changes_no_bit(network, options, folder):
    whole, spilled = (ox.record(*network(), memory_limit=n, **options) for n in (None, 0))
    assert open_files(folder)
    assert values_of(spilled) == values_of(whole)
    assert {(type(v), v.flags.writeable) for v in spilled.values()} == {(np.ndarray, False)}
    assert str(spilled.health()) == str(whole.health())
    assert ox.compare(spilled, whole).ok
    assert contents(reopened(spilled, folder)) == contents(spilled)


@pytest.mark.filterwarnings("ignore")
def test_onnxs_cases_give_the_same_with_every_value_spilled(pytestconfig, monkeypatch):
    monkeypatch.setattr("onnxscope.trace.store._SMALL", 1)
    for operator in cases_by_operator():
        for case in chosen(operator, pytestconfig):
            whole, spilled = (ox.record(case, memory_limit=limit) for limit in (None, 0))
            assert values_of(spilled) == values_of(whole), case.name


def test_a_debugger_goes_back_and_forks_over_spilled_values(folder):
    debugger = ox.debug(counting_up(6), [np.zeros(MIB, np.float32)], memory_limit=2**21)
    debugger.resume()
    debugger.goto(3)
    assert (debugger.values["v2"][-1], bool(open_files(folder))) == (2, True)
    debugger.set_value("v3", np.full(MIB, 10, np.float32))
    debugger.resume()
    assert [debugger.trace[name][-1] for name in ("v1", "v6")] == [1, 13]


def test_nothing_is_spilled_below_the_limit_and_files_go_with_the_trace(folder):
    inputs = [np.zeros(MIB, np.float32)]
    roomy = ox.record(counting_up(4), inputs, memory_limit=2**23)
    assert (open_files(folder), roomy["v4"][0]) == ([], 4)
    tight = ox.record(counting_up(4), inputs, memory_limit=2**21)
    assert open_files(folder)
    del tight
    assert open_files(folder) == list(folder.iterdir()) == []


@pytest.mark.parametrize("other", ["dump", "trace"])
def test_files_go_with_a_trace_that_was_compared(folder, other):
    inputs = [np.zeros(MIB, np.float32)]
    trace = ox.record(counting_up(4), inputs, memory_limit=2**21)
    expected = {"v2": inputs[0]} if other == "dump" else ox.record(counting_up(4), inputs)
    gc.disable()
    try:
        comparison = ox.compare(trace, expected)
        del trace
        assert comparison.to_json()
        assert open_files(folder)
        del comparison
        assert open_files(folder) == []
    finally:
        gc.enable()


def test_values_that_a_gpu_gives_up_go_on_to_the_disk(cuda, folder):
    import cupy

    (pool := cupy.get_default_memory_pool()).set_limit(size=pool.total_bytes() + 2**23)
    try:
        model = counting_up(pool.total_bytes() // 2**20 + 24)
        trace = ox.record(model, [np.zeros(MIB, np.float32)], device=cuda, memory_limit=2**22)
    finally:
        pool.set_limit(size=0)
    assert open_files(folder)
    assert [trace[f"v{i}"][-1] for i in range(25)] == list(range(25))


def test_a_full_disk_ends_the_run_and_keeps_the_trace_so_far():
    with full_disk(2**20), pytest.warns(RuntimeWarning, match="too large.*TMPDIR.*memory_limit"):
        trace = ox.record(counting_up(9), [np.zeros(MIB, np.float32)], memory_limit=2**22)
    assert (trace.error.node.outputs, trace["v4"][-1]) == (("v5",), 4)


def test_recording_and_comparing_stay_far_below_the_size_of_the_traces():
    code = """
import re, numpy as np, onnxscope as ox
from tests.support.models import counting_up
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
model, x = counting_up(128), np.zeros(2**20, np.float32)
ox.compare(ox.record(model, [x[:9]]), ox.record(model, [x[:9] + 1]))
before = peak()
a, b = (ox.record(model, [x + start], memory_limit=2**25) for start in (0, 1))
recorded = peak()
assert not ox.compare(a, b).ok and a.health().ok and sum(v.max() for v in a.values()) == 8257
print(recorded - before, peak() - before)"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    assert max(map(int, output.split())) < 96  # MiB, of 1,024.


def test_an_endless_loop_stops_at_the_limit_on_events():
    with pytest.warns(RuntimeWarning, match="passed 1,000 events.*raise max_events"):
        trace = ox.record(looping(), [[1, 1], 2**62], max_events=1000)
    assert 1000 < len(trace.events) < 1010
    assert trace.steps[1].outputs["w"].tolist() == [2, 2]
    debugger = ox.debug(looping(), [[1, 1], 2**62], max_events=100)
    debugger.resume()
    assert "max_events" in str(debugger.error)


@pytest.mark.parametrize("option", ["memory_limit", "max_events"])
@pytest.mark.parametrize("limit", [-1, "1 GB", True, float("nan")])
def test_a_limit_is_a_number(option, limit):
    with pytest.raises(ox.InputError, match=f"{option} is a number of"):
        ox.record(chain(), **{option: limit})
