"""A run on a runtime stands for that runtime as its users run it: unexposed, and optimised."""

import json
import re
import subprocess
import sys
import zipfile

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import onnxscope as ox
from benchmarks.miscompilations import WrongFusion
from benchmarks.ort_dumps import plain_session
from onnxscope.cli import main
from tests.support.models import branching, chain, counting_up, floats, normal, parse, weighted
from tests.support.networks import convolutional, transformer
from tests.support.runtimes import session_for
from tests.trace.file.support import reopened

X = {"x": floats(4, 12)}
ONE = np.float32(1)


def regions(comparison):
    return [[node.outputs[0] for node in finding.region] for finding in comparison.culprits]


def against_cpu(model, inputs, device="npu", options=None, **criteria):
    sides = (ox.record(model, inputs, device=d, **options or {}) for d in (device, "cpu"))
    return ox.compare(*sides, **criteria)


def words(result):
    return " ".join(str(result).split())


@pytest.fixture(params=[1.1, None], ids=["wrong", "crashing"])
def npu(request, register):
    """It goes wrong where it can fuse b = Add(a, one) with c = Sqrt(b)."""
    register("npu", runtime := WrongFusion(["b"], request.param))
    return runtime


def test_the_two_nodes_are_the_culprit_in_either_order(npu):
    theirs, ours = ox.record(chain(), X, device="npu"), ox.record(chain(), X)
    assert theirs["y"].tolist() == [-3, -5]
    assert "Unexposed, as its users run it, npu" in theirs.notes[0]
    for sides in ((theirs, ours), (ours, theirs), (theirs, dict(ours)), (theirs, ours.outputs)):
        comparison = ox.compare(*sides)
        assert (comparison.ok, comparison.outputs_match) == (False, False)
        assert regions(comparison) == [["b", "c"]]
        assert [finding.value for finding in comparison.findings] == ["a", "b", "c", "y"]
    assert words(comparison).startswith("Culprit: the optimisation of 2 nodes, from head/shift")
    evidence = "gives (3.3 where 3|5.5 where 5) is" if npu.gain else "no kernel for the fusion"
    assert re.search(evidence, words(comparison))
    assert json.loads(comparison.to_json())["culprits"][0]["optimization"]["level"] is None
    assert comparison.confirm() == []
    with pytest.raises(ox.InputError, match="differs only when no value is exposed"):
        comparison.why("y")


@pytest.mark.parametrize("sides", [("npu", "cpu"), ("cpu", "npu")])
def test_a_debugger_stops_there_and_a_sweep_blames_it_in_each_sample(sides, npu):
    debugger = ox.debug(chain(), X, device=sides[0], against=sides[1])
    debugger.break_on("mismatch")
    debugger.resume()
    assert debugger.last.node.name == "tail/root"
    debugger.resume()
    assert regions(debugger.comparison) == [["b", "c"]]

    npu.sessions, samples = 0, [{"x": floats(n, 12)} for n in range(1, 21)]
    result = ox.sweep(chain(), samples, candidate=sides[0], baseline=sides[1])
    assert {(s.ok, s.culprit.name, s.error > 0.04) for s in result.samples} == {
        (False, "tail/root", True)
    }
    assert npu.sessions < 2 * len(samples) + 10


@pytest.mark.parametrize("keep", [None, ["a"]])
def test_a_saved_trace_keeps_its_culprit_where_the_runtime_is_absent(keep, npu, tmp_path):
    trace = ox.record(chain(), X, device="npu", keep=keep)
    before, npu.sessions = ox.compare(trace, ox.record(chain(), X)), 0
    after = ox.compare(reopened(trace, tmp_path), ox.record(chain(), X))
    assert (regions(after), str(after), npu.sessions) == ([["b", "c"]], str(before), 0)


