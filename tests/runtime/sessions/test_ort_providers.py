"""Providers and releases of ONNX Runtime that are not installed, which its CPU stands in for."""

import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import onnxscope as ox
from onnxscope.runtime.sessions import ort_providers
from tests.support.models import chain, floats, parse

X = [floats(4, 12)]
CPU = "CPUExecutionProvider"


@pytest.fixture(autouse=True)
def uncached(monkeypatch):
    for name in ("_plugin_packages", "_register", "_preload_cuda"):
        monkeypatch.setattr(ort_providers, name, getattr(ort_providers, name).__wrapped__)
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)


@pytest.fixture
def posing(monkeypatch):
    """Return a function that makes the CPU pose as a provider, and lists the sessions."""
    session, start = onnxruntime.InferenceSession, onnxruntime.InferenceSession.__init__
    assignment = session.get_provider_graph_assignment_info

    def pose(name, built_in=True):
        given = []

        def starting(self, path, options, providers, **rest):
            given.append(SimpleNamespace(model=onnx.load(path), providers=providers))
            start(self, path, options, [CPU], **rest)

        def parts(self):
            return [SimpleNamespace(ep_name=name, get_nodes=p.get_nodes) for p in assignment(self)]

        monkeypatch.setattr(session, "__init__", starting)
        monkeypatch.setattr(session, "get_providers", lambda self: [name, CPU])
        monkeypatch.setattr(session, "get_provider_graph_assignment_info", parts)
        if built_in:
            monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [name, CPU])
        return given

    return pose


@pytest.mark.parametrize(
    ("provider", "spelled"),
    [
        ("OpenVINO", ["true", "false"]),
        ("Tensorrt", ["true", "false"]),
        ("Dml", ["true", "false"]),
        ("QNN", ["1", "0"]),
        ("CoreML", ["1", "0"]),
    ],
)
def test_each_provider_gets_truth_values_as_it_spells_them(provider, spelled, posing):
    given = posing(name := f"{provider}ExecutionProvider")
    ox.record(chain(), X, device=ox.OrtDevice(provider, options={"a": True, "b": False, "c": 1}))
    assert given[-1].providers == [(name, dict(zip("abc", [*spelled, "1"], strict=True)))]


@pytest.mark.parametrize("value", [True, "True", "true"])
def test_half_precision_is_asked_for_in_any_spelling(value, posing):
    posing("TensorrtExecutionProvider")
    device = ox.OrtDevice("trt", options={"trt_fp16_enable": value})
    assert ox.record(chain(), X, device=device).device_details["allow"] == "float16"


@pytest.mark.parametrize(
    ("provider", "options", "override", "cure"),
    [
        ("Tensorrt", {}, None, "NVIDIA_TF32_OVERRIDE=0"),
        ("Tensorrt", {}, "1", "NVIDIA_TF32_OVERRIDE=0"),
        ("Tensorrt", {}, "0", None),
        ("CUDA", {}, None, "'use_tf32': 0"),
        ("CUDA", {}, "0", None),
        ("CUDA", {"use_tf32": "False"}, None, None),
        ("OpenVINO", {}, None, None),
    ],
)
def test_tf32_is_on_unless_it_is_turned_off(provider, options, override, cure, posing, monkeypatch):
    posing(f"{provider}ExecutionProvider")
    if override:
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
    trace = ox.record(chain(), X, device=ox.OrtDevice(provider, options=options))
    assert trace.device_details["tf32"] is bool(cure)
    assert [cure in note for note in trace.notes] == ([True] if cure else [])


@pytest.mark.parametrize(("provider", "said"), [("CUDA", "no cuDNN\n"), ("QNN", "")])
def test_nvidias_libraries_are_loaded_off_standard_output(
    provider, said, posing, monkeypatch, capsys
):
    given = posing(f"{provider}ExecutionProvider")
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: given or print("no cuDNN"))
    ox.record(chain(), X, device=f"ort:{provider}")
    assert tuple(capsys.readouterr()) == ("", said)


def test_a_provider_is_not_asked_for_constants(posing):
    given = posing("OpenVINOExecutionProvider")
    model = parse("""g (float[2] x) => (float[2] y, int64 n) {
        c = Constant<value = float[2] {1, 2}>()
        n = Constant<value_int = 7>()
        y = Add(x, c) }""")
    trace = ox.record(model, X, device="ort:openvino")
    assert [trace[name].tolist() for name in "cny"] == [[1, 2], 7, [5, 14]]
    assert not trace.notes
    assert {o.name for each in given[1:] for o in each.model.graph.output} == {"y"}
    assert ox.Evaluator(model, device="ort:openvino").run(["n"], X) == [7]


