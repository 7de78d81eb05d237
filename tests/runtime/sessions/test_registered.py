import numpy as np
import onnx.reference
import pytest

import onnxscope as ox
from onnxscope.runtime.sessions import registered
from tests.support.comparing import culprits, verdicts
from tests.support.models import chain, looping
from tests.support.runtimes import rewriting, session_for

X = [[4, 12]]


def root_becomes_log(graph):
    for node in graph.node:
        if node.op_type == "Sqrt":
            node.op_type = "Log"


def test_a_registered_runtime_records_steps_and_evaluates(register):
    register("Reference", onnx.reference.ReferenceEvaluator)
    trace = ox.record(chain(), X, device="reference")
    assert {name: trace[name].tolist() for name in "ay"} == {"a": [8, 24], "y": [-3, -5]}
    assert {(step.device, step.kernel) for step in trace.steps} == {("reference", "reference")}
    assert set(verdicts(trace, ox.record(chain(), X)).values()) == {"match"}
    assert ox.Evaluator(chain(), device="REFERENCE").run(["b"], X)[0].tolist() == [9, 25]
    assert "reference" in ox.devices()
    debugger = ox.debug(looping(), [[1, -2], 2], device="reference")
    debugger.resume()
    assert debugger.trace["y"].tolist() == [-4, -8]


def test_a_variant_is_passed_on(register):
    variants = set()
    register("vino", lambda path, variant: variants.add(variant) or session_for(path))
    assert ox.record(chain(), X, device="vino:GPU.1").device == "vino:GPU.1"
    assert variants == {"GPU.1"}


@pytest.mark.parametrize("only_in_a_whole_model", [False, True])
def test_a_fault_of_the_runtime_is_blamed_on_its_node(only_in_a_whole_model, register):
    def spoil(graph):
        if len(graph.node) > 1 or not only_in_a_whole_model:
            root_becomes_log(graph)

    register("npu", rewriting(spoil))
    theirs, ours = ox.record(chain(), X, device="npu"), ox.record(chain(), X)
    assert culprits(theirs, ours) == culprits(ours, theirs) == ["c"]
    assert "Actual ran on npu, and expected on cpu." in str(ox.compare(theirs, ours))


def test_results_are_copied_from_buffers_that_the_runtime_reuses(register):
    class Reusing:
        buffer = np.zeros(2, np.float32)

        def __init__(self, path):
            self.session = session_for(path)

        def run(self, names, feeds):
            (self.buffer[:],) = self.session.run(names, feeds)
            return [self.buffer]

    register("npu", Reusing)
    debugger = ox.debug(chain(), X, device="npu")
    debugger.resume()
    assert [debugger.trace[name].tolist() for name in "ab"] == [[8, 24], [9, 25]]


def test_a_runtime_that_does_not_work_is_refused_at_once(register):
    class Mute:
        def run(self, names, feeds):
            return {}

    register("mute", lambda path: Mute())
    with pytest.raises(ox.DeviceError, match=r"mute cannot add two numbers: .* a list of 1 values"):
        ox.record(chain(), device="mute")
    assert "cannot add" in ox.devices().unavailable["mute"]


@pytest.mark.parametrize(
    ("name", "opener", "message"),
    [
        ("CUDA", session_for, "built in"),
        ("a:b", session_for, "letters, digits"),
        (None, session_for, "letters, digits"),
        ("npu", "npu.open", "needs a function"),
    ],
)
def test_bad_registrations(name, opener, message, register):
    with pytest.raises(ox.InputError, match=message):
        register(name, opener)


def test_an_installed_package_adds_a_device_by_an_entry_point(tmp_path, monkeypatch):
    (folder := tmp_path / "npu-1.0.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: npu\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(
        "[onnxscope.devices]\nnpu = onnx.reference:ReferenceEvaluator\nbroken = absent:open\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registered, "_installed", registered._installed.__wrapped__)
    assert ox.record(chain(), X, device="npu")["y"].tolist() == [-3, -5]
    with pytest.raises(ox.DeviceError, match="'broken' cannot be loaded: No module named 'absent'"):
        ox.record(chain(), device="broken")
