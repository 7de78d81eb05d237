"""A birth is harmful exactly when it changes an element of an output."""

import random

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.health import changes
from onnxscope.health.ranges import Ranges
from tests.support.models import floats, growing, looping, parse, single, weighted

INF, NAN = np.inf, np.nan


def health(nodes, x, precision=None, device="cpu", **weights):
    weights = {
        name: np.asarray(w, "f" if np.asarray(w).dtype == float else None)
        for name, w in weights.items()
    }
    model = weighted(f"g (float[N] x) => (y) {{ {nodes} }}", **weights)
    return ox.record(model, [x], precision=precision, device=device).health()


def fates(found):
    return [(birth.value, birth.fate) for birth in found.births]


@pytest.mark.parametrize(
    ("nodes", "fate"),
    [
        # 300² is 90,000, beyond float16.
        ("n = Neg(a) b = Add(n, large) c = Add(b, large) y = Relu(c)", "swallowed"),
        ("n = Neg(a) b = Add(n, large) y = Relu(b)", "harmless"),
        ("b = Mul(a, tiny) y = Tanh(b)", "swallowed"),
        ("y = Tanh(a)", "harmless"),
        ("b = Mul(a, tiny) c = Tanh(b) y = Greater(c, tiny)", "harmless"),
        ("y = Min(a, large)", "harmless"),
        ("y = Div(x, a)", "swallowed"),
        ("y = Div(tiny, a)", "harmless"),
        ("first = Gather(a, at) y = Div(five, first)", "swallowed"),
        ("over = IsInf(a) y = Where(over, x, a)", "swallowed"),
        ("y = Cast<to = 7>(a)", "swallowed"),
        ("y = Softmax(a)", "output"),
    ],
)
def test_an_overflow_is_judged_by_its_true_value(nodes, fate, device):
    found = health(
        f"a = Mul(x, x) {nodes}", [300, 1], "float16", device, large=6e4, tiny=1e-6, five=5.0, at=0
    )
    assert fates(found)[0] == ("a", fate)
    assert found.ok == (fate == "harmless")


def test_an_overflow_in_a_model_that_has_casts_of_its_own():
    nodes = """h = Cast<to = 10>(x) w = Cast<to = 1>(h) s = Mul(w, tiny)
        again = Cast<to = 10>(s) y = Tanh(again)"""
    assert fates(health(nodes, [9e4], tiny=1e-6)) == [("h", "swallowed")]
    assert fates(health(nodes, [9e4], tiny=1e-2)) == [("h", "harmless")]


@pytest.mark.parametrize("device", ["cpu", "ort"])
@pytest.mark.parametrize(
    ("nodes", "fate"),
    [
        ("i = Cast<to = 7>(a) small = Less(x, one) y = Where(small, two, i)", "harmless"),
        ("y = Cast<to = 7>(a)", "swallowed"),
        ("y = Exp(a)", "harmless"),
        ("y = Reciprocal(a)", "harmless"),
        ("n = Neg(a) y = Exp(n)", "output"),
        ("y = ArgMax(a)", "harmless"),
        ("over = IsInf(a) y = Where(over, x, a)", "harmless"),
    ],
)
def test_a_true_infinity_is_judged_as_a_limit(nodes, fate, device):
    found = health(f"a = Log(x) {nodes}", [0, 2, 8], device=device, one=1.0, two=2)
    assert fates(found) == [("a", fate)]


@pytest.mark.parametrize(
    ("nodes", "fate"),
    [
        ("low = Greater(a, zero) high = Less(a, one) y = And(low, high)", "swallowed"),
        ("y = Cast<to = 9>(a)", "swallowed"),
        ("two = Add(one, one) y = Equal(a, two)", "swallowed"),
        ("p = Greater(a, zero) n = Less(a, zero) y = Xor(p, n)", "swallowed"),
        ("i = Cast<to = 7>(a) y = Max(i, end)", "swallowed"),
        ("y = ThresholdedRelu(a)", "swallowed"),
        ("fine = Equal(a, a) y = Where(fine, a, zero)", "harmless"),
        ("b = Add(a, one) c = Add(b, one) y = Acos(c)", "output"),
        ("y = Slice(a, last, end)", "harmless"),
        ("y = Shape(a)", "harmless"),
        ("low = Less(a, one) y = NonZero(low)", "swallowed"),
        ("low = Less(a, one) never = Less(x, x) y = And(low, never)", "harmless"),
    ],
)
def test_a_nan_could_have_been_any_number(nodes, fate):
    found = health(f"a = Sqrt(x) {nodes}", [-1, 4], zero=0.0, one=1.0, last=[1], end=[2])
    assert fates(found)[0] == ("a", fate)


