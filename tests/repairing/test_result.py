import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxscope as ox
from benchmarks import make_models
from onnxscope.repairing import worker
from tests.repairing.support import checked, in_ort, layers, normal, relative, samples, saved
from tests.support.models import parse, weighted

CANCELLING = """g (float[N] x) => (float[N] y) <float k = {500}> {
    h = Tanh(x)  [up] a = Add(h, k)  [down] b = Sub(a, k)  y = Neg(b) }"""


def test_the_error_is_that_of_the_file_and_the_size_too(tmp_path):
    model, inputs = layers([1, 1]), samples(4, 64, count=8)
    result = ox.repair(model, inputs, candidate="float16")
    evaluator = ox.Evaluator(saved(result, tmp_path))
    errors = [relative(evaluator.run(None, x)[0], in_ort(model, x)[0]) for x in inputs]
    assert result.error == pytest.approx(max(errors), 0.01)
    assert result.held_out_error == pytest.approx(max(errors[3], errors[7]), 0.01)
    assert 0 <= result.size - (tmp_path / "repaired.onnx").stat().st_size < 100
    assert "on 6 samples, and" in str(result)
    assert json.loads(result.to_json())["kept"] == result.kept


def test_a_miss_on_the_samples_held_back_is_searched_too(tmp_path):
    model = parse("g (float[N] x) => (float[N] y) { a = Mul(x, x)  y = Sqrt(a) }")
    result, _ = checked(model, [*samples(8), {"x": normal(8) * 1000}], tmp_path)
    assert result.held_out_error is None
    assert "on the samples held back" in str(result)


def test_without_a_rounding_search_each_sample_runs_a_few_times(monkeypatch):
    runs = []
    for name in ("baseline", "outputs"):
        run = getattr(worker.Worker, name)
        monkeypatch.setattr(worker.Worker, name, lambda *a, run=run: runs.append(a) or run(*a))
    assert ox.repair(layers([1000, 1]), samples(4, 64, count=4), candidate="float16").ok
    assert len(runs) == 2 * 4


def test_one_set_of_inputs_a_file_or_a_folder_will_do(tmp_path):
    np.savez(tmp_path / "0.npz", **(inputs := samples(4, 64)[0]))
    given = inputs, tmp_path / "0.npz", tmp_path, iter([inputs])
    assert len({ox.repair(layers([1]), each, candidate=np.float16).error for each in given}) == 1


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_an_executor_gives_the_same_repair(kind):
    spawn = multiprocessing.get_context("spawn")
    alone = ox.repair(parse(CANCELLING), samples(64), candidate="float16")
    with ThreadPoolExecutor(2) if kind == "threads" else ProcessPoolExecutor(1, spawn) as pool:
        shared = ox.repair(parse(CANCELLING), samples(64), candidate="float16", executor=pool)
    assert str(shared) == str(alone)
    assert {"up", "down"} <= {*shared.kept}


def test_padding_is_left_out_by_a_mask():
    x, keep = np.float32([[1, 2, 3, 4001]]), np.array([[1, 1, 1, 0]])
    model = parse("""g (float[1, N] x, int64[1, N] keep) => (float[1, N] y) {
        y = Sin(x) }""")
    options = {"candidate": "float16", "samples": {"x": x, "keep": keep}}
    assert ox.repair(model, **options).kept
    assert ox.repair(model, **options, mask={"y": keep}).kept == []


def test_ctrl_c_gives_the_best_so_far(monkeypatch, tmp_path):
    outputs, runs = worker.Worker.outputs, []

    def interrupted(*arguments):
        if len(runs) == 4:
            raise KeyboardInterrupt
        runs.append(None)
        return outputs(*arguments)

    monkeypatch.setattr(worker.Worker, "outputs", interrupted)
    with pytest.warns(RuntimeWarning, match="interrupted"):
        result = ox.repair(parse(CANCELLING), samples(64), candidate="float16")
    assert (result.ok, result.kept) == (False, [])
    assert "interrupted" in str(result)
    assert saved(result, tmp_path)


def test_a_goal_that_the_size_rules_out_is_not_met():
    model = weighted(
        "g (float[64, 64] x) => (float[64, 64] y) { a = Add(x, phase)  y = Sin(a) }",
        phase=normal(64, 64) * 1000,
    )
    result = ox.repair(model, samples(64, 64), candidate="float16", max_size=12_000)
    assert (result.ok, result.size <= 12_000, result.error > 0.01) == (False, True, True)
    assert "No more fits within the size limit of 12 kB" in " ".join(str(result).split())


def test_the_headline_says_if_nothing_is_gained_or_only_the_size_is_missed():
    exact = ox.repair(layers([1]), samples(4, 64), candidate="float16", max_error=1e-5)
    assert str(exact).startswith("Repaired g in float16, but it is no smaller")
    small = ox.repair(layers([1]), samples(4, 64), candidate="float16", max_size=1000)
    assert str(small).startswith("Could not repair g in float16 within 1 kB.")


def test_both_files_draw_the_same_random_numbers(tmp_path):
    model = parse("""g (float[64] x) => (float[64] y) {
        h = Tanh(x)  noise = RandomNormalLike(h)  y = Add(h, noise) }""")
    result = ox.repair(model, samples(64), candidate="float16")
    assert result.ok
    assert 0 < result.error < 1e-3
    assert "only checked for NaN" in str(result)
    assert "0 in ONNX Runtime" not in str(result)
    assert np.isfinite(in_ort(saved(result, tmp_path), samples(64)[0])[0]).all()