def test_the_trace_of_a_debugger_that_compared_nothing_has_it_too(npu, tmp_path):
    debugger = ox.debug(chain(), X, device="npu")
    trace = debugger.trace
    debugger.resume()
    assert regions(ox.compare(reopened(trace, tmp_path), ox.record(chain(), X))) == [["b", "c"]]


def test_the_note_of_a_version_1_trace_still_counts(tmp_path):
    ox.record(chain(), X).save(tmp_path / "new")
    note = "Exposing values changes what npu gives: unexposed, 'y' differs from the trace."
    with zipfile.ZipFile(tmp_path / "new") as new, zipfile.ZipFile(tmp_path / "old", "w") as old:
        for name in new.namelist():
            content = new.read(name)
            if name == "manifest.json":
                content = json.dumps(json.loads(content) | {"version": 1, "notes": [note]})
            old.writestr(name, content)
    assert not ox.compare(ox.open_trace(tmp_path / "old"), ox.record(chain(), X)).ok


@pytest.mark.parametrize("line", ["compare model.onnx -d npu", "check model.onnx -d npu"])
def test_the_command_line_exits_with_1(line, npu, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(chain(), "model.onnx")
    np.savez("x.npz", **X)
    assert main([*line.split(), "--inputs", "x.npz"]) == 1
    assert "tail/root" in capsys.readouterr().out


def test_the_export_is_a_small_model_that_still_shows_the_fault(register, tmp_path):
    register("npu", runtime := WrongFusion(["b"]))
    trace = reopened(ox.record(chain(), X, device="npu"), tmp_path)
    folder = ox.compare(ox.record(chain(), X), trace).culprits[0].export(tmp_path / "bug")
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["Add", "Sqrt"]
    a, c = (
        onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/{role}_0.pb"))
        for role in ("input", "output")
    )
    assert c.tolist() == [3, 5]
    np.testing.assert_allclose(runtime(folder / "model.onnx").run(None, {"a": a})[0], c * 1.1)


def test_a_fault_in_a_branch_is_found_inside_it(register):
    register("npu", WrongFusion(["shifted"]))
    model, inputs = branching(), {"x": floats(1, 2), "c": True, "d": True}
    assert regions(against_cpu(model, inputs)) == [["shifted", "more"]]
    outputs = ox.record(model, inputs).outputs
    assert regions(ox.compare(ox.record(model, inputs, device="npu"), outputs)) == [
        ["shifted", "more"]
    ]
    assert against_cpu(model, inputs | {"d": False, "c": False}).ok


def test_a_fault_of_the_other_model_is_told_at_the_first_value_of_ours_that_it_reaches(npu):
    other = parse("""g (float[N] x) => (float[N] y) <float half = {0.5}, float two = {2}> {
        p = Add(x, half) q = Mul(p, two) r = Sqrt(q) y = Neg(r) }""")
    comparison = ox.compare(ox.record(other, X), ox.record(chain(), X, device="npu"))
    (culprit,) = comparison.culprits
    assert culprit.value in ("r", "y")
    assert "head/shift (Add), tail/root (Sqrt)" in culprit.explanation


def test_replaced_values_and_random_draws_hide_no_fault_and_are_none(npu):
    replaced = {"overrides": {"a": floats(3, 8)}}
    assert regions(against_cpu(chain(), X, options=replaced))[-1:] == [["b", "c"]]
    cured = ox.record(chain(), X, device="npu", overrides={"c": floats(3, 5)})
    assert ox.compare(cured, ox.record(chain(), X)).ok

    text = """g (float[N] x) => (float[N] y) {{ u = RandomUniformLike(x)
        {0} = Add(x, u) c = Sqrt({0}) y = Neg(c) }}"""
    assert regions(against_cpu(parse(text.format("b")), X)) == [["b", "c"]]
    sound = ox.record(parse(text.format("other")), X, device="npu")
    assert (list(sound.notes), ox.compare(sound, dict(sound)).ok) == ([], True)


@pytest.mark.parametrize(("position", "name"), [(0, "one"), (1, "a"), (3, "a")])
def test_setting_a_value_that_the_nodes_read_keeps_their_fault(position, name, npu):
    debugger = ox.debug(chain(), X, device="npu", against="cpu")
    debugger.goto(position)
    debugger.set_value(name, debugger.values[name])
    debugger.resume()
    assert regions(debugger.comparison) == [["b", "c"]]


def test_a_kernel_of_the_users_own_leaves_the_other_nodes_examined(npu):
    options = {"new_ops": {"Neg": lambda x: -x}}
    assert regions(against_cpu(chain(), X, options=options)) == [["b", "c"]]


def test_the_users_own_wrong_output_is_no_second_culprit(register):
    register("npu", WrongFusion(["b"]))
    comparison = ox.compare(ox.record(chain(), X, device="npu"), {"y": floats(-3.3, -5.5)})
    assert regions(comparison) == [["b", "c"]]


def test_a_sweep_finds_a_second_fault_that_only_a_later_sample_shows(register):
    register("npu", WrongFusion(["a", "c"]))
    model = parse("""g (float[N] x, float[N] z) => (float[N] b, float[N] d) {
        a = Neg(x) b = Abs(a) c = Neg(z) d = Relu(c) }""")
    result = ox.sweep(model, [[[1], [1]], [[1], [-1]]], candidate="npu")
    assert {each.node.outputs[0]: each.blamed for each in result.nodes if each.blamed} == {
        "b": 2,
        "d": 1,
    }


def test_a_fault_in_a_kernel_is_not_laid_to_the_optimiser(register):
    fusing = WrongFusion(["c"])

    def open_session(path):
        model = onnx.load(path)
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Mul", "Pow")
        onnx.save(model, path)
        return fusing(path)

    register("npu", open_session)
    comparison = against_cpu(chain(), X)
    assert regions(comparison) == [["c", "y"], ["a"]]
    assert [bool(finding.optimization) for finding in comparison.culprits] == [True, False]


def test_the_users_own_tolerance_and_mask_hold_for_it(register):
    register("npu", WrongFusion(["b"], 1.001))
    assert not against_cpu(chain(), X).ok
    assert not against_cpu(chain(), X, rtol=1e-4).ok
    assert against_cpu(chain(), X, rtol=0.01).ok
    inputs = {"x": floats(-0.5, 12)}  # A gain leaves the first element at 0.
    assert against_cpu(chain(), inputs, mask=dict.fromkeys("cy", (1, 0))).ok
    assert not against_cpu(chain(), inputs, mask=dict.fromkeys("cy", (0, 1))).ok


def test_a_tolerance_tighter_than_ours_holds_too(register):
    register("npu", WrongFusion(["b"], 1 + 1e-6))
    assert against_cpu(chain(), X).ok
    assert not against_cpu(chain(), X, rtol=0, atol=0).ok


def test_small_outputs_that_are_wrong_beside_large_ones_are_seen(register):
    register("npu", WrongFusion(["a"]))
    model = parse("""g (float[N] x, float[N] boxes) => (float[M] y) {
        a = Neg(x) scores = Sigmoid(a) y = Concat<axis = 0>(boxes, scores) }""")
    assert regions(against_cpu(model, [normal(1) + 5, normal(300) * 1e4])) == [["a", "scores"]]


@pytest.mark.parametrize("gain", [1.1, None])
def test_sessions_grow_with_the_logarithm_of_the_size(gain, register):
    sessions = []
    for size in (128, 1024):
        register("npu", runtime := WrongFusion([f"v{size // 3}"], gain))
        comparison = against_cpu(counting_up(size), [normal(4)])
        assert regions(comparison) == [[f"v{size // 3}", f"v{size // 3 + 1}"]]
        sessions.append(runtime.sessions)
    assert sessions[1] <= sessions[0] + 4


@pytest.mark.parametrize("layers", [[3], range(6)], ids=["one layer", "each layer"])
def test_a_wrong_fusion_in_minilm_takes_at_most_15_sessions(layers, real_model, register):
    scopes = [f"/encoder/layer.{n}/intermediate/intermediate_act_fn/" for n in layers]
    pairs = [[f"{scope}Div_output_0", f"{scope}Erf_output_0"] for scope in scopes]
    register("npu", runtime := WrongFusion([first for first, _ in pairs]))
    assert sorted(regions(against_cpu(*real_model("minilm")))) == pairs
    assert runtime.sessions <= 15


def test_half_precision_that_only_the_unexposed_run_uses_is_recognised(register):
    def in_half(graph):
        for node in [*graph.node] if len(graph.output) == 1 < len(graph.node) else ():
            result, node.output[0] = node.output[0], f"{node.output[0]}.wide"
            half = onnx.helper.make_node("Cast", node.output, [f"{result}.half"], to=10)
            graph.node.extend([half, onnx.helper.make_node("Cast", half.output, [result], to=1)])

    def open_session(path):
        in_half((model := onnx.load(path)).graph)
        return plain_session(model)

    register("npu", open_session)
    inputs = [np.abs(normal(4096))]
    comparison = against_cpu(chain(), inputs)
    assert (comparison.ok, comparison.culprits) == (False, [])
    assert "Optimised, the actual run computes in float16" in words(comparison)
    assert against_cpu(chain(), inputs, allow="float16").ok


def test_a_model_that_the_runtime_cannot_load_is_not_ok_and_blames_no_node():
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x) y = Abs(a) }", opset=29)
    with pytest.raises(Exception, match="29"):
        session_for(model.SerializeToString())
    with pytest.warns(RuntimeWarning, match="each node ran alone"):
        comparison = against_cpu(model, X, "ort")
    assert (comparison.ok, comparison.culprits) == (False, [])
    assert "cannot run the model as its users do" in str(comparison)
    assert against_cpu(model, X, "ort", {"node_by_node": True}).ok


