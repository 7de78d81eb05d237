import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from onnxscope.runtime.sessions import openvino
from tests.support.comparing import culprits
from tests.support.models import branching, chain, failing, floats, normal, parse, single
from tests.support.networks import convolutional, transformer
from tests.support.runtimes import session_for

X = [floats(4, 12)]
HINT = "INFERENCE_PRECISION_HINT"
FLOAT32 = ox.OpenVinoDevice(properties={HINT: "f32"})  # The default depends on the processor.


def recorded(model, inputs):
    trace = ox.record(model, inputs, device=FLOAT32)
    assert not trace.notes  # Or it fell back on single nodes.
    return trace


@pytest.mark.parametrize("network", [convolutional, transformer])
def test_a_network_has_the_values_of_onnx_runtime_and_no_culprit(network):
    model, inputs = network()
    theirs, ours = recorded(model, inputs), ox.record(model, inputs)
    for name, value in ort_dump(model, inputs).items():
        np.testing.assert_allclose(theirs[name], value, rtol=1e-4, atol=1e-4, strict=True)
    assert ox.compare(theirs, ours).ok
    assert ox.compare(ours, theirs).ok


def test_minilm_has_no_culprit(real_model):
    path, inputs = real_model("minilm")
    theirs, ours = recorded(path, inputs), ox.record(path, inputs)
    assert ox.compare(theirs, ours).ok
    assert ox.compare(ours, theirs).ok


def test_minilm_has_no_culprit_in_the_precision_of_this_processor(real_model):
    path, inputs = real_model("minilm")
    theirs, ours = ox.record(path, inputs, device="openvino"), ox.record(path, inputs)
    assert ox.compare(theirs, ours).culprits == ox.compare(ours, theirs).culprits == []
    assert ox.compare(theirs, ours, allow="bfloat16").ok


def test_an_empty_constant_stays_empty():
    model = parse("""g (float[2] x) => (float[2] y) {
        none = Constant<value = int64[0] {}>()
        one = ConstantOfShape<value = float[1] {1}>(none)  y = Add(x, one) }""")
    trace = recorded(model, X)
    assert (trace["none"].shape, trace["y"].tolist()) == ((0,), [5, 13])


@pytest.mark.parametrize("name", ["openvino", "OpenVINO:cpu", ox.OpenVinoDevice()])
def test_steps_say_who_ran_them(name):
    trace = ox.record(chain(), X, device=name)
    assert {(step.device, step.kernel) for step in trace.steps} == {("openvino", "openvino")}
    assert not trace["a"].flags.writeable


def test_a_step_has_its_time():
    (step,) = recorded(*single("MatMul", [normal(128, 128)] * 2)).steps
    assert step.seconds > 0


def test_it_debugs_evaluates_and_sweeps():
    debugger = ox.debug(chain(), X, device=FLOAT32, node_by_node=True)
    debugger.resume()
    assert debugger.trace["y"].tolist() == [-3, -5]
    assert ox.Evaluator(chain(), device=FLOAT32).run(["y", "b"], X)[1].tolist() == [9, 25]
    assert ox.sweep(chain(), [X, [floats(1)]], candidate=pickle.loads(pickle.dumps(FLOAT32))).ok


def test_values_whose_names_it_merges_or_drops():
    model = parse("""g (float[2] x, float[2] unused, float[2] z) => (float[2] y) {
        kept = Dropout(x) same = Identity(kept) cast = Cast<to = 1>(same) y = Sub(cast, z) }""")
    trace = recorded(model, [floats(1, 2), floats(7, 7), floats(10, 20)])
    assert [trace[name].tolist() for name in ("kept", "same", "cast")] == [[1, 2]] * 3
    assert trace["y"].tolist() == [-9, -18]


@pytest.mark.parametrize(
    "dtype",
    [bool, np.int64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4],
)
def test_types_go_in_and_come_out(dtype):
    value = np.array([0, 1, -3]).astype(dtype)
    code = single("Identity", [value])[0].graph.input[0].type.tensor_type.elem_type
    wide = recorded(*single("Cast", [value], opset=21, to=1))["y0"]
    assert wide.tolist() == value.astype(np.float32).tolist()
    back = recorded(*single("Cast", [wide], opset=21, to=code))["y0"]
    assert (back.dtype, back.tobytes()) == (value.dtype, value.tobytes())


