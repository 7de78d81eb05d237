import numpy as np
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from tests.support.models import chain, normal, parse
from tests.support.runtimes import rewriting, session_for


@pytest.mark.filterwarnings("error")
def test_nothing_is_said_where_exposing_changes_nothing():
    assert list(ox.record(chain(), [[4, 12]], device="ort").notes) == []


def test_a_fault_that_exposing_hides_is_reported(register):
    def fuse_wrongly(graph):
        if len(graph.node) > 1 and len(graph.output) == 1:
            graph.node[-1].op_type = "Identity"

    register("npu", rewriting(fuse_wrongly))
    trace = ox.record(chain(), [[4, 12]], device="npu")
    assert trace["y"].tolist() == [-3, -5]
    report = " ".join(str(ox.compare(trace, ox.record(chain(), [[4, 12]]))).split())
    assert "Exposing values changes what npu gives: unexposed, 'y' differs" in report


def test_the_lowest_level_at_which_onnx_runtime_changes_is_found():
    """Its rewrite of Div(1, a) * b as Div(b, a) avoids an overflow, from the level "basic" on."""
    model = parse("""g (float[2] a, float[2] b) => (float[2] y) <float one = {1}> {
        inverse = Div(one, a)
        product = Mul(inverse, b)
        y = Neg(product) }""")
    feeds = {"a": np.full(2, 1e-39, np.float32), "b": abs(normal(2)) * np.float32(1e-30)}
    assert np.isinf(ort_dump(model, feeds)["y"]).all()
    assert np.isfinite(session_for(model.SerializeToString()).run(None, feeds)).all()
    (note,) = ox.record(model, feeds, device="ort").notes
    assert note.endswith("The lowest optimisation level at which it does is 'basic'.")
    assert not ox.record(model, feeds, device=ox.OrtDevice(optimization="disabled")).notes
    assert np.isfinite(ox.Evaluator(model, device="ort").run(None, feeds)).all()