def not_a_layer_norm():
    """Without keepdims the means lie across the rows."""
    model = weighted(
        """g (float[8, 8] x) => (float[8, 8] y) { t = Tanh(x)
        mean = ReduceMean<axes = [-1], keepdims = 0>(t) d = Sub(t, mean) d2 = Pow(d, two)
        var = ReduceMean<axes = [-1], keepdims = 0>(d2) v = Add(var, eps) sd = Sqrt(v)
        n = Div(d, sd) g = Mul(n, gamma) b = Add(g, beta) y = Tanh(b) }""",
        two=2 * ONE,
        eps=ONE / 1e5,
        gamma=normal(8),
        beta=normal(8, seed=1),
    )
    model.opset_import[0].version = 17
    return model, {"x": normal(8, 8, seed=2)}, "mean d d2 var v sd n g b", ("LayerNormalization",)


def a_cast_that_is_lost():
    """The optimised model reads a value that it no longer has."""
    text = """g (float[4] x) => (float[4] y) { t = Tanh(x)
        c = Cast<to = 1>(t) r = Div(one, one) s = Mul(r, c) y = Sigmoid(s) }"""
    return weighted(text, one=ONE), {"x": normal(4)}, "c r s", ()


def an_avoided_overflow():
    """It rewrites 1 / a * b as b / a."""
    text = "g (float[2] a, float[2] b) => (float[2] y) { r = Div(one, a) s = Mul(r, b) y = Neg(s) }"
    inputs = {"a": floats(1e-39, 1e-39), "b": floats(1e-30, 2e-30)}
    return weighted(text, one=ONE), inputs, "r s", ("Div",)


