import gc
import sys

import numpy as np
import pytest

import onnxscope as ox
from benchmarks.miscompilations import WrongFusion
from tests.support.models import HOSTILE, chain, floats, hostile, looping, normal
from tests.view.inspector.support import copy, inspecting, value_of
from tests.view.support import Viewer


def run(text):
    """Where no variable names a result, or even the package."""
    return eval(text, {}).tolist()


@pytest.mark.parametrize("order", [1, -1])
def test_either_side_of_a_comparison_that_has_no_name(order, device):
    sides = ox.record(chain(), [[4]], device=device), {"b": [16.0]}
    viewer = Viewer(ox.compare(*sides[::order]))
    assert [run(copy(viewer, "b", side)) for side in ("actual", "expected")] == [[9], [16]][::order]


def test_the_optimised_result_of_a_wrong_fusion(register):
    register("npu", WrongFusion(["b"], 2.0))
    viewer = Viewer(ox.compare(*(ox.record(chain(), [[4]], device=d) for d in ("npu", "cpu"))))
    assert [run(copy(viewer, side=side)) for side in ("actual", "expected")] == [[6], [3]]


def test_a_weight_an_item_and_a_hostile_name():
    viewer = Viewer(chain())
    assert run(copy(viewer, "two")) == 2
    viewer.send("value", "b")
    assert value_of(viewer)["copies"] is None
    _, viewer = inspecting([floats(1), floats(2, 3)])
    viewer.send("open_item", [1])
    assert run(copy(viewer)) == [2, 3]
    viewer = Viewer(ox.record(hostile(), [[4]]))
    text = copy(viewer, HOSTILE)
    assert (text.isprintable(), run(text)) == (True, [9])


def test_the_text_keeps_its_numbers_when_the_debugger_moves_on():
    debugger = ox.debug(looping(), [[1, 3], 4])
    debugger.goto(7)  # Between the two nodes of iteration 2.
    text = copy(viewer := Viewer(debugger), "w")
    debugger.goto(9)
    gc.collect()
    assert (run(text), run(copy(viewer, "w"))) == ([8, 24], [16, 48])


def test_the_slice_and_the_element_are_those_on_screen():
    _, viewer = inspecting(x := normal(2, 4, 5, 6))
    viewer.send("focus", [1, 2, 3, 4])
    assert run(copy(viewer, part="element")) == x[1, 2, 3, 4]
    assert run(copy(viewer, part="slice")) == x[1, 2].tolist()
    viewer.send("plane", [3, 1])
    assert run(copy(viewer, part="slice")) == x[1, :, 3].T.tolist()
    viewer.send("channels", True)
    assert run(copy(viewer, part="slice")) == np.einsum("rhc->hcr", x[1]).tolist()


def test_a_value_lasts_as_long_as_its_widget_and_then_is_an_error():
    text = copy(Viewer(ox.record(chain(), [[4]])), "b")
    gc.collect()
    other = Viewer(ox.record(chain(), [[5]]))
    assert run(copy(other, "b")) == [11]
    with pytest.raises(ox.InputError, match="Copy the value again"):
        run(text)
    other.presenter.handle("copy", text)
    assert "changed as it was copied" in other.screen["controls"]["message"]


def test_the_package_is_called_what_the_user_calls_it(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "scope", ox, raising=False)
    assert copy(Viewer(chain()), "two").startswith("scope.copied('two @")
