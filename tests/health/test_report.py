import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from onnxscope import example
from tests.support.models import HOSTILE, floats, hostile, looping, normal, parse, single

INF, NAN = np.inf, np.nan
ATTENTION = """g (float[2, 2] x, bool[2, 2] hide) => (float[2, 2] y) {
    [mask] low = Constant<value = float {-inf}>()
    [hide] scores = Where(hide, low, x)
    [softmax] y = Softmax(scores) }"""


def summary(health):
    return [(birth.value, birth.kind, birth.fate) for birth in health.births]


@pytest.mark.parametrize(
    ("op", "operands", "kind", "cause"),
    [
        ("Div", [[1, 0], [1, 0]], "nan", "0/0"),
        ("Div", [[0, INF], [INF]], "nan", "inf/inf"),
        ("Div", [[1, 2], [1, 0]], "inf", "division by 0"),
        ("Sub", [[1, INF], INF], "nan", "inf - inf"),
        ("Mul", [[1, 0], INF], "nan", "0 * inf"),
        ("Log", [[1, 0]], "inf", "log of 0"),
        ("Log", [[1, -2]], "nan", "log of a negative, -2"),
        ("Sqrt", [[1, -2]], "nan", "sqrt of a negative, -2"),
        ("Pow", [[1, -2], 0.5], "nan", "fractional power of a negative, -2"),
        ("Acos", [[1, 2]], "nan", "acos of 2"),
        ("Exp", [[1, 89]], "inf", "overflow of float32"),
    ],
)
def test_the_cause_of_a_birth(op, operands, kind, cause):
    health = ox.record(*single(op, [np.float32(x) for x in operands])).health()
    birth = health.births[-1]
    assert (birth.node.name, birth.value, birth.kind, birth.cause) == ("only", "y0", kind, cause)
    assert (birth.count, birth.index, birth.outputs) == (1, (1,), ("y0",))
    assert not health.ok
    assert cause in str(health)


def test_an_overflow_that_a_division_swallows(device):
    trace = ox.record(example.MODEL, example.INPUTS, device=device)
    (birth,) = (health := trace.health()).births
    too_large = np.argwhere(np.isinf(trace["/norm/Pow_output_0"]))
    assert (birth.count, birth.index) == (len(too_large), tuple(too_large[0]))
    assert (birth.node.name, birth.ends_at.name) == ("/norm/Pow", "/norm/Div")
    assert (birth.fate, birth.cause, health.ok) == ("swallowed", "overflow of float16", False)


@pytest.mark.parametrize("precision", [None, "float16", "bfloat16", "float64"])
def test_a_mask_is_harmless_unless_it_hides_a_whole_row(precision):
    def health(hide):
        return ox.record(parse(ATTENTION), [normal(2, 2), hide], precision=precision).health()

    causal = health([[False, True], [False, False]])
    assert causal.ok
    assert summary(causal) == [("low", "inf", "harmless")]
    assert "harmless: softmax (Softmax) consumes it" in str(causal)

    hidden = health([[False, True], [True, True]])
    assert summary(hidden) == [("low", "inf", "harmless"), ("y", "nan", "output")]
    assert (hidden.births[1].count, hidden.births[1].index) == (2, (1, 0))
    assert "fully masked row" in hidden.births[1].cause


@pytest.mark.parametrize(
    ("nodes", "fate"),
    [
        ("y = Gather(bad, first)", "harmless"),
        ("isnan = IsNaN(bad) y = Where(isnan, x, bad)", "harmless"),
        ("y = Neg(x)", "harmless"),
        ("y = Less(bad, x)", "swallowed"),
        ("y = ArgMax(bad)", "swallowed"),
        ("s = SequenceConstruct(x, bad) y = SequenceAt(s, first)", "harmless"),
        ("s = SequenceConstruct(bad, x) y = SequenceAt(s, first)", "output"),
        (
            "s = SplitToSequence(bad) y = SequenceMap(s) <body = b (v) => (w) { w = Neg(v) }>",
            "output",
        ),
        ("y = Scan(bad) <num_scan_inputs = 1, body = b (v) => (w) { w = Neg(v) }>", "output"),
        ("y = Scan(bad) <num_scan_inputs = 1, body = b (v) => (w) { w = IsNaN(v) }>", "harmless"),
        ("y = Scan(bad) <num_scan_inputs = 1, body = b (v) => (v) { }>", "output"),
        ("y = local.Second(x, bad)", "output"),
        ("y = local.Second(bad, x)", "harmless"),
    ],
)
def test_only_values_that_still_hold_it_are_followed(nodes, fate, device):
    text = f"""g (float[2] x) => (y) <int64 first = {{0}}> {{ bad = Sqrt(x) {nodes} }}
        <domain: "local", opset_import: ["": 20]> Second (a, b) => (c) {{ c = Neg(b) }}"""
    trace = ox.record(parse(text, domains=', "local": 1'), [[4, -1]], device=device)
    assert summary(trace.health()) == [("bad", "nan", fate)]


def test_an_infinity_is_followed_into_the_nan_that_it_causes():
    model = parse("g (float[1] x) => (y) { big = Exp(x) y = Sub(big, big) }")
    health = ox.record(model, [[12]], precision="float16").health()
    assert summary(health) == [("big", "inf", "output"), ("y", "nan", "output")]


