import sys

import numpy as np

import onnxscope as ox
from tests.support.models import chain, normal, single
from tests.view.support import Viewer


def test_a_comparison_opens_on_its_culprit_with_the_sides_as_given():
    viewer = Viewer(ox.compare({"b": [16.0], "y": [-4.0]}, ox.record(chain(), [[4]])))
    assert viewer.inspected == ("head/shift", "b")
    focus = dict(viewer.screen["inspector"]["value"]["closeUp"]["table"]["focus"])
    assert focus == {"actual": "16", "expected": "9"}


def test_the_difference_is_actual_minus_expected_whichever_side_has_the_model():
    trace, dump = ox.record(chain(), [[4] * 5]), {"b": [16.0] * 5}
    for sides, difference in (((trace, dump), -7), ((dump, trace), 7)):
        maps = Viewer(ox.compare(*sides)).screen["inspector"]["value"]["closeUp"]["maps"]
        assert [heat_map["title"] for heat_map in maps] == ["actual", "expected", "difference"]
        assert np.frombuffer(maps[2]["cells"], "<f4").tolist() == [difference] * 5


def test_an_expected_value_of_another_shape_is_not_drawn_beside_ours():
    viewer = Viewer(ox.compare(ox.record(chain(), [[4] * 5]), {"b": [16.0] * 7}))
    assert viewer.screen["inspector"]["value"]["closeUp"]["table"]["focus"] == [["actual", "9"]]


def test_a_value_on_a_gpu_is_summarised_there(cuda):
    import cupy

    x = normal(900, 1000)
    device = f"cuda:{cupy.cuda.runtime.getDeviceCount() - 1}"
    trace = ox.record(single("Neg", [x])[0], [x], device=device)
    emulator = sys.modules.get("tests.support.cupy_on_cpu")
    if emulator:
        emulator.counters.reset()
    value = Viewer(trace).screen["inspector"]["value"]
    assert dict(value["facts"])["max"] == f"{-x.min():.4g}"
    assert value["closeUp"]["maps"]
    if emulator:
        assert 0 < emulator.counters.bytes_to_host < x.nbytes / 10
