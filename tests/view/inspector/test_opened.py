"""The local and the total error, each with its own worst element."""

import numpy as np
import pytest

import onnxscope as ox
from tests.support.models import parse
from tests.view.inspector.support import cells, copy, value_of
from tests.view.support import Viewer

MODEL = "g (float[16] x) => (float[16] y) { a = Neg(x)  b = Add(a, a)  y = Neg(b) }"
X = np.ones(16, np.float32)


def two_faults():
    """The other side is off by 1 at a[3], and then by 0.125 more at y[11]."""
    a = -X
    a[3] -= 1
    y = -(a + a)
    y[11] += 0.125
    return {"a": a, "b": a + a, "y": y}


def shown(viewer):
    value = value_of(viewer)
    gaps = cells(value["closeUp"]["picture"]["whole"], "difference").ravel()
    assert value["closeUp"]["index"] == value["worst"]
    return value["error"]["drawn"], value["worst"], {i: gaps[i] for i in np.flatnonzero(gaps)}


@pytest.mark.parametrize("held", ["aby", "ay"], ids=["node", "region"])
@pytest.mark.parametrize("sign", [1, -1], ids=["ours is actual", "ours is expected"])
def test_the_maps_draw_the_error_whose_worst_element_is_in_focus(held, sign, device):
    dump = {name: two_faults()[name] for name in held}
    sides = ox.record(parse(MODEL), [X], device=device), dump
    viewer = Viewer(ox.compare(*sides[::sign]))
    viewer.send("value", "y")
    assert shown(viewer) == ("total", [3], {3: -2 * sign, 11: -0.125 * sign})
    viewer.send("error", "local")
    assert shown(viewer) == ("local", [11], {11: -0.125 * sign})
    ours = "actual" if sign == 1 else "expected"
    assert f"The {ours} side is recomputed" in value_of(viewer)["error"]["meaning"]
    assert eval(copy(viewer, side=ours), {}).tolist() == (-2 * dump["a"]).tolist()


def test_a_node_whose_inputs_agree_has_one_error():
    viewer = Viewer(ox.compare(ox.record(parse(MODEL), [X]), two_faults()))
    viewer.send("error", "local")
    viewer.send("value", "a")
    assert shown(viewer) == ("total", [3], {3: 1})
    assert value_of(viewer)["error"]["choices"] == ["total"]
