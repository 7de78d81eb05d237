import json
import sys

import pytest

import onnxscope as ox
from tests.support.models import chain


@pytest.mark.parametrize("name", ["tpu", "cuda:x", "cuda:", "cpu:1", "", None, ["cpu", "tpu"]])
def test_an_unknown_device(name):
    with pytest.raises(ox.DeviceError, match=r"Unknown device .* 'ort:<provider>'"):
        ox.record(chain(), device=name)


def test_without_cupy_the_error_names_the_cure(no_cupy):
    with pytest.raises(ox.DeviceError, match="extra cuda12 or cuda13"):
        ox.record(chain(), device="cuda")


def test_without_onnx_runtime_the_error_names_the_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ox.DeviceError, match="the extra ort"):
        ox.record(chain(), device="ort")


def test_a_list_takes_the_first_that_works_and_says_why_not_the_others(no_cupy):
    with pytest.warns(RuntimeWarning, match="Running on ort:cpu") as caught:
        trace = ox.record(chain(), [[4, 12]], device=["cuda", "ort:qnn", "ort", "cpu"])
    assert (trace.device, trace["y"].tolist()) == ("ort:cpu", [-3, -5])
    (note,) = trace.notes
    assert note.split() == str(caught[0].message).split()
    assert "Not 'cuda': Device 'cuda' needs CuPy" in note
    assert "Not 'ort:qnn'" in note
    assert "Running on ort:cpu" in repr(trace)


@pytest.mark.filterwarnings("error")
def test_a_list_whose_first_device_works_says_nothing(no_cupy):
    assert list(ox.record(chain(), device=["cpu", "cuda"]).notes) == []


@pytest.mark.parametrize("start", [ox.Evaluator, ox.debug])
def test_a_list_is_taken_wherever_a_device_is(start, no_cupy):
    with pytest.warns(RuntimeWarning, match=r"Running on cpu\.\s+Not 'cuda'"):
        start(chain(), device=("cuda", "cpu"))


def test_a_list_of_which_none_works_gives_every_reason(no_cupy):
    with pytest.raises(ox.DeviceError, match=r"(?s)None of.*needs CuPy.*Install onnxruntime-qnn"):
        ox.record(chain(), device=["cuda", "ort:qnn"])
    with pytest.raises(ox.DeviceError, match="list of devices is empty"):
        ox.record(chain(), device=[])


def test_devices_lists_what_works_and_why_the_rest_does_not(no_cupy):
    import onnxruntime

    found = ox.devices()
    assert list(found)[:2] == ["cpu", "ort:cpu"]
    assert found["ort:cpu"]["onnxruntime"] == onnxruntime.__version__
    assert "needs CuPy" in found.unavailable["cuda"]
    assert len(repr(found).splitlines()) == len(found) + len(found.unavailable)
    assert json.loads(json.dumps(dict(found))) == dict(found)
    for name in found:
        assert ox.record(chain(), [[4]], device=name)["y"].tolist() == [-3]
