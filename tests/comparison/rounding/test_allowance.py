"""Each element is judged by what rounding could have done to it: no more, and no less."""

import ml_dtypes
import numpy as np
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import faulty_dump, ort_dump
from tests.support.comparing import culprits, verdicts
from tests.support.models import floats, normal, single, weighted

f32, f16, bf16 = np.float32, np.float16, ml_dtypes.bfloat16


def outputs_of_onnxruntime(model, inputs):
    dump = ort_dump(model, inputs)
    return {output.name: dump[output.name] for output in model.graph.output}


def detections():
    scores = np.zeros((80, 2100), f16)
    scores[3, :20] = 0.75
    return (np.abs(normal(4, 2100)) * 400).astype(f16), scores


def test_large_boxes_do_not_hide_lost_detections():
    trace = ox.record(*single("Concat", detections(), axis=0))
    lost = trace["y0"].copy()
    lost[4:] = 0
    comparison = ox.compare(trace, {"y0": lost})
    assert ([f.value for f in comparison.culprits], comparison.outputs_match) == (["y0"], False)


def test_nor_do_they_at_the_end_of_a_region_or_behind_the_culprit():
    model = weighted(
        """g (float16[4, 2100] b, float16[80, 2100] s) => (float16[2100, 84] y) {
        boxes = Softplus(b) scores = Tanh(s) both = Concat<axis = 0>(boxes, scores)
        y = Transpose(both) }"""
    )
    inputs = dict(zip("bs", detections(), strict=True))
    trace, dump = ox.record(model, inputs), ort_dump(model, inputs)
    assert ox.compare(trace, dump).ok
    dump["scores"][:] = dump["both"][4:] = dump["y"][:, 4:] = 0
    assert culprits(trace, {"y": dump["y"]}) == ["y"]
    assert list(verdicts(trace, dump).values()) == ["match", "culprit", "inherited", "inherited"]


def test_a_large_diagonal_does_not_hide_the_rest():
    keep = ~np.eye(8, dtype=bool)
    trace = ox.record(*single("Where", [keep, np.abs(normal(8, 8)), f32(1e9)]))
    assert culprits(trace, {"y0": np.where(keep, -123, 1e9).astype(f32)}) == ["y0"]


def test_small_rows_of_a_product_count_in_full():
    model, feeds = single(
        "MatMul",
        [normal(8, 64) * np.logspace(6, -6, 8, dtype=f32)[:, None], normal(64, 32, seed=1)],
    )
    trace, dump = ox.record(model, feeds), ort_dump(model, feeds)
    assert ox.compare(trace, dump).ok
    dump["y0"][-1] *= 1.001
    assert culprits(trace, dump) == ["y0"]


def test_an_offset_does_not_hide_another_top_token():
    trace = ox.record(*single("Add", [normal(64, 1000) * f32(3.5), f32(-78)]))
    logits = trace["y0"].copy()
    logits[np.arange(64), logits.argmax(1)] -= 1
    assert culprits(trace, {"y0": logits.astype(f16)}) == ["y0"]


def test_rounding_that_changes_the_top_token_is_no_fault_and_no_agreement():
    model, feeds = single("Add", [normal(64, 1000), f32(-78)])
    comparison = ox.compare(ox.record(model, feeds, precision="bfloat16"), ort_dump(model, feeds))
    assert (comparison.ok, comparison.culprits) == (False, [])
    assert "changes which element is the largest in" in " ".join(str(comparison).split())


@pytest.mark.parametrize("dtype", [f32, f16, bf16, np.float64])
@pytest.mark.parametrize("operator", ["Relu", "Transpose", "Abs", "Floor"])
def test_a_node_that_rounds_nothing_is_exact(operator, dtype):
    trace = ox.record(*single(operator, [(normal(8, 8) + 5.5).round().astype(dtype) + dtype(0.25)]))
    result = trace["y0"].copy()
    result.view(f"u{result.itemsize}")[3, 3] += 1
    assert culprits(trace, {"y0": result}) == ["y0"]


def test_ids_held_as_floats_are_exact():
    trace = ox.record(*single("Cast", [np.array([50_000, 16_000_000])], to=1))
    assert culprits(trace, {"y0": trace["y0"] + floats(0, 1)}) == ["y0"]


@pytest.mark.parametrize("shared", ["vay", "ay"])
@pytest.mark.parametrize(
    ("dtype", "gain"), [(ml_dtypes.float8_e4m3fn, 1.25), (bf16, 1.05), (f16, 1.009)]
)
def test_a_narrow_weight_does_not_excuse_later_float32_nodes(dtype, gain, shared):
    text = "g (float[4, 16] x) => (y) { v = Cast<to = 1>(w) a = MatMul(x, v) y = Relu(a) }"
    trace = ox.record(weighted(text, w=normal(16, 16).astype(dtype)), [normal(4, 16, seed=1)])
    assert culprits(trace, {n: trace[n] for n in shared} | {"y": trace["y"] * f32(gain)}) == ["y"]