def test_a_length_that_rounding_changes_is_kept_right(tmp_path):
    model = parse("""g (float[3] x) => (int64[1, M] y) <float one = {1}> {
        h = Abs(x)  c = Greater(h, one)  y = NonZero(c) }""")
    feeds = {"x": np.float32([2, 1.0001, 0])}
    result = ox.repair(model, feeds, candidate="float16")
    (y,) = ReferenceEvaluator(saved(result, tmp_path)).run(None, feeds)
    assert (result.ok, y.tolist()) == (True, [[0, 1]])
    assert "change an output's length" in str(result)
    assert "share that differs" in str(result)


def test_a_loop_that_rounding_would_never_end_is_kept(tmp_path):
    model = parse("""g (float x) => (float y) <float one = {1}, float end = {2060}, bool go = {1}> {
        h = Abs(x)
        y = Loop(, go, h) <body = b (int64 i, bool c, float v) => (bool c2, float v2) {
            [step] v2 = Add(v, one)  c2 = Less(v2, end) }> }""")
    result = ox.repair(model, {"x": np.array(2040, np.float32)}, candidate="float16")
    assert result.ok
    assert "step" in result.kept


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": []}, "no samples"),
        ({"samples": [{"z": normal(3)}]}, "Sample 0 does not fit. The model has no input 'z'"),
        ({"samples": {"x": np.float32([np.nan])}}, "original model itself gives NaN in 'y'"),
        ({"candidate": "int8"}, "For int8, quantize the model first"),
        ({"candidate": "float32"}, "candidate is 'float16'"),
        ({"max_error": -1}, "max_error must be"),
        ({"max_size": "40MB"}, "max_size must be"),
        ({"executor": 4}, "executor is one of"),
        (
            {"model": parse("g (float16[N] x) => (float16[N] y) { y = Neg(x) }")},
            "already in float16",
        ),
    ],
)
def test_bad_input_is_named(options, message):
    usual = {"model": parse(CANCELLING), "samples": samples(4), "candidate": "float16"}
    with pytest.raises(ox.InputError, match=message):
        ox.repair(**usual | options)


def test_a_repaired_file_is_refused_as_a_model(tmp_path):
    _, repaired = checked(layers([1]), samples(4, 64), tmp_path)
    with pytest.raises(ox.InputError, match="already in float16"):
        ox.repair(repaired, samples(4, 64), candidate="bfloat16")


def test_minilm_is_half_the_size_and_right_on_other_inputs(tmp_path):
    path = make_models.build("minilm", make_models.CACHE)
    result = ox.repair(path, make_models.minilm_inputs(), candidate="float16")
    result.save(half := tmp_path / "half.onnx")
    onnx.checker.check_model(half, full_check=True)
    assert half.stat().st_size < 0.55 * path.stat().st_size
    other = {name: x[:, 20:50] for name, x in make_models.minilm_inputs().items()}
    trace = ox.record(half, other)
    assert not trace.health().births
    assert relative(trace["last_hidden_state"], in_ort(path, other)[0]) < 0.01


@pytest.mark.parametrize(
    ("gain", "presses", "is_ok"), [(1, 1, True), (1, 2, False), (1e5, 1, False)]
)
def test_after_ctrl_c_only_a_file_that_ran_every_sample_is_ok(gain, presses, is_ok, monkeypatch):
    outputs, runs = worker.Worker.outputs, []

    def interrupted(*arguments):
        runs.append(None)
        if 3 < len(runs) <= 3 + presses:  # At the sample that is held back.
            raise KeyboardInterrupt
        return outputs(*arguments)

    monkeypatch.setattr(worker.Worker, "outputs", interrupted)
    inputs = [*samples(4), {"x": normal(4) * np.float32(gain)}]
    model = parse("g (float[4] x) => (float[4] y) { y = Mul(x, x) }")
    with pytest.warns(RuntimeWarning, match="interrupted"):
        result = ox.repair(model, inputs, candidate="float16")
    assert result.ok == is_ok
    assert ("has not been checked" in str(result)) == (presses == 2)


def test_random_nodes_whose_results_share_a_name_each_keep_their_draws():
    model = parse(
        """g (float[64] x) => (float[64] y) { a = local.Noisy(x)  y = local.Noisy(a) }
        <domain: "local", opset_import: ["": 20]>
        Noisy (v) => (r) { noise = RandomNormalLike(v)  r = Add(noise, v) }""",
        domains=', "local": 1',
    )
    result = ox.repair(model, samples(64), candidate="float16")
    assert (result.ok, result.kept) == (True, ["RandomNormalLike#1", "RandomNormalLike#4"])


def test_random_nodes_keep_their_draws_when_their_function_is_inlined():
    model = parse(
        """g (float[64] x) => (float[64] y) { s = Sin(x)  a = local.Noisy(s)  y = local.Noisy(a) }
        <domain: "local", opset_import: ["": 20]>
        Noisy (v) => (r) { noise = RandomNormalLike(v)  r = Add(noise, v) }""",
        domains=', "local": 1',
    )
    result = ox.repair(model, samples(64), candidate="bfloat16")
    assert (result.ok, "functions are inlined" in str(result)) == (True, True), result


def test_a_draw_that_often_repeats_is_still_known_to_be_random():
    model = parse("""g (float[4] x) => (float[1] y, float[4] z) <float[1] p = {0.5}> {
        [coin] y = Bernoulli(p)  z = Tanh(x) }""")
    result = ox.repair(model, samples(4, count=12), candidate="float16")
    assert (result.ok, result.kept) == (True, ["coin"])