def a_rank_that_is_lost():
    """With 1 / a * b as b / a, the 1 no longer broadcasts."""
    text = "g (float[4] a, float[4] b) => (y) { r = Div(one, a) y = Mul(r, b) }"
    inputs = {"a": normal(4), "b": normal(4, seed=1)}
    return weighted(text, one=np.full((1, 1), ONE)), inputs, "r y", ("Div",)


def works(session, inputs, expected):
    try:
        (result,) = session().run(None, inputs)
        return result.shape == expected.shape and np.allclose(result, expected, atol=1e-4)
    except onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument:
        return False


@pytest.mark.parametrize(
    "bug", [not_a_layer_norm, a_cast_that_is_lost, an_avoided_overflow, a_rank_that_is_lost]
)
def test_onnx_runtimes_own_faults_are_named_with_their_workaround(bug, tmp_path):
    model, inputs, region, operators = bug()
    onnx.save(model, path := tmp_path / "model.onnx")
    expected = plain_session(model).run(None, inputs)[0]
    comparison = against_cpu(model, inputs, "ort")
    if works(lambda: session_for(path), inputs, expected):  # A later release has mended it.
        assert comparison.ok
        return
    assert regions(comparison) == [region.split()]
    found = comparison.culprits[0].optimization
    assert (found.level, found.operators) == ("basic", operators)
    assert f"Workaround: {found.workaround}" in str(comparison)
    names = {"onnxruntime": onnxruntime, "path": path}
    assert works(lambda: eval(found.workaround, names), inputs, expected)
    for settings in ({"optimization": "disabled"}, {"disabled_optimizers": found.optimizers}):
        assert against_cpu(model, inputs, ox.OrtDevice(**settings)).ok
    script = comparison.culprits[0].export(tmp_path / "bug") / "reproduce.py"
    status = subprocess.run([sys.executable, script], capture_output=True).returncode
    assert status == (1 if operators else 2)


