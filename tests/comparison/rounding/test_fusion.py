"""A compiler may compute a value from others than the operands that it shows."""

import numpy as np
import onnx.reference
import pytest

import onnxscope as ox
from onnxscope.runtime.sessions.registered import RegisteredRuntime
from tests.support.comparing import culprits
from tests.support.models import normal, weighted

MODEL = weighted(
    """g (float[64, 64] x) => (float[64, 64] y) {
    mean = ReduceMean(x, last) centred = Sub(x, mean) y = Div(centred, three) }""",
    last=np.array([-1]),
    three=np.float32(3),
)
INPUTS = {"x": normal(64, 64) + 10}


@pytest.fixture
def blamed(register, monkeypatch):
    """Return a function that gives the culprits of a runtime whose y comes straight from x."""

    def run(spoil, fuses_exposed=True):
        class Fusing(onnx.reference.ReferenceEvaluator):
            def run(self, names, feeds):
                values = dict(zip(names, super().run(names, feeds), strict=True))
                if "x" in feeds and "y" in values:
                    x = feeds["x"].astype(np.float64)
                    values["y"] = np.float32((x - x.mean(-1, keepdims=True)) / 3)
                return [values[name] * np.float32(spoil.get(name, 1)) for name in names]

        register("npu", Fusing)
        monkeypatch.setattr(
            RegisteredRuntime, "details", lambda _: {"fuses_exposed": fuses_exposed}
        )
        theirs, ours = (ox.record(MODEL, INPUTS, device=device) for device in ("npu", "cpu"))
        assert culprits(theirs, ours) == culprits(ours, theirs)
        return culprits(ours, theirs)

    return run


def test_a_value_that_follows_from_earlier_ones_is_sound(blamed):
    assert blamed({}) == []


def test_but_only_in_a_runtime_that_fuses_what_it_shows(blamed):
    assert blamed({}, fuses_exposed=False) == ["y"]


@pytest.mark.parametrize("name", ["y", "centred"])
def test_a_small_fault_in_or_beside_the_fused_kernel_is_found(name, blamed):
    assert blamed({name: 1.0002}) == [name]