def test_integers_that_overflow_its_32_bits_are_a_finding():
    model, feeds = single("Add", [np.array([2**40, 1])] * 2)
    assert culprits(recorded(model, feeds), ox.record(model, feeds)) == ["y0"]


def test_the_branches_of_an_if_are_steps():
    trace = recorded(branching(), [[1, -2], True, False])
    assert trace["y"].tolist() == [1, -1]
    assert "subtract" in [step.node.name for step in trace.steps]


def test_a_failure_is_traced_to_its_node_in_plain_words():
    with pytest.warns(RuntimeWarning, match="block/bad"):
        trace = ox.record(failing(), [floats(-1, 2, 3)], device=FLOAT32)
    assert (trace.error.node.name, trace["a"].tolist()) == ("block/bad", [0, 2, 3])
    assert "[2,2] is incompatible" in str(trace.error)
    assert not any(noise in f"{trace.error} {trace.notes}" for noise in (".cpp", "opset1::"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("op_type", "value", "result"),
    [("Det", np.float32([[2, 0], [0, 3]]), 6), ("Identity", np.array(["é"], object), ["é"])],
)
def test_what_it_does_not_support_moves_to_the_next_device(op_type, value, result):
    trace = ox.record(*single(op_type, [value]), device=["openvino", "cpu"])
    assert (trace.steps[0].device, trace["y0"].tolist()) == ("cpu", result)


def test_details_have_the_arithmetic_in_effect():
    device = ox.OpenVinoDevice(
        properties={HINT: "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "ENABLE_CPU_PINNING": False}
    )
    details = ox.record(chain(), X, device=device).device_details
    assert (details["inference_precision"], "allow" in details) == ("float32", False)
    expected = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0", "ENABLE_CPU_PINNING": "NO"}
    assert expected.items() <= details["properties"].items()
    listed = ox.devices()["openvino"]
    assert listed["properties"].keys() >= {HINT, "DYNAMIC_QUANTIZATION_GROUP_SIZE"}
    assert json.loads(json.dumps(listed)) == listed


def test_half_precision_is_accepted_only_if_the_user_asked_for_it(monkeypatch):
    monkeypatch.setattr(openvino.OpenVinoRuntime, "_probe", lambda _: ("Xeon", {HINT: "bf16"}))
    default = ox.record(chain(), X, device="openvino")
    assert "allow" not in default.device_details
    assert f"computes in bfloat16. {FLOAT32} turns that off" in default.notes[0]
    asked = ox.record(chain(), X, device=ox.OpenVinoDevice(properties={HINT: "bf16"}))
    assert (asked.device_details["allow"], list(asked.notes)) == ("bfloat16", [])


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("openvino:TPU", '"TPU" name is not registered.* finds the devices .*CPU'),
        (ox.OpenVinoDevice(properties={"SPEED": 11}), "Unsupported property SPEED"),
    ],
)
def test_a_device_that_it_refuses(device, message):
    with pytest.raises(ox.DeviceError, match=message):
        ox.record(chain(), X, device=device)


@pytest.mark.parametrize(
    "settings", [{"device": None}, {"properties": "A=1"}, {"properties": {HINT: np.float32}}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ox.InputError, match=next(iter(settings))):
        ox.OpenVinoDevice(**settings)


def test_without_it_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setattr(openvino, "_core", openvino._core.__wrapped__)
    assert "the extra openvino" in ox.devices().unavailable["openvino"]


def test_a_users_own_device_of_that_name_wins(register):
    variants = []
    register("openvino", lambda path, *variant: variants.append(variant) or session_for(path))
    assert ox.record(chain(), X, device="openvino:TPU")["y"].tolist() == [-3, -5]
    assert "openvino" not in ox.devices()["openvino"]
    assert set(variants) == {("TPU",), ()}


def test_its_telemetry_is_never_imported(tmp_path):
    """A stand-in takes the package's place, so that a failure reports nothing to anybody."""
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry')")
    (home := tmp_path / "home").mkdir()
    code = """if True:
        import importlib.util, onnx, onnxscope
        onnxscope.record(onnx.helper.make_node("Neg", ["x"], ["y"]), [[1.0]], device="openvino")
        assert importlib.util.find_spec("openvino_telemetry")"""
    path = os.pathsep.join(map(str, (tmp_path, Path(ox.__file__).parent.parent)))
    environment = os.environ | {"HOME": str(home), "PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert list(home.iterdir()) == []
