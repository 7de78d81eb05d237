import inspect

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.ops.registry import KERNELS, Kernel
from onnxscope.runtime.arrays import ArrayBackend
from tests.support.models import chain, failing, floats, looping, normal, parse
from tests.support.node_cases import cases_by_operator, chosen
from tests.trace.file.support import plain


def warm(model, inputs, **options):
    evaluator = ox.Evaluator(model, **options)
    for _ in range(2):
        evaluator.run(None, inputs)
    return evaluator


def test_a_warm_run_binds_nothing_again_and_gives_the_same_events(monkeypatch):
    evaluator = warm(looping(), [[1, 2], 3], events_enabled=True)
    cold = ox.Evaluator(looping(), events_enabled=True)
    cold.run(None, [[1, 2], 1])
    monkeypatch.setattr(ArrayBackend, "_bind", None)
    values = evaluator.run(None, [[5, 6], 1], intermediate=True)
    assert (values["y"].tolist(), values["start"].flags.writeable) == ([-10, -12], False)
    evaluator.run(None, [[5, 6], 1])
    assert [*map(repr, evaluator.events())] == [*map(repr, cold.events())]


@pytest.mark.filterwarnings("error")
def test_onnxs_cases_give_the_same_bits_when_warm(pytestconfig):
    for operator in cases_by_operator():
        for case in chosen(operator, pytestconfig):
            evaluator, inputs = ox.Evaluator(case.model, seed=0), case.data_sets[0][0]
            first, _, third = (plain(evaluator.run(None, inputs)) for _ in range(3))
            assert first == third, case.name


def test_operands_of_other_types_are_checked_and_widened_again():
    model = parse("g (a, b) => (y) { sum = Add(a, b) y = ReduceSum<keepdims = 0>(sum) }")
    evaluator = warm(model, [floats(1), floats(1)])
    assert evaluator.run(None, [np.ones((2500, 2), np.float16)] * 2)[0] == np.float16(10_000)
    with pytest.raises(ox.NodeError, match="must have one type"):
        evaluator.run(None, [floats(1), np.ones(1)])


def test_a_failure_is_told_as_it_is_when_cold():
    with pytest.raises(ox.NodeError, match=r"block/bad(.|\n)*input 'a': f32\[3\]"):
        warm(failing(), [normal(4)]).run(None, [normal(3)])


def test_your_own_kernel_is_called_once_in_each_run():
    calls = []
    evaluator = warm(chain(), [[4]], new_ops={"Sqrt": lambda x: calls.append(x) or np.sqrt(x)})
    assert (evaluator.run(None, [[12]])[0], len(calls)) == (-5, 3)


def frames_above_the_kernel():
    names = [frame.function for frame in inspect.stack(0)[2:]]
    return names[: names.index("run_nodes")]


@pytest.mark.parametrize("precision", [None, "float16"])
def test_at_most_three_frames_lie_between_the_loop_and_a_kernel(device, precision, monkeypatch):
    seen = []

    def own(xp, x):
        seen.append(frames_above_the_kernel())
        return xp.sqrt(x)

    def supplied(x):
        seen.append(frames_above_the_kernel())
        return -x

    monkeypatch.setitem(KERNELS, ("", "Sqrt"), [Kernel("own", own, parameters=("x",))])
    options = {"device": [device, "cpu"], "precision": precision, "new_ops": {"Neg": supplied}}
    assert ox.record(chain(), [[4]], **options)["y"] == -3
    assert len(seen) >= 2
    assert max(map(len, seen)) <= 3, seen
