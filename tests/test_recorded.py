import pytest

import onnxscope as ox
from tests.support.models import chain


@pytest.fixture
def trace():
    return ox.record(chain(), {"x": [4, 12]})


def test_it_maps_every_name_to_its_value(trace):
    assert list(trace) == ["two", "one", "x", "a", "b", "c", "y"]
    assert trace["b"].tolist() == [9, 25]
    assert trace.get("z") is None
    assert list(trace.outputs) == ["y"]
    assert trace.error is None
    assert repr(trace) == "Trace of chain on cpu: 4 steps, 7 values\n  y: f32[2]"


def test_an_unknown_name_is_both_our_error_and_a_key_error(trace):
    with pytest.raises(KeyError, match="Did you mean 'two'") as caught:
        trace["tow"]
    assert isinstance(caught.value, ox.OnnxScopeError)


def test_it_is_read_only(trace):
    assert not any(value.flags.writeable for value in trace.values())
    with pytest.raises(TypeError):
        trace["a"] = 0


def test_it_equals_only_itself(trace):
    other = ox.record(chain(), {"x": [4, 12]})
    assert trace != other
    assert len({trace, trace, other}) == 2


def test_a_step_holds_its_operands_and_results(trace):
    step = trace.steps[1]
    assert (step.node.name, step.frames, step.device) == ("head/shift", (), "cpu")
    assert {name: value.tolist() for name, value in step.inputs.items()} == {"a": [8, 24], "one": 1}
    assert step.outputs["b"] is trace["b"]
    assert [event.node for event in trace.events if event.node] == [s.node for s in trace.steps]