@pytest.mark.parametrize(
    "constant",
    [
        "Constant<value_float = 1e5>()",
        "Constant<value_floats = [1e5]>()",
        "ConstantOfShape<value = float[1] {1e5}>(size)",
    ],
)
def test_a_constant_that_overflows_is_no_mask(constant):
    found = health(f"s = {constant} y = Div(x, s)", [3e4, 3e4], "float16", size=[2])
    assert fates(found) == [("s", "swallowed")]


def test_nor_is_a_replacement():
    model = parse("g (float[1] x) => (y) { s = Neg(x) y = Div(x, s) }")
    trace = ox.record(model, [[3e4]], precision="float16", overrides={"s": floats(1e5)})
    assert fates(trace.health()) == [("s", "swallowed")]


def test_a_nan_that_only_the_runtime_drops():
    found = health("a = Sqrt(x) y = ReduceMax(a)", [4, -9, 1], device="ort")
    assert [birth.harmful for birth in found.births] == [True]


def test_padding_with_minus_infinity_is_harmless():
    assert health("p = Pad(x, pads, low) y = ReduceMax(p)", [1, 2], pads=[1, 1], low=-INF).ok


def test_an_attention_that_gives_zeros_for_a_masked_row_is_healthy():
    x = np.ones((1, 1, 2, 2), "f")
    assert (
        ox.record(*single("Attention", [x, x, x, floats([0, -INF], [-INF, -INF])], opset=23))
        .health()
        .ok
    )


def test_a_birth_is_not_harmful_for_being_much_like_one_that_is():
    nodes = "p = Sqrt(x) n = Abs(x) m = Neg(n) q = Sqrt(m) s = Add(p, q) y = Gather(s, first)"
    assert fates(health(nodes, [1] + [-1] * 19, first=0)) == [("p", "harmless"), ("q", "output")]


def test_the_report_says_which_bodies_it_has_not_seen():
    answer, caveat, *_ = str(ox.record(looping(), [[1, 2], 2], device="ort").health()).splitlines()
    assert answer == "No NaN or infinity outside the bodies."
    assert "node_by_node=True" in caveat


def test_a_birth_in_a_growing_sequence_takes_linear_work(monkeypatch):
    looks = []
    monkeypatch.setattr(changes, "to_host", lambda x: looks.append(1) or x)
    trace = ox.record(growing("w = Log(v) t = SequenceInsert(s, w)"), [[0, -1], 300])
    assert [birth.fate for birth in trace.health().births] == ["output"] * 2
    assert len(looks) < 100 * 300


def test_two_births_in_one_tensor_each_have_their_own_fate():
    nodes = """a = Log(x) n = Sub(k, x) b = Sqrt(n) c = Add(a, b)
        keep = Greater(x, zero) y = Where(keep, c, zero)"""
    found = health(nodes, [-1, 1, 5], k=2.0, zero=0.0)
    assert fates(found) == [("a", "harmless"), ("b", "output")]
    assert str(found).startswith("Not healthy: NaN is born at Sqrt")


def test_two_that_meet_in_one_element_are_both_harmful():
    assert fates(health("a = Log(x) b = Sqrt(x) y = Add(a, b)", [-1])) == [
        ("a", "output"),
        ("b", "output"),
    ]
    found = health("a = Exp(x) b = Cosh(x) y = Add(a, b)", [100])
    assert fates(found) == [("a", "output"), ("b", "output")]


def test_two_that_hide_each_other_are_both_harmful():
    nodes = """a = Mul(x, x) b = Pow(x, two) idle = Exp(x)
        p = Div(k, a) q = Div(k, b) product = Mul(p, q) flat = Tanh(idle) y = Mul(product, flat)"""
    found = health(nodes, [300], "float16", k=6e4, two=2.0)
    assert fates(found) == [("a", "swallowed"), ("b", "swallowed"), ("idle", "harmless")]


