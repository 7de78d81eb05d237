"""An engine computes what depends only on weights once, and no value shows it."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import onnxscope as ox
from onnxscope.ops.memo import Memo
from onnxscope.runtime.options import prepare
from onnxscope.runtime.run import Run
from tests.support.models import normal, weighted

CODES = np.random.default_rng(0).integers(0, 256, (48, 48), np.uint8)
X = normal(3, 48)
NBITS = "com.microsoft.MatMulNBits<K = 48, N = 48, block_size = 32, bits = 4>"
PACKED = {"w": CODES[:, :32].reshape(48, 2, 16), "s": normal(48, 2)}
MODELS = {
    "chain": (
        "d = DequantizeLinear(w, s)  t = Transpose(d)  n = Neg(t)  y = MatMul(x, n)",
        {"w": CODES, "s": np.float32(0.1)},
    ),
    "4 bits": (f"y = {NBITS}(x, w, s)", PACKED),
    "zero points": (f"y = {NBITS}(x, w, s, z)", {**PACKED, "z": CODES[:, :1]}),
    "groups": (f'y = {NBITS}(x, w, s, "", g)', {**PACKED, "g": np.arange(48, dtype=np.int32) % 2}),
    "integers": (
        "q, k, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z, s)  y = Cast<to = 1>(p)",
        {"w": CODES, "s": CODES[0]},
    ),
    "halves": (
        "h = Cast<to = 10>(x)  p = MatMul(h, w)  a = Add(p, s)  y = Cast<to = 1>(a)",
        {"w": normal(48, 48).astype(np.float16), "s": normal(48).astype(np.float16)},
    ),
}
each_model = pytest.mark.parametrize("name", MODELS)


def model_of(name):
    body, weights = MODELS[name]
    return weighted(f"g (float[3, 48] x) => (float[3, 48] y) {{ {body} }}", **weights)


def run(engine, inputs=None, **options):
    journal = Run.start(engine, inputs or {"x": X}, **options).finish().journal
    assert not journal.error
    return journal


def warm(model, **options):
    engine = prepare(model, **options)
    for _ in range(6):
        run(engine)
    return engine


def shown(journal):
    """Return all that a run shows, but for its times."""
    values = {n: (v.dtype, v.shape, v.strides, v.tobytes()) for n, v in journal.values.items()}
    steps = [(step.node.id, step.device, step.kernel, step.note) for step in journal.steps]
    return values, steps, [(event.action, event.name) for event in journal.events]


def owned_bytes(engine):
    weights = [*engine.program.graph.tensors()]
    arrays = {a.ctypes.data: a for a in engine.memo.arrays()}.values()  # A view counts once.
    return sum(a.nbytes for a in arrays if not any(np.shares_memory(a, w) for w in weights))


@each_model
@pytest.mark.parametrize("precision", [None, "float16", "float64"])
def test_later_runs_show_what_the_first_did(name, precision, monkeypatch):
    monkeypatch.setattr("onnxscope.ops.microsoft.matmul_nbits._WEIGHT_BUDGET", 48 * 7)
    engine = prepare(model_of(name), precision=precision)
    first = shown(run(engine))
    assert not engine.memo.arrays()
    assert all(shown(run(engine)) == first for _ in range(6))
    assert engine.memo.arrays() or (name, precision) == ("halves", "float64")
    assert {*map(id, engine.memo.arrays())} <= {*map(id, engine.lasting())}
    assert not any(array.flags.writeable for array in engine.memo.arrays())


def test_runs_share_the_results_of_a_chain_of_constant_nodes():
    engine = warm(model_of("chain"))
    assert run(engine).values["n"] is run(engine).values["n"]


@each_model
@pytest.mark.parametrize("weight", ["w", "s"])
def test_another_value_in_the_place_of_a_weight_is_used(name, weight):
    model, given = model_of(name), np.asarray(MODELS[name][1][weight])
    other = np.asarray(given // 2 if given.dtype == np.uint8 else given / 2)
    model.graph.input.append(onnx.ValueInfoProto(name=weight))
    engine, plain = warm(model), run(prepare(model))
    expected = run(prepare(model), overrides={weight: other})
    assert not np.array_equal(expected.values["y"], plain.values["y"])
    for _ in range(3):
        assert shown(run(engine, overrides={weight: other})) == shown(expected)
        fed = run(engine, {"x": X, weight: other})
        np.testing.assert_array_equal(fed.values["y"], expected.values["y"])
        nodes, read = engine.program.graph.nodes, {**fed.values}.__getitem__
        again = prepare(engine.program).evaluate(nodes, read, ["y"])
        np.testing.assert_array_equal(engine.evaluate(nodes, read, ["y"])["y"], again["y"])
    assert shown(run(engine)) == shown(plain)


def test_an_override_inside_a_constant_chain_reaches_the_rest():
    engine, ones = warm(model_of("chain")), np.ones((48, 48), np.float32)
    np.testing.assert_array_equal(run(engine, overrides={"d": ones}).values["n"], -ones)


def test_draws_and_the_kernels_of_users_run_each_time():
    model = weighted(
        "g (float[3, 48] x) => (float[48] r, float[48] n) { r = RandomUniformLike(w)  n = Neg(w) }",
        w=normal(48),
    )
    calls = []
    evaluator = ox.Evaluator(model, new_ops={"Neg": lambda w: calls.append(1) or -w}, seed=None)
    draws = {evaluator.run(["r"], {"x": X})[0].tobytes() for _ in range(4)}
    assert len(draws) == len(calls) == 4


@each_model
def test_it_keeps_at_most_half_of_the_memory_limit(name):
    model = model_of(name)
    needed = owned_bytes(warm(model))
    engine = warm(model, memory_limit=2 * needed - 2)
    assert owned_bytes(engine) < needed
    np.testing.assert_array_equal(run(engine).values["y"], run(prepare(model)).values["y"])


def test_calls_neither_count_nor_spill_what_it_keeps():
    session = ox.Session(model_of("chain"), memory_limit=100_000)
    for _ in range(400):
        session.run(None, {"x": X})
    assert not session._recorder._store.has_spilled


@each_model
def test_threads_can_share_an_engine(name):
    engine = prepare(model := model_of(name))
    with ThreadPoolExecutor(4) as pool:
        journals = [*pool.map(lambda n: run(engine, {"x": X * n}), range(24))]
    for n, journal in enumerate(journals):
        assert shown(journal) == shown(run(prepare(model), {"x": X * n}))


@each_model
def test_what_it_keeps_goes_with_the_engine_and_needs_no_collection(name):
    gc.disable()
    try:
        kept = [*map(weakref.ref, warm(model_of(name)).memo.arrays())]
        assert kept
        assert not any(each() is not None and each().flags.owndata for each in kept)
    finally:
        gc.enable()


def test_large_results_that_are_used_in_a_row_replace_each_other():
    weights = [normal(2**19, seed=seed) for seed in range(3)]
    memo = Memo({*map(id, weights)}, 2**30)
    for weight in weights:
        _, second, third = (memo(np.negative, weight) for _ in range(3))
        assert second is third
        assert [*map(id, memo.arrays())] == [id(third)]
    for weight in weights * 2:  # Coming back to them shows that they are worth keeping.
        np.testing.assert_array_equal(memo(np.negative, weight), -weight)
    assert len(memo.arrays()) == len(weights)
