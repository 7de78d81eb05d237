import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope as ox
from tests.support.models import failing

pytestmark = pytest.mark.usefixtures("files")


def test_it_saves_a_trace_named_after_the_model(command):
    status, printed, errors = command("run model.onnx -i x.npz")
    assert (status, printed.splitlines()[-1], errors) == (0, "Saved model.onnxtrace", "")
    assert ox.open_trace("model.onnxtrace")["y"].tolist() == [-3, -5]


def test_options_reach_the_run(command):
    command("run model.onnx -i x.npz -p FLOAT16 --keep-float32 tail -o half --weights reference")
    half = ox.open_trace("half")
    assert (half["b"].dtype, half["c"].dtype) == (np.float16, np.float32)
    summary = json.loads(command("run model.onnx -i half -d ort:qnn,ort --json")[1])
    assert (summary["device"], summary["outputs"]) == ("ort:cpu", {"y": "f32[2]"})
    assert "Not 'ort:qnn'" in summary["notes"][0]


def test_limits_reach_the_run(command):
    status, printed, _ = command("run model.onnx --max-events 4 --memory-limit 1e6")
    assert (status, "passed 4 events" in printed) == (1, True)


def test_it_exports(command):
    assert command("run model.onnx -i x.npz -o v.npz -o t.json -o case/")[0] == 0
    assert np.load("v.npz")["c"].tolist() == [3, 5]
    assert len(json.loads(Path("t.json").read_text())["traceEvents"]) == 5
    assert command("compare case/model.onnx case")[0] == 0


def test_a_failure_is_a_finding_that_is_told_once_and_saved(command):
    onnx.save(failing(), "bad.onnx")
    status, printed, errors = command("run bad.onnx -i x.npz")
    assert (status, printed.count("block/bad"), errors) == (1, 1, "")
    assert ox.open_trace("bad.onnxtrace").error.node.name == "block/bad"
    summary = json.loads(command("run bad.onnx -i x.npz --json")[1])
    assert (summary["ok"], summary["error"]["node"]) == (False, "block/bad")
