import tracemalloc

import numpy as np
import pytest

import onnxscope as ox
from tests.support.comparing import culprits
from tests.support.models import chain, counting_up, floats, looping
from tests.trace.file.support import reopened

X = [[4, 12]]
SKEWED = {"Add": lambda a, b: a + b + 11}


@pytest.mark.parametrize("device", ["cpu", "ort"])
@pytest.mark.parametrize(
    ("keep", "kept"),
    [([], ""), (["b"], "b"), (["[ac]"], "ac"), (["head"], "ab"), (["tail/root", "Mul"], "ac")],
)
def test_keep_chooses_by_name_glob_scope_node_or_operator(keep, kept, device):
    whole, trace = ox.record(chain(), X), ox.record(chain(), X, keep=keep, device=device)
    assert list(trace) == ["two", "one", "x", *kept, "y"]
    assert all(value.tolist() == whole[name].tolist() for name, value in trace.items())
    assert "".join(name for step in trace.steps for name in step.outputs) == f"{kept}y"
    assert [(e.action, e.name, e.shape) for e in trace.events] == [
        (e.action, e.name, e.shape) for e in whole.events
    ]


def test_the_rest_is_freed_as_the_run_goes():
    model, x = counting_up(50), np.zeros(2**18, np.float32)
    tracemalloc.start()
    trace = ox.record(model, [x], keep=["v7"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (trace["v7"][0], trace["v50"][0]) == (7, 50)
    assert peak < 6 * x.nbytes
    with pytest.raises(KeyError, match="'v8' was not kept"):
        trace["v8"]
    with pytest.raises(ox.InputError, match="without keep="):
        trace.health()


def test_a_pattern_that_matches_nothing():
    with pytest.raises(ox.InputError, match=r"keep has 'histroy'.*Did you mean 'history'"):
        ox.record(looping(), keep=["histroy"])


def test_it_is_a_sparse_side_of_any_comparison():
    faulty, sound = ox.record(chain(), X, keep=["c"], new_ops=SKEWED), ox.record(chain(), X)
    assert culprits(faulty, sound) == culprits(sound, faulty) == ["c"]
    assert culprits(faulty, dict(sound)) == ["b"]
    assert culprits(faulty, ox.record(chain(), X, keep=["c"])) == ["c"]


def test_a_run_that_cannot_be_repeated_is_not_passed_off_as_the_same(tmp_path):
    faulty = reopened(ox.record(chain(), X, keep=["c"], new_ops=SKEWED), tmp_path)
    assert culprits(faulty, ox.record(chain(), X)) == ["c"]
    with pytest.raises(ox.InputError, match="a second run changes 'c'"):
        ox.compare(faulty, {"c": floats(3, 5)})


def test_it_can_be_stepped_through_edited_and_shown(tmp_path):
    debugger = ox.debug(ox.record(looping(), [[1, -2], 2], keep=["w"]))
    widget = ox.show(debugger)
    while not debugger.done:
        debugger.step()
        assert "<svg" in widget.to_svg()
    widget.save(tmp_path / "report.html")
    debugger.goto(3)
    debugger.set_value("w", [5, 5])
    debugger.resume()
    assert debugger.trace["y"].tolist() == [-10, -10]