def test_a_weight_that_can_be_overridden_is_not_folded_as_it_is_not_for_the_user():
    model, inputs, *_ = an_avoided_overflow()
    model.graph.input.append(onnx.helper.make_tensor_value_info("one", onnx.TensorProto.FLOAT, ()))
    assert np.isinf(session_for(model.SerializeToString()).run(None, inputs)).all()
    assert against_cpu(model, inputs, "ort").ok


@pytest.mark.parametrize("flaw", ["same node name", "IR version"])
def test_what_only_the_loader_refuses_is_not_ok(flaw):
    model = chain()
    if flaw == "IR version":
        model.ir_version = 99
    else:
        model.graph.node[0].name = model.graph.node[1].name
    comparison = against_cpu(model, X, "ort")
    assert (comparison.ok, comparison.culprits) == (False, [])
    assert flaw in words(comparison)


def test_an_export_keeps_the_declared_types_that_mislead_the_optimiser(tmp_path):
    model = parse("""g (float[N, 4] x) => (int64[2] y) <float[1, 4] a> {
        a = Neg(x) s = Shape(a) y = Neg(s) }""")
    comparison = against_cpu(model, [normal(3, 4)], "ort")
    script = comparison.culprits[0].export(tmp_path / "bug") / "reproduce.py"
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 1


def test_int8_that_only_the_optimiser_chooses_is_reported_with_its_cure():
    random = np.random.default_rng(0)
    model = weighted(
        """g (float[4, 64] x) => (float[4, 32] y) {
            v = DequantizeLinear<axis = 0, block_size = 32>(w, s) y = MatMul(x, v) }""",
        w=random.integers(-8, 8, (64, 32)).astype(ml_dtypes.int4),
        s=random.uniform(0.5, 1.5, (2, 32)).astype(np.float32),
    )
    inputs, entry = [normal(4, 64)], "session.qdq_matmulnbits_accuracy_level"
    comparison = against_cpu(model, inputs, "ort")
    assert (comparison.ok, comparison.culprits) == (False, [])
    assert "allow='int8'" in str(comparison)
    assert f'"{entry}" = "1"' in words(comparison)
    assert against_cpu(model, inputs, "ort", allow="int8").ok
    assert against_cpu(model, inputs, ox.OrtDevice(config={entry: "1"})).ok


