import numpy as np
import pytest

import onnxscope as ox
from onnxscope.view.controls import transport
from tests.support.models import failing, looping
from tests.view.support import Viewer


def test_the_culprit_is_found_without_moving_the_cursor(debugger):
    viewer = Viewer(debugger)
    viewer.settle()
    assert viewer.screen["controls"]["banner"]["title"] == "Culprit: /norm/Pow (Pow)"
    assert viewer.boxes("culprit") == ["Open norm"]
    assert debugger.position == 0


def test_a_long_move_runs_in_slices_and_can_be_paused(monkeypatch):
    monkeypatch.setattr(transport, "_SLICE_SECONDS", -1)
    debugger = ox.debug(looping(), [[1, 2], 10**15])
    viewer = Viewer(debugger)
    viewer.send("move", "resume")
    viewer.send("proceed")
    viewer.send("move", "pause")
    viewer.send("proceed")
    assert (debugger.position, viewer.screen["controls"]["busy"]) == (2, False)
    assert viewer.screen["graph"]["crumbs"][-1]["label"] == "loop: iteration 0"


def test_a_failed_trace_opens_on_the_node_with_its_operands():
    with pytest.warns(RuntimeWarning):
        viewer = Viewer(ox.record(failing(), [[1, 2, 3]]))
    assert viewer.boxes("failed") == ["block/bad"]
    assert viewer.inspected == ("block/bad", "a")
    assert "not a valid shape" in viewer.screen["controls"]["banner"]["title"]


@pytest.mark.parametrize(("operator", "node"), [("Mul", "double"), ("Identity", "keep")])
def test_the_banner_leads_to_the_iteration_of_a_culprit_in_a_body(operator, node):
    def wrong_at_eight(*operands):
        right = np.prod(np.broadcast_arrays(*operands), axis=0)
        return right + (right[0] == 8)

    inputs = [[1, 2], 5]
    faulty = ox.record(looping(), inputs, new_ops={operator: wrong_at_eight})
    viewer = Viewer(ox.compare(faulty, ox.record(looping(), inputs)))
    viewer.send(*viewer.screen["controls"]["banner"]["goal"])
    assert viewer.screen["graph"]["crumbs"][-1]["label"] == "loop: iteration 2"
    assert viewer.boxes("culprit") == [node]
    assert viewer.screen["inspector"]["value"]["finding"]["verdict"] == "culprit"