@pytest.fixture
def plugin(posing, monkeypatch, tmp_path):
    """Return a function that installs onnxruntime_qnn with devices, and lists those chosen."""

    def install(*ep_options):
        posing("QNNExecutionProvider", built_in=False)
        offered, chosen = [], []
        devices = [
            SimpleNamespace(
                ep_name="QNNExecutionProvider",
                ep_options=options,
                device=SimpleNamespace(metadata={"Description": f"card {place}"}),
            )
            for place, options in enumerate(ep_options)
        ]
        (tmp_path / "onnxruntime_qnn.py").write_text("def get_library_path(): return 'qnn.so'")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(onnxruntime, "get_ep_devices", offered.copy)
        monkeypatch.setattr(
            onnxruntime, "register_execution_provider_library", lambda *_: offered.extend(devices)
        )
        monkeypatch.setattr(
            onnxruntime.SessionOptions,
            "add_provider_for_devices",
            lambda _, some, options: chosen.extend(map(devices.index, some)),
        )
        return chosen

    yield install
    sys.modules.pop("onnxruntime_qnn", None)


@pytest.mark.parametrize(
    ("ep_options", "options", "place"),
    [
        ([{}, {}], {}, 0),
        ([{}, {}], {"device_id": 1}, 1),
        ([{"device_id": "1"}, {"device_id": "0"}], {"device_id": "0"}, 1),
    ],
)
def test_a_plugin_runs_on_the_device_that_is_named(ep_options, options, place, plugin):
    chosen = plugin(*ep_options)
    trace = ox.record(chain(), X, device=ox.OrtDevice("qnn", options=options))
    assert (set(chosen), trace.device_details["hardware"]) == ({place}, f"card {place}")


def test_a_device_that_a_plugin_lacks_is_an_error(plugin):
    plugin({}, {})
    assert "ort:qnn" in ox.devices()
    with pytest.raises(ox.DeviceError, match=r"no device_id 2\. It has '0', '1'"):
        ox.record(chain(), X, device=ox.OrtDevice("qnn", options={"device_id": 2}))


@pytest.fixture
def release_1_22(monkeypatch):
    """Take away what ONNX Runtime has gained since."""
    levels = onnxruntime.GraphOptimizationLevel.__members__
    known = {name: level for name, level in levels.items() if name != "ORT_ENABLE_LAYOUT"}
    monkeypatch.setattr(onnxruntime, "__version__", "1.22.0")
    monkeypatch.setattr(onnxruntime, "GraphOptimizationLevel", SimpleNamespace(**known))
    monkeypatch.delattr(onnxruntime, "get_ep_devices")
    monkeypatch.delattr(onnxruntime, "register_execution_provider_library")
    monkeypatch.delattr(
        onnxruntime.capi.onnxruntime_inference_collection.Session,
        "get_provider_graph_assignment_info",
    )
    monkeypatch.delattr(onnxruntime.OrtValue, "tensor_size_in_bytes")


@pytest.mark.usefixtures("release_1_22")
def test_the_oldest_release_works():
    assert ox.devices()["ort:cpu"]["onnxruntime"] == "1.22.0"
    model = parse("g (bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }")
    assert ox.record(model, [np.array([1, 3], ml_dtypes.bfloat16)], device="ort")["y"][1] == 3
    model = parse("""g (float[2] x) => (float[2] y) <float two = {2}> {
        folded = Neg(two) y = Mul(x, folded) }""")
    trace = ox.record(model, X, device=ox.OrtDevice(optimization="all"))
    assert trace["y"].tolist() == [-8, -24]
    assert ["folded or rewrote" in step.note for step in trace.steps] == [True, False]
    with pytest.raises(ox.DeviceError, match=r"1\.22\.0 has no optimisation level 'layout'"):
        ox.record(model, X, device=ox.OrtDevice(optimization="layout"))


def test_an_older_release_is_named_and_leaves_the_cpu_alone(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.9.0")
    message = "needs ONNX Runtime 1.22 or later, and 1.9.0 is installed"
    with pytest.raises(ox.DeviceError, match=message):
        ox.record(chain(), X, device="ort")
    assert message in ox.devices().unavailable["ort"]
    assert not ort_providers.ort_schemas.__wrapped__()
    assert ox.record(chain(), X)["y"].tolist() == [-3, -5]