NODES = {
    "Add": [normal(32, 64), normal(32, 64, seed=1)],
    "Div": [normal(32, 64), normal(32, 64, seed=1)],
    "Pow": [normal(32, 64), f32(2)],
    "Exp": [normal(32, 64)],
    "Erf": [normal(32, 64)],
    "Sigmoid": [normal(32, 64) * 8],
    "Gelu": [normal(32, 64) * 3],
    "Softmax": [normal(32, 64) * 3],
    "ReduceMean": [normal(32, 512) + 0.1, np.array([1])],
    "LayerNormalization": [normal(32, 64) + 3, normal(64, seed=1), normal(64, seed=2)],
    "MatMul": [normal(32, 2048), normal(2048, 64, seed=1)],
    "Conv": [normal(1, 64, 12, 12), normal(8, 64, 3, 3, seed=1)],
    "CumSum": [normal(2, 20_000) + 1, np.array(1)],
}


@pytest.mark.parametrize("operator", NODES)
@pytest.mark.parametrize(("dtype", "gain"), [(f32, 1.0002), (f16, 1.01), (bf16, 1.06)])
def test_a_sound_result_passes_and_one_that_is_slightly_scaled_does_not(operator, dtype, gain):
    model, feeds = single(operator, NODES[operator])
    trace, result = ox.record(model, feeds, precision=dtype), ort_dump(model, feeds)["y0"]
    assert culprits(trace, {"y0": result.astype(dtype)}) == []
    (culprit,) = ox.compare(trace, {"y0": (result * f32(gain)).astype(dtype)}).culprits
    assert culprit.local_error > culprit.tolerance


def test_a_float16_softmax_on_large_scores_is_sound():
    text = """g (float16[64, 16] x, float16[16] m) => (float16[64, 16] y) {
        a = Div(x, s) b = Add(a, m) y = Softmax(b) }"""
    model = weighted(text, s=f16(5.657))
    inputs = [((normal(64, 16) * 2 + 33) * 5.657).astype(f16), np.zeros(16, f16)]
    sides = ox.record(model, inputs), ox.record(model, inputs, device="ort")
    assert culprits(*sides) == culprits(*sides[::-1]) == []


def test_a_product_that_cancels_in_bfloat16_is_sound():
    weight, inputs = normal(256, 64), [normal(64, 256, seed=1) + 40]
    model = weighted("g (float[64, 256] x) => (y) { y = MatMul(x, w) }", w=weight - weight.mean(0))
    assert culprits(ox.record(model, inputs, precision="bfloat16"), ox.record(model, inputs)) == []


def test_an_allowance_carries_through_a_region():
    model = weighted("g (float[4] x) => (float[4] y) { s = Sigmoid(x) y = Log(s) }")
    trace = ox.record(model, inputs := {"x": floats(-14.2, -12, 0, 5)})
    y = outputs_of_onnxruntime(model, inputs)["y"]
    assert culprits(trace, {"y": y}) == []
    assert culprits(trace, {"y": y * floats(1, 1, 1.001, 1)}) == ["y"]


def test_what_relu_cuts_off_at_the_end_of_a_region_may_come_back():
    text = "g (float[2000, 64] x) => (y) { a = MatMul(x, w) b = MatMul(a, w) y = Relu(b) }"
    model, inputs = weighted(text, w=normal(64, 64) / 8), {"x": normal(2000, 64, seed=1)}
    trace = ox.record(model, inputs, precision="bfloat16")
    assert culprits(trace, outputs_of_onnxruntime(model, inputs)) == []


def recurrence(gain):
    text = """g (float[64] x) => (float[64] y) <int64 n = {200}> {
        y = Loop(n, , x) <body = b (int64 i, bool go, float[64] s) => (bool go, float[64] t) {
            a = MatMul(s, w) biased = Add(a, x) t = Tanh(biased) }> }"""
    return weighted(text, w=normal(64, 64) * f32(gain / 8)), {"x": normal(64, seed=1) / 10}


def test_a_chaotic_loop_is_amplified_and_a_calm_one_hides_no_fault():
    assert verdicts(ox.record(*recurrence(2.5)), ort_dump(*recurrence(2.5))) == {"y": "amplified"}
    trace = ox.record(*recurrence(0.5))
    assert ox.compare(trace, ort_dump(*recurrence(0.5))).ok
    assert culprits(trace, faulty_dump(*recurrence(0.5), {"y": (1.001, 0)})) == ["y"]


def test_a_quantizer_may_round_a_near_tie_either_way():
    x = floats(0.23664147, 0.3, 0.8)
    trace = ox.record(*single("QuantizeLinear", [x, f32(0.1577609), np.int8(-3)]))
    assert verdicts(trace, {"y0": np.int8([-2, -1, 2])}) == {"y0": "discontinuous"}