def test_a_nan_is_born_beside_another():
    found = health("a = Sqrt(x) y = Log(a) ", [-1, 0, 4])
    assert [(b.value, b.kind, b.index) for b in found.births] == [
        ("a", "nan", (0,)),
        ("y", "inf", (1,)),
    ]
    found = health("a = Sqrt(x) b = Sub(a, k) y = Sqrt(b)", [-1, 0, 4, 1], k=1.5)
    assert [(b.value, b.count, b.index) for b in found.births] == [("a", 1, (0,)), ("y", 2, (1,))]


def test_an_overflow_beside_a_mask_is_listed_and_stops_a_debugger(device):
    text = """g (float[3] x) => (y) {
        masked = Add(x, mask) [scale] big = Mul(masked, k) y = Softmax(big) }"""
    model = weighted(text, mask=floats(-INF, 0, 0), k=floats(1000))
    options = {"precision": "float16", "device": device}
    found = ox.record(model, [[1, 1, 100]], **options).health()
    assert fates(found) == [("mask", "harmless"), ("big", "output"), ("y", "output")]
    assert (found.births[1].count, found.births[1].index) == (1, (2,))
    debugger = ox.debug(model, [[1, 1, 100]], **options)
    debugger.break_on("overflow")
    debugger.resume()
    assert debugger.last.node.name == "scale"


def test_a_weight_with_a_mask_and_an_overflow_has_two_births():
    found = health("a = Add(x, w) y = Sigmoid(a)", [0, -6e4], "float16", w=[-INF, 1e5])
    assert [(b.index, b.cause[:8]) for b in found.births] == [
        ((1,), "overflow"),
        ((0,), "the weig"),
    ]


def test_a_mask_is_not_blamed_for_a_nan_among_the_scores():
    found = health("a = Sqrt(x) b = Add(a, mask) y = Softmax(b)", [-1, -1, 1], mask=[-INF, 0, 0])
    assert fates(found) == [("mask", "harmless"), ("a", "output")]


LOOP = """y = Loop(trips, "", x) <body = b (i, c, v) => (c, w) {{
    a = Mul(v, v) {} }}>"""


@pytest.mark.parametrize(
    ("nodes", "fate"),
    [
        ("w = Min(a, k)", "harmless"),
        ("d = Div(k, a) w = Add(v, d)", "swallowed"),
        ("w = Sqrt(a)", "output"),
    ],
)
def test_an_overflow_in_a_loop(nodes, fate):
    found = health(LOOP.format(nodes), [300, 1], "float16", trips=3, k=6e4)
    assert fates(found) == [("a", fate)]


def test_only_the_iteration_that_an_output_keeps_counts():
    nodes = """rows = Scan(x) <num_scan_inputs = 1, scan_output_directions = [1],
        body = b (v) => (w) { w = Sqrt(v) }> y = Gather(rows, at)"""
    assert fates(health(nodes, [-1, 4, 9], at=2)) == [("w", "output")]
    assert fates(health(nodes, [-1, 4, 9], at=0)) == [("w", "harmless")]


@pytest.mark.parametrize("device", ["cpu", "ort"])
def test_a_nan_that_decides_a_branch_or_a_trip_count(device):
    branch = """a = Sqrt(x) c = Less(a, k) y = If(c) <
        then_branch = t () => (float[N] p) { p = Neg(x) },
        else_branch = e () => (float[N] q) { q = Abs(x) }>"""
    assert fates(health(branch, [-1], device=device, k=1.0)) == [("a", "swallowed")]
    loop = """a = Sqrt(x) last, y = Loop("", yes, a, x) <
        body = b (int64 i, bool c, float[N] v, float[N] n) => (bool go, float[N] w, float[N] m) {
            w = Add(v, k) m = Neg(n) go = Less(w, k) }>"""
    assert fates(health(loop, [-1], device=device, k=1.0, yes=True)) == [("a", "swallowed")]


