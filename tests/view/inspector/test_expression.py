import sys

import numpy as np
import onnx
import pytest

import onnxscope as ox
from tests.support.models import HOSTILE, chain, floats, hostile, looping, parse
from tests.view.inspector.support import inspecting, value_of
from tests.view.support import Viewer


@pytest.fixture
def variables(monkeypatch):
    """Set variables as a notebook's cell would."""
    main = sys.modules["__main__"]
    return lambda **held: [monkeypatch.setattr(main, *item, False) for item in held.items()]


def expression(viewer, name):
    viewer.send("value", name)
    return value_of(viewer)["expression"]


def test_the_users_own_variable_is_named(variables):
    trace, debugger = ox.record(chain(), [[4]]), ox.debug(chain(), [[4]])
    assert expression(Viewer(trace), "b") == "trace['b']"
    assert expression(Viewer(debugger), "x") == "debugger.values['x']"
    variables(_=debugger, _3=trace, other=ox.record(chain(), [[5]]), gpu=trace, _7=debugger)
    assert expression(Viewer(ox.compare(trace, {"b": [1.0]})), "b") == "gpu['b']"
    assert expression(Viewer(debugger), "x") == "_7.values['x']"
    assert expression(Viewer(debugger), "b") is None


def test_a_hostile_name_is_quoted():
    trace = ox.record(hostile(), [[4]])
    code = expression(Viewer(trace), HOSTILE)
    assert code.isprintable()
    assert eval(code, {"trace": trace}) == 9


def test_a_value_of_a_body_is_that_of_the_iteration_on_screen(variables):
    inputs = [[1, 3], 4]
    trace, debugger = ox.record(looping(), inputs), ox.debug(looping(), inputs)
    variables(trace=trace, debugger=debugger)
    for subject in (trace, debugger):
        viewer = Viewer(subject)
        viewer.send("seek", 7)  # Between the two nodes of iteration 2.
        for name, wanted in (("v", [4, 12]), ("w", [8, 24]), ("two", 2)):
            found = eval(expression(viewer, name), {"trace": trace, "debugger": debugger})
            assert found.tolist() == wanted


def test_a_value_that_a_function_cannot_see_comes_from_the_trace():
    model = parse(
        """g (float[1] x) => (float[1] y) { a = Neg(x)  y = local.F(a) }
        <domain: "local", opset_import: ["": 20]> F (x) => (b) { b = Abs(x) }""",
        domains=', "local": 1',
    )
    debugger = ox.debug(model, [[5]])
    debugger.goto(2)
    viewer = Viewer(debugger)
    assert eval(expression(viewer, "x"), {"debugger": debugger}) == -5
    viewer.send("body", None)
    assert eval(expression(viewer, "x"), {"debugger": debugger}) == 5
    assert not value_of(viewer)["editable"]


def test_an_item_and_a_weight_of_a_model_that_is_not_running():
    debugger, viewer = inspecting([floats(1), floats(2, 3)])
    viewer.send("open_item", [1])
    assert eval(value_of(viewer)["expression"], {"debugger": debugger}).tolist() == [2, 3]
    code = expression(Viewer(chain()), "two")
    assert eval(code, {"onnx": onnx, "model": chain()}) == np.float32(2)
