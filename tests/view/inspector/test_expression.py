"""What Copy gives in the viewer, which has no kernel."""

import onnx

import onnxscope as ox
from tests.support.models import HOSTILE, chain, hostile, looping
from tests.view.inspector.support import copy
from tests.view.support import Viewer


def viewing(trace, folder):
    trace.save(path := folder / "it's.onnxtrace")
    return Viewer(ox.open_trace(path), sealed=True, file=path)


def test_a_hostile_name_is_quoted(tmp_path):
    code = copy(viewing(ox.record(hostile(), [[4]]), tmp_path), HOSTILE)
    assert code.isprintable()
    assert eval(code, {}) == 9


def test_a_value_of_a_body_is_that_of_the_iteration_on_screen(tmp_path):
    viewer = viewing(ox.record(looping(), [[1, 3], 4]), tmp_path)
    viewer.send("seek", 7)  # Between the two nodes of iteration 2.
    for name, wanted in (("v", [4, 12]), ("w", [8, 24]), ("two", 2)):
        assert eval(copy(viewer, name), {}).tolist() == wanted


def test_a_weight_is_read_from_the_model(tmp_path):
    onnx.save(chain(), path := tmp_path / "model.onnx")
    assert eval(copy(Viewer(path, sealed=True, file=path), "two"), {}) == 2
