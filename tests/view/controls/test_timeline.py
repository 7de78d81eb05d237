import numpy as np
import pytest

import onnxscope as ox
from onnxscope.runtime.engine import Engine
from onnxscope.view.controls import timeline
from onnxscope.view.controls.timeline import Timeline
from onnxscope.view.presenter import _cursor_for
from onnxscope.view.stage import Stage
from tests.support.models import chain, failing, looping, parse
from tests.view.support import Viewer


def marks(viewer):
    viewer.settle()
    return [(kind, position) for kind, position, _ in viewer.screen["timeline"]["marks"]]


def test_each_step_has_a_bar_once_it_has_run_and_a_name_before():
    debugger = ox.debug(chain(), [[4]])
    viewer = Viewer(debugger)
    debugger.goto(2)
    heights, _, figures, nodes = zip(*viewer.screen["timeline"]["bars"], strict=True)
    assert [height > 0 for height in heights] == [True, True, False, False]
    seconds = [step.seconds for step in debugger.trace.steps]
    assert heights[np.argmax(seconds)] == 100
    assert figures[3] == ""
    assert nodes[::3] == ("head/double (Mul)", "tail/negate (Neg)")


def test_errors_show_on_a_logarithmic_scale_and_can_give_way_to_times():
    # Relative to its magnitude plus the RMS, 9.18 is off from 9 by 1e-2: six of eight decades.
    debugger = ox.debug(chain(), [[4.09]], expected={"a": [8.18], "b": [9.0], "y": [-3.0]})
    viewer = Viewer(debugger)
    assert marks(viewer) == [("culprit", 1)]
    bars = viewer.screen["timeline"]["bars"]
    assert bars[1][:3] == [75, True, "total error 0.01"]
    assert [bar[1] for bar in bars] == [False, True, False, True]
    assert bars[2][0] == 0
    viewer.send("timeline", "time")
    assert viewer.screen["timeline"]["bars"][2][0] > 0


def test_it_recomputes_no_node(monkeypatch):
    trace = ox.record(chain(), [[4]])
    cursor = _cursor_for(ox.compare(trace, dict(trace)), sealed=False)
    stage = Stage(cursor.journal.program, cursor)
    monkeypatch.delattr(Engine, "evaluate")
    assert all(height for height, *_ in Timeline(stage).render(stage.scene())["bars"])


def test_a_long_run_is_pooled_and_keeps_its_one_bad_step():
    def off_once(a, b):
        return a * b + (next(calls) == 700)

    calls, inputs = iter(range(10**6)), [[0, 0], 1000]
    faulty = ox.record(looping(), inputs, new_ops={"Mul": off_once}, overrides={"two": 0})
    viewer = Viewer(ox.compare(ox.record(looping(), inputs, overrides={"two": 0}), faulty))
    viewer.settle()
    shown = viewer.screen["timeline"]
    assert (shown["length"], shown["stride"], len(shown["bars"])) == (2003, 8, 251)
    assert shown["bars"][1402 // 8][1:4:2] == [True, "double (Mul) in iteration 700 of loop"]
    assert ("culprit", 1402) in marks(viewer)
    viewer.send("visit", 1402)
    assert viewer.screen["controls"]["position"]["index"] == 1403


def test_breakpoints_are_marked_ahead_of_the_run_and_in_bodies():
    debugger = ox.debug(looping(), [[1, 2], 2])
    viewer = Viewer(debugger)
    debugger.break_at("after")
    debugger.break_at("keep")
    assert marks(viewer) == [("breakpoint", 2)]
    debugger.goto(99)
    assert marks(viewer) == [("breakpoint", 3), ("breakpoint", 5), ("breakpoint", 6)]
    debugger.clear_breakpoints()
    assert marks(viewer) == []


def test_large_values_are_searched_for_nan_after_the_repaint(monkeypatch):
    monkeypatch.setattr(timeline, "_GLANCE_ELEMENTS", 2)
    model = parse("g (float[N] x) => (float[N] y) { a = Exp(x) b = Sub(a, a) y = Neg(b) }")
    viewer = Viewer(ox.record(model, [[1, 2, 1000]]))
    assert viewer.screen["timeline"]["marks"] == []
    assert marks(viewer) == [("overflow", 0), ("nan", 1)]


def test_a_failure_is_marked():
    with pytest.warns(RuntimeWarning):
        assert marks(Viewer(ox.record(failing(), [[1, 2, 3]]))) == [("failure", 1)]


def test_a_run_without_steps():
    viewer = Viewer(ox.record(parse("g (float x) => (float x) {}"), [1.0]))
    viewer.send("seek", 3)
    assert viewer.screen["timeline"]["bars"] == []
