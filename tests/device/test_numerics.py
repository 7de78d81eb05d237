"""Where a GPU's arithmetic differs from a CPU's. Only a GPU puts these to the test."""

import numpy as np
import pytest

import onnxscope as ox
from tests.support.models import floats, normal, parse, single

EDGES = floats(np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 3e9, -3e9, 1e30, 255.5, -128.5)
ROWS = np.stack([EDGES, EDGES[::-1], np.roll(EDGES, 5)])
LONG = np.where(np.arange(2**16) == 40_000, np.float32("nan"), normal(2**16))
SLOTS = np.arange(4096) % 7

EXACT = {
    **{f"Cast to {to}": ("Cast", [EDGES], {"to": to}) for to in (2, 3, 6, 7, 9, 10, 12, 13, 16)},
    **{op: (op, [ROWS], {"axis": 1}) for op in ("ArgMax", "ArgMin")},
    **{op: (op, [ROWS, [1]], {}) for op in ("ReduceMax", "ReduceMin")},
    **{f"long {op}": (op, [LONG], {}) for op in ("ArgMax", "ArgMin", "ReduceMax", "ReduceMin")},
    "Max": ("Max", [ROWS[0], ROWS[1]], {}),
    "TopK": ("TopK", [ROWS, [12]], {"outputs": 2}),
    "Unique": ("Unique", [EDGES[1:]], {"outputs": 4}),
    "QuantizeLinear": ("QuantizeLinear", [EDGES, np.float32(0.5)], {}),
    "BitShift": (
        "BitShift",
        [np.uint32([1, 1, 1]), np.uint32([31, 32, 70])],
        {"direction": "LEFT"},
    ),
    "duplicate indices": ("ScatterElements", [normal(7), SLOTS, normal(4096)], {}),
    "sum of many halves": ("ReduceSum", [np.ones((5000, 2), np.float16), [0]], {}),
}


@pytest.mark.parametrize("name", EXACT)
def test_edge_cases_come_out_as_on_the_cpu(name, cuda):
    operator, operands, options = EXACT[name]
    model, feeds = single(operator, operands, **options)
    on_gpu, on_cpu = (ox.Evaluator(model, device=d).run(None, feeds) for d in (cuda, "cpu"))
    for ours, theirs in zip(on_gpu, on_cpu, strict=True):
        np.testing.assert_array_equal(ours.astype(float), theirs.astype(float), strict=True)


def test_sums_in_any_order_are_no_culprit(cuda):
    model, feeds = single("ScatterElements", [normal(7), SLOTS, normal(4096)], reduction="add")
    ox.assert_close(ox.record(model, feeds, device=cuda), ox.record(model, feeds, device="ort"))


def test_subnormals_that_are_flushed_to_zero_are_no_culprit(cuda):
    model = parse("g (float[4] x) => (float[4] y) { y = Mul(x, x) }")
    inputs = [floats(1e-20, 3e-21, -1e-22, 0)]
    on_cpu = ox.record(model, inputs)
    assert 0 < on_cpu["y"].max() < np.finfo(np.float32).tiny
    ox.assert_close(ox.record(model, inputs, device=cuda), on_cpu)
    ox.assert_close(on_cpu, {"y": np.zeros(4, np.float32)})
