import numpy as np
import pytest

import onnxscope as ox
from tests.support.models import chain, failing, floats, looping, parse


def test_a_failure_ends_the_trace_and_keeps_what_came_before():
    with pytest.warns(RuntimeWarning, match="block/bad"):
        trace = ox.record(failing(), [[-1, 2, 3]])
    assert trace.error.node.name == "block/bad"
    assert trace["a"].tolist() == [0, 2, 3]
    assert "block/bad" in repr(trace)
    with pytest.raises(ox.NodeError):
        _ = trace.outputs
    with pytest.raises(KeyError, match="did not get as far as 'y'"):
        trace["y"]


def test_a_run_goes_as_far_as_an_operator_without_a_kernel():
    model = parse("g (float[1] x) => (float[1] y) { a = Neg(x) [odd] y = Frobnicate(a) }")
    with pytest.warns(RuntimeWarning, match="odd .* no operator Frobnicate"):
        assert ox.record(model, [[1]])["a"] == -1


def test_ctrl_c_ends_a_long_loop_and_keeps_the_trace():
    def interrupt(event):
        if event.frames and event.frames[0].iteration == 5:
            raise KeyboardInterrupt

    with pytest.warns(RuntimeWarning, match="interrupted"):
        trace = ox.record(looping(), [[1, 2], 10**15], hooks=[interrupt])
    assert len(trace.steps) == 1 + 2 * 5
    assert isinstance(trace.error, ox.NodeError)


@pytest.mark.parametrize(
    ("overrides", "y"), [({"b": [49]}, -7), ({"one": 8}, -4), ({"y": [1]}, 1), ({"x": [0]}, -1)]
)
def test_overrides_replace_a_value_for_all_that_follows(overrides, y):
    trace = ox.record(chain(), [[4]], overrides=overrides)
    assert trace.outputs["y"] == y
    assert [event.name for event in trace.events if event.action == "replace"] == list(overrides)


def test_a_bad_override():
    with pytest.raises(ox.InputError, match="no value 'z' to override"):
        ox.record(chain(), [[4]], overrides={"z": floats(1)})
    with pytest.raises(ox.InputError, match="new value of 'b' has dtype float64"):
        ox.record(chain(), [[4]], overrides={"b": floats(1).astype(float)})


NOISY = parse("""g (int64 n) => (a, b, rows) {
    a = RandomNormal<shape = [4]>()
    b = RandomNormal<shape = [4]>()
    rows = Loop(n, "") <body = b (i, c) => (c, row) { row = RandomNormal<shape = [4]>() }> }""")


def drawn(outputs):
    return np.concatenate([value.ravel() for value in outputs]).tolist()


def test_the_seed_decides_what_is_drawn_and_no_two_draws_are_alike():
    first, again, other = (drawn(ox.record(NOISY, [3], seed=s).outputs.values()) for s in (5, 5, 6))
    assert first == again == drawn(ox.Evaluator(NOISY, seed=5).run(None, [3]))
    assert len({*first, *other}) == 2 * 5 * 4
    unseeded = ox.Evaluator(NOISY)
    assert drawn(unseeded.run(None, [3])) != drawn(unseeded.run(None, [3]))
    with pytest.raises(ox.InputError, match="seed must be an integer"):
        ox.record(NOISY, [3], seed=-1)


def test_a_fork_draws_what_its_original_did():
    debugger = ox.debug(NOISY, [2], seed=5)
    debugger.step()
    debugger.set_value("n", 3)
    debugger.resume()
    assert drawn(debugger.trace.outputs.values()) == drawn(
        ox.Evaluator(NOISY, seed=5).run(None, [3])
    )
