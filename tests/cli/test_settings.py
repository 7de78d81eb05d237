import json

import numpy as np
import onnx
import pytest

import onnxscope as ox
from onnxscope.cli.settings import configured
from tests.support.models import cubing

pytestmark = pytest.mark.usefixtures("files")


def test_settings_reach_the_device(command, custom_op_library):
    onnx.save(cubing(), "cubing.onnx")
    status, printed, _ = command(
        f"run cubing.onnx -i x.npz -d ort --json -o y.npz --custom-op-library {custom_op_library} "
        "--optimization basic --threads 1 --disable-optimizer A --disable-optimizer B "
        "--config session.disable_prepacking=1 --provider-option flag=a=b"
    )
    expected = {
        "optimization": "basic",
        "threads": 1,
        "disabled_optimizers": ["A", "B"],
        "config": {"session.disable_prepacking": "1"},
        "options": {"flag": "a=b"},
    }
    assert (status, np.load("y.npz")["y"].tolist()) == (0, [-125, -2197])
    assert expected.items() <= json.loads(printed)["device_details"].items()


@pytest.mark.parametrize(
    "line",
    [
        "compare cubing.onnx cubed.npz -i x.npz -d ort",
        "sweep cubing.onnx x.npz -c ort -b ort --optimization all --optimization basic --workers 1",
    ],
)
def test_every_command_takes_a_library(line, command, custom_op_library):
    onnx.save(cubing(), "cubing.onnx")
    np.savez("cubed.npz", y=np.float32([-125, -2197]))
    assert command(f"{line} --custom-op-library {custom_op_library}")[0] == 0
    assert command(line)[0] != 0


def test_settings_go_to_each_device_that_takes_them():
    settings = {"optimization": ("all", "basic"), "options": {"a": "1", "cuda:b": "2"}}
    assert configured(["ort:cuda, cpu", "ort"], settings) == [
        [ox.OrtDevice("cuda", optimization="all", options={"a": "1", "b": "2"}), "cpu"],
        ox.OrtDevice("cpu", optimization="basic", options={"a": "1"}),
    ]


def test_properties_reach_openvino(command):
    _, printed, _ = command(
        "run model.onnx -d openvino --property EXECUTION_MODE_HINT=ACCURACY --json"
    )
    assert json.loads(printed)["device_details"]["properties"]["EXECUTION_MODE_HINT"] == "ACCURACY"


@pytest.mark.parametrize("side", ["float16", "a,b/model.onnx", "ort", "openvino:HETERO:GPU,CPU"])
def test_without_settings_a_side_stays_as_it_is(side):
    assert configured([side], {"optimization": (), "config": {}}) == [side]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run model.onnx --config a=1", "as a device"),
        ("sweep model.onnx x.npz -c float16 --optimization all", "as a device"),
        ("run model.onnx -d ort --property A=1", "needs OpenVINO as a device"),
        ("run model.onnx -d ort --provider-option cuda:a=1", "'cuda:a' is for a provider"),
        ("check model.onnx -d ort --config a", "not KEY=VALUE"),
        ("check model.onnx -d ort --custom-op-library absent.so", "absent.so' is no library"),
        ("run model.onnx -d ort --optimization 99", "'disabled', 'basic'"),
        ("run model.onnx -d ort --optimization all --optimization basic", "once for each model"),
    ],
)
def test_a_mistake_is_named(line, message, command):
    status, _, errors = command(line)
    assert (status, message in errors) == (2, True)