def a_product_of_large_codes():
    text = """g (float[8, 64] x) => (float[8, 32] y) {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear(w, t, o)
        p = MatMul(d, v) r = QuantizeLinear(p, wide, z) y = DequantizeLinear(r, wide, z) }"""
    codes = np.random.default_rng(0).integers(-127, 128, (64, 32), np.int8)
    scales = {"s": ONE / 60, "t": ONE / 127, "wide": ONE / 8}
    return weighted(text, w=codes, z=np.uint8(128), o=np.int8(0), **scales), {"x": normal(8, 64)}


def test_products_that_saturate_are_not_ok_and_no_node_is_at_fault(tmp_path):
    model, inputs = a_product_of_large_codes()
    (shipped,) = session_for(model.SerializeToString()).run(None, inputs)
    saturates = np.abs(shipped - plain_session(model).run(None, inputs)[0]).max() > 1  # 8 steps.
    trace = reopened(ox.record(model, inputs, device="ort"), tmp_path)
    comparison = ox.compare(trace, dict(trace))
    assert (comparison.ok, comparison.culprits) == (not saturates, [])
    assert ("saturates the integer products of 'MatMul#3'" in words(comparison)) == saturates
    cured = ox.OrtDevice(config={"session.x64quantprecision": 1})
    assert list(ox.record(model, inputs, device=cured).notes) == []


def test_a_wrong_fusion_of_such_a_product_is_taken_neither_for_saturation_nor_for_int8(register):
    register("npu", WrongFusion(["v"]))
    for allow in (None, "int8"):
        assert regions(against_cpu(*a_product_of_large_codes(), allow=allow)) == [["v", "p"]]


def a_folded_norm_before_a_flat_tail():
    text = """g (float[1, 8, 64, 64] x) => (float[1, 4, 64, 64] y) {
        c = Conv(x, w) b = BatchNormalization(c, s, h, m, v) y = Sigmoid(b) }"""
    vectors = {"s": normal(4, seed=1), "m": normal(4, seed=2), "v": 1 + normal(4, seed=3) ** 2}
    model = weighted(text, w=normal(4, 8, 1, 1) / 5, h=np.full(4, -15 * ONE), **vectors)
    return model, [normal(1, 8, 64, 64, seed=4)]


def a_quantized_softmax():
    text = """g (float[64, 8] x) => (float[64, 8] y) { q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z) p = Softmax(d) r = QuantizeLinear(p, t, o)
        y = DequantizeLinear(r, t, o) }"""
    codes = {"z": np.uint8(128), "o": np.uint8(0)}
    return weighted(text, s=ONE / 10, t=ONE / 255, **codes), [normal(64, 8) * 3]


def a_quantized_product():
    text = """g (float[64, 64] x) => (float[64, 64] y) {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear(w, t, z)
        p = MatMul(d, v) r = QuantizeLinear(p, s, z) y = DequantizeLinear(r, s, z) }"""
    codes = np.random.default_rng(0).integers(120, 137, (64, 64), np.uint8)
    return weighted(text, w=codes, s=ONE / 30, t=ONE / 50, z=np.uint8(128)), [normal(64, 64)]


@pytest.mark.parametrize(
    "network",
    [
        convolutional,
        transformer,
        a_folded_norm_before_a_flat_tail,
        a_quantized_product,
        a_quantized_softmax,
    ],
)
def test_rounding_after_a_sound_fusion_is_no_finding(network):
    model, inputs = network()
    trace = ox.record(model, inputs, device="ort")
    assert list(trace.notes) == []
    assert ox.compare(trace, ox.record(model, inputs, device=ox.OrtDevice(threads=1))).ok
    assert ox.compare(trace, ox.record(model, inputs)).culprits == []