def test_an_unsorted_topk_may_come_in_any_order_but_not_with_other_elements():
    text = """g (float[6, 9] x) => (v, i, y) {
        v, i = TopK<sorted = 0>(x, k) y = GatherElements<axis = 1>(x, i) }"""
    trace = ox.record(weighted(text, k=[4]), [normal(6, 9)])
    turned = {name: trace[name][:, ::-1] for name in "viy"}
    assert list(verdicts(trace, turned).values()) == [*["discontinuous"] * 2, "inherited"]
    assert culprits(trace, {"y": turned["y"]}) == []
    assert culprits(trace, {"i": (turned["i"] + 1) % 9}) == ["i"]


def test_a_sorted_topk_may_not():
    trace = ox.record(*single("TopK", [normal(6, 9), [4]], outputs=2))
    assert culprits(trace, {"y1": trace["y1"][:, ::-1]}) == ["y1"]


def test_interpolation_may_round_its_coordinates():
    x, size = normal(1, 1, 900), 1300
    trace = ox.record(*single("Resize", [x, None, None, [1, 1, size]], mode="linear"))
    places = (np.arange(size) + 0.5) * 900 / size - 0.5
    assert culprits(trace, {"y0": np.interp(places, np.arange(900), x[0, 0]).astype(f32)}) == []
    assert culprits(trace, {"y0": np.interp(places + 0.01, np.arange(900), x[0, 0])}) == ["y0"]


def test_a_fast_transform_may_leave_noise_where_the_result_is_zero():
    model, feeds = single("STFT", [normal(1, 400, 1), np.array(5), None, np.array(20)])
    assert ox.compare(ox.record(model, feeds), ort_dump(model, feeds)).ok


def test_outputs_that_share_a_region_share_its_trials():
    runs, counts = [], []
    for size in (50, 200):
        steps = " ".join(f"h{i + 1} = Twist(h{i}) y{i} = MatMul(h{i + 1}, w)" for i in range(size))
        outputs = ", ".join(f"y{i}" for i in range(size))
        text = f"g (float[4, 8] h0) => ({outputs}) {{ {steps} }}".replace(
            "Twist", "com.microsoft.Twist"
        )
        new_ops = {"com.microsoft.Twist": lambda x: runs.append(0) or np.roll(x, 1)}
        trace = ox.record(weighted(text, w=normal(8, 8)), [normal(4, 8, seed=1)], new_ops=new_ops)
        runs.clear()
        assert len(culprits(trace, {n: y + f32(0.01) for n, y in trace.outputs.items()})) == size
        counts.append(len(runs))
    assert counts[1] < 6 * counts[0]


@pytest.mark.parametrize(
    ("operator", "operands"),
    [
        ("GlobalAveragePool", [np.full((1, 2, 512, 512), 114 / 255, f32)]),
        ("ReduceSum", [np.full((10_000, 2), 0.1, f32), [0]]),
        ("CumSum", [np.full(100_000, 0.1, f32), 0]),
        ("Range", [f32(0), f32(1000), f32(0.1)]),
    ],
)
def test_a_long_sum_of_equal_terms_may_drift(operator, operands):
    model, feeds = single(operator, operands)
    assert culprits(ox.record(model, feeds), ort_dump(model, feeds)) == []


@pytest.mark.parametrize(
    ("steps", "x"),
    [
        ("s = Sigmoid(x) y = Mul(x, s)", normal(4000) * 8),
        ("s = Div(x, k) y = Add(s, lowest)", np.linspace(-48.2, -47.8, 4000)),
        ("s = Exp(x) t = Add(s, one) y = Log(t)", normal(4000) - 12),
    ],
)
def test_a_runtime_may_pass_on_more_than_it_shows_in_float16(steps, x):
    weights = {"k": f16(3), "one": f16(1), "lowest": f16(-65504)}
    model = weighted(f"g (float16[4000] x) => (float16[4000] y) {{ {steps} }}", **weights)
    assert culprits(ox.record(model, inputs := {"x": x.astype(f16)}), ort_dump(model, inputs)) == []


def test_floor_on_a_threshold_gives_no_fraction():
    trace = ox.record(*single("Floor", [x := np.arange(1, 40, dtype=f16)]))
    assert culprits(trace, {"x0": x, "y0": x * f16(1.01)}) == ["y0"]


def test_a_tipped_region_does_not_excuse_one_factor():
    text = "g (float16[64, 32] x) => (y) { a = MatMul(x, w) d = Round(a) y = MatMul(d, w) }"
    trace = ox.record(
        weighted(text, w=normal(32, 32).astype(f16)), [normal(64, 32, seed=1).astype(f16)]
    )
    assert culprits(trace, {"y": trace["y"] * f16(1.06)}) == ["y"]


def test_the_last_bit_does_not_decide_a_winner():
    model, feeds = single("Tanh", [normal(8, 50) + 9])
    assert ox.compare(ox.record(model, feeds), ort_dump(model, feeds)).ok