def test_a_birth_in_a_loop_is_listed_once():
    model = parse("""g (float x, int64 n) => (y) {
        y = Loop(n, "") <body = b (i, c) => (c, w) {
            f = CastLike(i, x) d = Sub(x, f) [root] w = Sqrt(d) }> }""")
    (birth,) = (health := ox.record(model, [2, 50]).health()).births
    assert (birth.node.name, birth.frames[0].iteration, birth.times) == ("root", 3, 47)
    assert birth.fate == "output"
    assert "iteration 3 (47 times in all)" in str(health)


def test_a_state_overflows_once():
    (birth,) = ox.record(looping(), [[1, 0], 20], precision="float16").health().births
    assert (birth.frames[0].iteration, birth.times, birth.outputs) == (15, 1, ("y", "history"))


def test_inputs_weights_and_replacements():
    model = parse("g (float[2] x) => (y) <float[2] w = {1, 1e5}> { a = Neg(x) y = Add(a, w) }")
    health = ox.record(model, [[NAN, 1]], precision="float16").health()
    causes = [(birth.node, birth.value, birth.cause) for birth in health.births]
    assert causes == [
        (None, "x", "the input holds it"),
        (None, "w", "overflow of float16: the weight holds 100000"),
    ]
    assert health.headroom["w"] == 0.65504
    (birth,) = ox.record(model, [[1, 1]], overrides={"a": [1, INF]}).health().births
    assert (birth.node, birth.value, birth.cause) == (None, "a", "the replacement holds it")


def test_an_overflow_on_reading_a_float32_result():
    model = parse("g (float[1] x) => (y) { [square] a = Mul(x, x) [divide] y = Div(x, a) }")
    trace = ox.record(model, [[300]], precision="float16", keep_float32=["square"])
    (birth,) = trace.health().births
    assert (birth.node.name, birth.value, birth.fate) == ("divide", "a", "swallowed")


def test_runs_that_did_not_finish():
    model = parse("g (float[1] x) => (y) { a = Log(x) [odd] y = Frobnicate(a) }")
    with pytest.warns(RuntimeWarning):
        health = ox.record(model, [[-1]]).health()
    assert (summary(health), health.ok) == ([("a", "nan", "pending")], False)
    assert "failed at odd" in str(health)

    debugger = ox.debug(parse(ATTENTION), [normal(2, 2), np.eye(2, dtype=bool)])
    assert debugger.trace.health().births == []
    debugger.goto(2)
    health = debugger.trace.health()
    assert (summary(health), health.ok) == ([("low", "inf", "pending")], True)


@pytest.mark.parametrize("precision", [None, "float16"])
def test_headroom_leaves_out_masks(precision):
    model = parse("""g (float[2] x) => (y) <float[2] mask = {0, -3.4e38}, float eps = {1e-12}> {
        scores = Add(x, mask) y = Mul(x, x) }""")
    health = ox.record(model, [[-8, 40]], precision=precision).health()
    assert list(health.headroom.items())[:3] == [("y", 40.94), ("x", 1637.6), ("scores", 8188)]
    assert health.underflows == {"eps": pytest.approx(1e-12, rel=1e-6, abs=0)}


def test_a_value_that_grew_huge_is_no_mask():
    health = ox.record(*single("Exp", [floats(0, 80)])).health()
    assert health.headroom["y0"] == pytest.approx(65504 / np.exp(80), rel=1e-6, abs=0)
    assert health.ok
    assert "1 value would overflow float16" in str(health)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_large_tensor_is_read_in_pieces(dtype):
    x = normal(2, 1000, 1000).astype(dtype)
    x[1, 700, 3], x[1, 900, 0], x[0, 5, 5] = NAN, NAN, -32
    trace = ox.record(*single("Transpose", [x]))
    tracemalloc.start()
    health = trace.health()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (health.births[0].count, health.births[0].index) == (2, (1, 700, 3))
    assert health.headroom == {"x0": 2047, "y0": 2047}
    assert peak < x.nbytes


def test_the_report_is_short_and_safe():
    logs = " ".join(f"y{i} = Log(x)" for i in range(50))
    health = ox.record(parse(f"g (float[2] x) => (y49) {{ {logs} }}"), [[-1, 0]]).health()
    assert len(health.births) == 100
    assert len(lines := str(health).splitlines()) <= 20
    assert "'y49'" in lines[0]
    report = str(ox.record(hostile(), [[-4]]).health())
    assert HOSTILE[:10] in report
    assert all(map(str.isprintable, report.splitlines()))


def test_a_layer_norm_of_minilm_comes_close_to_the_range(real_model):
    path, inputs = real_model("minilm")
    health = ox.record(path, inputs).health()
    name, room = next(iter(health.headroom.items()))
    assert name.endswith("LayerNorm/Pow_output_0")
    assert room == pytest.approx(65504 / ort_dump(path, inputs)[name].max(), rel=1e-4)
    assert health.ok
    assert name in str(health)


def test_the_nan_that_a_mask_leads_to_comes_before_the_mask():
    model = parse("""g (float[2] x) => (float[2] y) <float[2] mask = {0, -inf}> {
        masked = Add(x, mask)
        [shift] y = Sub(masked, masked) }""")
    assert str(ox.record(model).health()).startswith("Not healthy: NaN is born at shift")
