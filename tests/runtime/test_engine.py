import gc
import weakref

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.runtime.options import prepare
from onnxscope.runtime.run import Run
from tests.support.models import chain, failing, floats, looping, normal, single
from tests.support.runtimes import picky


@pytest.mark.parametrize(
    ("error", "why"),
    [
        (NotImplementedError("no roots"), "npu does not support it (no roots)"),
        (MemoryError("2 GB"), "npu ran out of memory (2 GB)"),
        (RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"), "npu ran out of memory (CUBLAS_STATUS_ALLOC"),
    ],
)
def test_with_a_list_a_node_moves_to_the_next_device(error, why, register):
    register("npu", picky("Sqrt", error))
    with pytest.warns(RuntimeWarning, match="npu") as caught:
        trace = ox.record(chain(), [[4, 12]], device=["npu", "cpu"])
    assert trace["y"].tolist() == [-3, -5]
    assert [step.device for step in trace.steps] == ["npu", "npu", "cpu", "npu"]
    assert [why in step.note for step in trace.steps] == [False, False, True, False]
    assert any("tail/root" in str(w.message) and why in str(w.message) for w in caught)


@pytest.mark.parametrize("error", [NotImplementedError("no roots"), MemoryError("2 GB")])
def test_without_a_list_the_run_ends_there_and_keeps_what_it_has(error, register):
    register("npu", picky("Sqrt", error))
    with pytest.warns(RuntimeWarning, match="tail/root"):
        trace = ox.record(chain(), [[4, 12]], device="npu")
    assert (trace.error.node.name, trace["b"].tolist()) == ("tail/root", [9, 25])
    assert isinstance(trace.error, ox.DeviceError) == isinstance(error, MemoryError)


def test_a_node_that_fails_for_another_reason_never_moves(register):
    register("npu", picky("Sqrt", RuntimeError("illegal instruction")))
    with pytest.raises(ox.NodeError, match=r"tail/root.*illegal instruction"):
        ox.Evaluator(chain(), device=["npu", "cpu"]).run(None, [[4]])
    with pytest.raises(ox.NodeError, match="block/bad"):
        ox.Evaluator(failing(), device=["ort", "cpu"]).run(None, [normal(3)])


def test_an_operator_that_moves_warns_once_and_notes_each_step(register):
    register("npu", picky("Mul", NotImplementedError("no products")))
    debugger = ox.debug(looping(), [[1, -2], 3], device=["npu", "cpu"])
    with pytest.warns(RuntimeWarning, match="no products") as caught:
        debugger.resume()
    assert len(caught) == 1
    assert debugger.trace["y"].tolist() == [-8, -16]
    assert [s.node.name for s in debugger.trace.steps if "moved" in s.note] == ["double"] * 3


def test_what_onnx_runtime_has_no_kernel_for_moves_to_ours():
    model, feeds = single("Softsign", [normal(3).astype("float64")])
    with pytest.warns(RuntimeWarning, match="ort:cpu"):
        trace = ox.record(model, feeds, device=["ort", "cpu"])
    assert (trace.steps[0].device, trace.error) == ("cpu", None)
    assert trace["y0"].tolist() == (feeds["x0"] / (1 + abs(feeds["x0"]))).tolist()


@pytest.mark.parametrize("precision", [None, "float16"])
def test_the_runs_of_one_engine_share_its_weights(precision):
    engine = prepare(chain(), precision=precision)
    first, second = (Run.start(engine, [[x]]).finish().journal.values for x in (4, 12))
    assert (first["y"], second["y"]) == (-3, -5)
    assert first["two"] is second["two"]


def test_an_engine_holds_nothing_of_a_run(device):
    engine = prepare(chain(), device=device, precision="float16")
    values = Run.start(engine, {"x": [4], "two": np.float32(6)}).finish().journal.values
    assert values["y"] == -5
    held = [weakref.ref(values[name]) for name in ("x", "two", "a", "y")]
    del values
    gc.collect()
    assert [each() for each in held] == [None] * 4


def test_evaluate_runs_some_nodes_from_given_values():
    engine = prepare(chain())
    root, negate = engine.program.graph.nodes[2:]
    assert engine.evaluate([root, negate], {"b": floats(49)}.get, ["y"]) == {"y": -7}
    with pytest.raises(ox.NodeError, match="tail/root"):
        engine.evaluate([root], {"b": [floats(1)]}.get, ["c"])


def test_a_precision_plan_is_plain_data():
    engine = prepare(chain(), precision="float16", keep_float32=["Sqrt"])
    plan = engine.caster.plan
    assert [casts.dtype.name for casts in plan.nodes.values()] == [
        *["float16"] * 2,
        "float32",
        "float16",
    ]
    assert plan.stored[engine.program.graph]["two"] == (np.float16, True)