def test_a_replaced_value_ends_the_harm_of_the_old_one():
    model = parse("g (float[2] x) => (y) { a = Sqrt(x) y = Neg(a) }")
    assert fates(ox.record(model, [[-1, 1]], overrides={"a": [0, 1]}).health()) == [
        ("a", "harmless")
    ]


def test_a_kernel_that_is_not_here_is_taken_to_swallow_it(tmp_path):
    model = parse("g (float[2] x) => (y) { a = Sqrt(x) y = own.Zero(a) }", domains=', "own": 1')
    kernels = {"own.Zero": np.zeros_like}
    (trace := ox.record(model, [[-1, 1]], new_ops=kernels)).save(tmp_path / "t.onnxtrace")
    assert fates(trace.health()) == [("a", "harmless")]
    assert fates(ox.open_trace(tmp_path / "t.onnxtrace").health()) == [("a", "swallowed")]


def test_many_births_along_a_chain_take_linear_work():
    calls = []

    def counted(x):
        calls.append(1)
        return x

    layer = (
        "s{0} = Mul(v{0}, v{0}) d{0} = Div(k, s{0}) a{0} = Add(v{0}, d{0}) v{1} = own.Count(a{0})"
    )
    nodes = " ".join(layer.format(n, n + 1) for n in range(50))
    model = parse(
        f"g (float[2] v0) => (v50) <float k = {{6e4}}> {{ {nodes} }}", domains=', "own": 1'
    )
    found = ox.record(
        model, [[300, 300]], precision="float16", new_ops={"own.Count": counted}
    ).health()
    assert [birth.fate for birth in found.births] == ["swallowed"] * 50
    assert len(calls) < 6 * 50


def test_a_growing_sequence_is_read_once(monkeypatch):
    reads, extent = [], Ranges.extent
    monkeypatch.setattr(Ranges, "extent", lambda *given: reads.append(1) or extent(*given))
    assert ox.record(growing(), [[1, 2], 300]).health().headroom["items"] == 65504 / 301
    assert len(reads) < 20 * 300


STEPS = [
    "Mul({a}, {b})", "Add({a}, {b})", "Sub({a}, {b})", "Div({a}, {b})", "Max({a}, {b})",
    "Min({a}, {b})", "Neg({a})", "Relu({a})", "Tanh({a})", "Sigmoid({a})", "Where(pick, {a}, {b})",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(8))
def test_random_models_are_healthy_if_float16_gives_what_float64_does(seed):
    """Powers of two keep the rounding out of it, as far as they last."""
    rng, judged = random.Random(seed), set()
    for _ in range(40):
        names, nodes = ["x", "w"], ["v0 = Mul(x, x)"]
        for n in range(1, 6):
            names.append(f"v{n - 1}")
            nodes.append(f"v{n} = " + rng.choice(STEPS).format(a=names[-1], b=rng.choice(names)))
        text = f"g (float[2] x) => (v5) {{ {' '.join(nodes)} }}"
        model = weighted(
            text, w=floats(*rng.choices([2**-10, -4, 2**14], k=2)), pick=[rng.random() < 0.5, False]
        )
        half, exact = (ox.record(model, [[512, 2]], precision=p) for p in ("float16", "float64"))
        if all(np.isfinite(exact[name]).all() for name in names):
            gap = np.abs(half["v5"] - exact["v5"])
            if (gap <= 1e-6 * np.abs(exact["v5"])).all():
                assert half.health().ok, text
                judged.add(True)
            elif not (gap < 0.1 * np.abs(exact["v5"]) + 1e-3).all():
                assert not half.health().ok, text
                judged.add(False)
    assert judged == {True, False}


@pytest.mark.parametrize("name", ["flan-t5-small"])
def test_t5_is_healthy_in_float32_and_overflows_in_float16(name, real_model):
    path, inputs = real_model(name)
    short = {name: ids[:, :8] for name, ids in inputs.items()}
    found = ox.record(path, short).health()
    assert found.ok
    assert {birth.cause for birth in found.births} == {"log of 0"}
    answer, first, *_ = str(ox.record(path, short, precision="float16").health()).splitlines()
    assert answer.startswith("Not healthy: infinity is born at")
    assert first.endswith("layer_norm/Pow (Pow): overflow of float16")
