import weakref

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.device import spilling
from onnxscope.values import memory_of
from tests.support.models import counting_up, normal, parse

MIB = 2**18  # So many float32.


def outer_product():
    return parse("""g (float[N, 1] x) => (float[1, 1] y) {
        [turn] row = Transpose(x)
        [large] table = Mul(x, row)
        [small] y = ReduceMax(table) }""")


def test_a_trace_larger_than_the_gpu_moves_to_the_host_and_stays_whole(cuda, limit_memory):
    limit_memory(8)
    trace = ox.record(counting_up(24), [np.zeros(MIB, np.float32)], device=cuda)
    assert {step.device for step in trace.steps} == {"cuda:0"}
    assert [set(trace[f"v{i}"][:: MIB // 4].tolist()) for i in range(25)] == [
        {i} for i in range(25)
    ]
    assert trace.steps[3].inputs["v3"][-1] == 3


def test_an_earlier_trace_gives_way_to_a_later_run(cuda, limit_memory):
    limit_memory(12)
    earlier = ox.record(counting_up(7), [np.zeros(MIB, np.float32)], device=cuda)
    (result,) = ox.Evaluator(outer_product(), device=cuda).run(None, [np.full((1400, 1), 3, "f")])
    assert (result.item(), earlier["v5"][-1]) == (9, 5)


@pytest.mark.parametrize("has_ended", [False, True])
def test_values_leave_the_gpu_within_the_memory_limit(has_ended, cuda, limit_memory, monkeypatch):
    steps, copies, held = 28 if has_ended else 60, [], []

    def counted(array):
        copies.append(weakref.ref(copy := memory_of(array)))
        held.append(sum(each().nbytes for each in copies if each() is not None))
        return copy

    monkeypatch.setattr(spilling, "memory_of", counted)
    limit_memory(40)
    trace = ox.record(counting_up(steps), [np.zeros(MIB, "f")], device=cuda, memory_limit=2**22)
    ox.Evaluator(outer_product(), device=cuda).run(None, [normal(2500, 1)])
    assert len(copies) >= 28
    assert max(held) <= 2**22
    assert [trace[f"v{i}"][-1] for i in range(steps)] == [*range(steps)]


def test_views_and_the_iterations_of_a_loop_survive(cuda, limit_memory):
    model = parse("""g (float[R, C] x, int64 trips) => (float[R, C] y) {
        y = Loop(trips, , x) <body = body (int64 i, bool go, v) => (bool go, w) {
            turned = Transpose(v)
            halves = SplitToSequence(turned)
            doubled = Add(turned, turned)
            w = Transpose(doubled) }> }""")
    inputs = [normal(MIB // 2, 2), 12]
    limit_memory(8)
    on_gpu, on_cpu = (ox.record(model, inputs, device=device) for device in (cuda, "cpu"))
    for ours, theirs in zip(on_gpu.steps, on_cpu.steps, strict=True):
        np.testing.assert_equal(dict(ours.outputs), dict(theirs.outputs))


def test_a_node_too_large_for_the_gpu_ends_the_run_with_the_cure(cuda, limit_memory):
    x = normal(2048, 1)
    limit_memory(8)
    with pytest.warns(RuntimeWarning, match=r"ran out of memory.*device=\['cuda:0', 'cpu'\]"):
        trace = ox.record(outer_product(), [x], device=cuda)
    assert isinstance(trace.error, ox.DeviceError)
    assert (trace.error.node.name, trace["row"].tolist()) == ("large", x.T.tolist())
    assert ox.record(outer_product(), [x[:8]], device=cuda).error is None


def test_with_a_list_it_moves_to_the_host(cuda, limit_memory):
    limit_memory(8)
    with pytest.warns(RuntimeWarning, match="moved to cpu: cuda:0 ran out of memory"):
        trace = ox.record(outer_product(), [np.full((2048, 1), 3, "f")], device=[cuda, "cpu"])
    assert [step.device for step in trace.steps] == ["cuda:0", "cpu", "cpu"]
    assert trace["y"].item() == 9
