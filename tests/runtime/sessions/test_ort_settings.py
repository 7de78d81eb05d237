import pickle
import re
from pathlib import Path

import onnx
import onnxruntime
import pytest

import onnxscope as ox
from tests.support.comparing import verdicts
from tests.support.models import chain, cubing, floats, normal, weighted

X = [floats(1, 2)]


@pytest.fixture
def operators(monkeypatch, tmp_path):
    """Return a function from settings to the operators that ONNX Runtime makes of a small model."""
    start, optimised = onnxruntime.InferenceSession, tmp_path / "optimised.onnx"

    def saving(path, options, *rest, **keywords):
        options.optimized_model_filepath = str(optimised)
        return start(path, options, *rest, **keywords)

    def made(**settings):
        model = weighted(
            """g (float[2, 2] x) => (float[2, 2] y) {
                same = Identity(x) product = MatMul(same, w) y = Add(product, b) }""",
            w=normal(2, 2),
            b=normal(2),
        )
        ox.Evaluator(model, device=ox.OrtDevice(**settings)).run(None, [normal(2, 2)])
        return [node.op_type for node in onnx.load(optimised).graph.node]

    monkeypatch.setattr(onnxruntime, "InferenceSession", saving)
    return made


def test_transformers_and_rewrite_rules_are_disabled_by_name(operators):
    assert operators() == ["Gemm"]
    assert operators(disabled_optimizers=["MatMulAddFusion"]) == ["MatMul", "Add"]
    assert operators(disabled_optimizers=["EliminateIdentity"]) == ["Identity", "Gemm"]


def test_optimizers_that_an_entry_disables_stay_so_beside_others(operators):
    config = {"optimization.disable_specified_optimizers": "MatMulAddFusion"}
    assert operators(config=config) == ["MatMul", "Add"]
    both = operators(config=config, disabled_optimizers=["EliminateIdentity"])
    assert both == ["Identity", "MatMul", "Add"]


@pytest.mark.parametrize("node_by_node", [False, True])
def test_entries_reach_every_session(node_by_node):
    device = ox.OrtDevice(config={"session.load_model_format": "ORT"})
    with pytest.raises(ox.DeviceError, match="ORT model"):
        ox.record(chain(), X, device=device, node_by_node=node_by_node)


def test_settings_are_recorded_and_saved(custom_op_library, tmp_path):
    device = ox.OrtDevice(
        config={"session.disable_prepacking": True},
        custom_op_libraries=[custom_op_library],
        disabled_optimizers=["GeluFusionL2"],
    )
    ox.record(cubing(), X, device=device).save(tmp_path / "run.onnxtrace")
    details = ox.open_trace(tmp_path / "run.onnxtrace").device_details
    assert details["config"] == {"session.disable_prepacking": "1"}
    assert details["custom_op_libraries"] == [str(custom_op_library)]
    assert details["disabled_optimizers"] == ["GeluFusionL2"]


def test_a_device_is_a_value_that_travels():
    config, names = {"a": 1}, ["GeluFusionL2"]
    device = ox.OrtDevice(config=config, custom_op_libraries=["ops.so"], disabled_optimizers=names)
    config.clear()
    names.clear()
    assert {pickle.loads(pickle.dumps(device))} == {device}
    assert repr(device) == (
        f"OrtDevice('cpu', config={{'a': 1}}, custom_op_libraries={(str(Path.cwd() / 'ops.so'),)}, "
        "disabled_optimizers=('GeluFusionL2',))"
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"config": "a=1"},
        {"config": {"": 1}},
        {"options": {3: 1}},
        {"custom_op_libraries": "ops.so"},
        {"custom_op_libraries": [None]},
        {"disabled_optimizers": "GeluFusionL2"},
        {"disabled_optimizers": ["GeluFusionL2,NchwcTransformer"]},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ox.InputError, match=next(iter(settings))):
        ox.OrtDevice(**settings)


@pytest.mark.parametrize("path", ["absent.so", __file__])
def test_a_library_that_cannot_be_loaded_is_named(path):
    with pytest.raises(ox.DeviceError, match=f"{re.escape(path)}' is no library"):
        ox.record(chain(), X, device=ox.OrtDevice(custom_op_libraries=[path]))


@pytest.fixture
def device(custom_op_library):
    return ox.OrtDevice(custom_op_libraries=[custom_op_library])


@pytest.mark.parametrize("node_by_node", [False, True])
def test_a_custom_operator_is_recorded(device, node_by_node):
    trace = ox.record(cubing(), X, device=device, node_by_node=node_by_node)
    assert (trace["b"].tolist(), trace["y"].tolist()) == ([8, 27], [-8, -27])
    assert len(trace.notes) == node_by_node


def test_a_custom_operator_is_debugged(device):
    debugger = ox.debug(cubing(), X, device=device)
    debugger.step()
    debugger.set_value("a", floats(4, 5))
    debugger.resume()
    assert debugger.trace["y"].tolist() == [-64, -125]


def test_a_custom_operator_is_checked_against_a_kernel_of_the_users(device):
    theirs = ox.record(cubing(), X, device=device)
    right, wrong = (
        ox.record(cubing(), X, new_ops={"test.custom.Cube": kernel})
        for kernel in (lambda x: x**3, lambda x: x**2)
    )
    assert ox.compare(theirs, right).ok
    assert ox.compare(right, theirs).ok
    for sides in ((theirs, wrong), (wrong, theirs)):
        assert verdicts(*sides)["b"] == "culprit"


def test_a_custom_operator_is_swept(device):
    baseline = {"new_ops": {"test.custom.Cube": lambda x: x * abs(x) * x}}
    result = ox.sweep(cubing(), [X, [floats(-3, 0)]], candidate=device, baseline=baseline)
    assert [sample.culprit is not None for sample in result.samples] == [False, True]
