import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from onnxscope import example
from onnxscope.runtime.casts import widths_in
from onnxscope.runtime.options import prepare
from tests.support.models import chain, floats, looping, normal, parse, single

F16, BF16, F32, F64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
assert_equal = np.testing.assert_array_equal


def types_in(trace):
    steps = [values for step in trace.steps for values in (step.inputs, step.outputs)]
    return widths_in(value for values in (trace, *steps) for value in values.values())


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64], ids=str)
def test_each_value_is_rounded(dtype, device):
    x = np.abs(normal(50))
    trace = ox.record(chain(), [x], precision=dtype.name, device=device)
    expected = -np.sqrt(x.astype(dtype) * dtype.type(2) + dtype.type(1))
    assert_equal(trace.outputs["y"], expected, strict=True)
    assert types_in(trace) == {dtype}
    assert f" in {dtype.name}: " in repr(trace)


@pytest.mark.parametrize("dtype", [F16, BF16, F64], ids=str)
def test_bodies_functions_and_sequences(dtype):
    text = """g (seq(float[2]) xs, int64 n) => (y, float[N, 2] none) <int64 zero = {0}> {
            y = SequenceMap(xs) <body = b (x) => (z) { z = local.Third(x) }>
            none = Loop(zero, "") <body = b (i, c) => (c, float[2] w) <float[2] w = {1, 2}> { }> }
        <domain: "local", opset_import: ["": 20]>
        Third (a) => (c) { three = Constant<value_float = 3.0>() c = Div(a, three) }"""
    trace = ox.record(parse(text, domains=', "local": 1'), [[floats(1, 2)], 0], precision=dtype)
    assert types_in(trace) == {dtype}
    assert_equal(trace["y"][0], np.array([1 / 3, 2 / 3], dtype), strict=True)


@pytest.mark.parametrize(
    ("op", "x", "options", "expected"),
    [
        ("Cast", np.int64([2**40 + 1]), {"to": TensorProto.FLOAT}, 2**40 + 1),
        ("Celu", floats(-1), {"opset": 12}, math.expm1(-1)),
        ("Erf", floats(0.5), {}, math.erf(0.5)),
        ("HannWindow", np.int64(7), {}, np.hanning(8)[:7]),
    ],
)
def test_float64_is_not_cut_short(op, x, options, expected):
    y = ox.record(*single(op, [x], **options), precision=np.float64)["y0"]
    np.testing.assert_allclose(y, expected, rtol=1e-14)


def test_float64_overrules_the_stash_type():
    model, feeds = single("LayerNormalization", [floats(0, 0, 1), floats(1, 1, 1)], outputs=3)
    assert ox.record(model, feeds, precision="float64")["y1"].item() == 1 / 3


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_only_the_mask_idiom_saturates(dtype):
    model = parse("""g (float x, int64[1] n) => (c, d) <float[3] w = {-3.4028235e38, -1e9, -inf}> {
        c = Constant<value = float {3.4028235e38}>()
        d = ConstantOfShape<value = float[1] {-3.4028235e38}>(n) }""")
    trace = ox.record(model, [-3.4028235e38, [1]], precision=dtype)
    top = float(ml_dtypes.finfo(dtype).max)
    billion = np.inf if dtype == F16 else float(BF16.type(1e9))
    assert trace["w"].tolist() == [-top, -billion, -np.inf]
    assert [trace[name].item() for name in "cdx"] == [top, -top, -np.inf]


def test_what_decides_a_shape_is_not_rounded(device):
    model = parse("""g (float[301] x) => (y, z, half) <float wanted = {903}, float two = {2}> {
        n = Shape(x) size = Cast<to = 1>(n) scales = Div(wanted, size) y = Resize(x, , scales)
        doubled = Mul(size, two) count = Cast<to = 7>(doubled) z = ConstantOfShape(count)
        half = Div(x, two) }""")
    trace = ox.record(model, [normal(301)], precision="bfloat16", device=device)
    assert (trace["y"].shape, trace["z"].shape) == ((903,), (602,))
    assert widths_in(trace.outputs.values()) == {BF16}


@pytest.mark.parametrize("opset", [13, 21, 23])
def test_quantization_scales_are_not_rounded(opset):
    text = """g (float[1] x) => (y) <float scale = {1e-8}> {
        q = QuantizeLinear(x, scale) y = DequantizeLinear(q, scale) }"""
    trace = ox.record(parse(text, opset), [[2**-20]], precision="float16")
    assert (trace["q"].item(), trace["scale"].dtype) == (95, F32)
    assert_equal(trace["y"], np.float16([95e-8]), strict=True)


def test_an_integer_product_is_scaled_before_it_is_rounded():
    model = parse("""g (float[1, 4] x) => (y) <int8[4, 1] w = {99, 99, 99, 99}, float s = {0.01}> {
        q, scale, zero = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, zero)
        wide = Cast<to = 1>(p) both = Mul(scale, s) y = Mul(wide, both) }""")
    y = ox.record(model, [[[1, 1, 1, 1]]], precision="float16")["y"]
    assert_equal(y, np.float16([[3.96]]), strict=True)


def test_bits_float8_and_the_ml_operators_are_left_alone():
    def result(*arguments, **options):
        return ox.record(*single(*arguments, **options), precision="float16")["y0"]

    x = floats(0.1)
    assert result("BitCast", [x], opset=26, to=TensorProto.INT32) == x.view(np.int32)
    assert result("Cast", [x], to=TensorProto.FLOAT8E5M2).dtype == ml_dtypes.float8_e5m2
    keys = {"keys_floats": [0.1], "values_int64s": [7]}
    assert result("LabelEncoder", [x], domain="ai.onnx.ml", opset=2, **keys) == 7


@pytest.mark.parametrize("dtype", [BF16, F64], ids=str)
def test_foreign_kernels_get_the_types_of_the_model(dtype):
    def third(single, double, again):
        assert (single.dtype, double.dtype, again.dtype) == (F32, F64, F32)
        return single / 3

    model = parse(
        """g (float[1, 1] x) => (y) { a = Abs(x) b = Cast<to = 11>(x) c = com.microsoft.Inverse(a)
            y = my.Third(a, b, c) }""",
        domains=', "my": 1, "com.microsoft": 1',
    )
    trace = ox.record(model, [[[2]]], precision=dtype, new_ops={"my.Third": third})
    assert_equal(trace.outputs["y"], (floats([2]) / 3).astype(dtype), strict=True)
    assert types_in(trace) == {dtype}


@pytest.mark.parametrize("keep", [["norm"], ["/norm/*"], ["Pow", "ReduceMean", "*/Add", "Sqrt"]])
def test_keeping_the_normalization_cures_the_example(keep):
    trace = ox.record(example.MODEL, example.INPUTS, precision="float16", keep_float32=keep)
    np.testing.assert_allclose(trace["logits"], np.load(example.EXPECTED)["logits"], atol=0.05)
    assert (trace["/norm/Pow_output_0"].dtype, trace["logits"].dtype) == (F32, F16)


def test_kept_nodes_read_unrounded_constants_and_others_round_them():
    model = parse("""g (float x) => (kept, other, after) <float w = {0.1}> {
        c = Constant<value = float {1e-12}>() alias = Identity(c)
        [a] kept = Mul(w, alias) other = Sub(w, x) after = Div(kept, kept) }""")
    trace = ox.record(model, [0.1], precision="float16", keep_float32=["a"])
    assert_equal(trace["kept"], np.float32(0.1) * np.float32(1e-12), strict=True)
    assert_equal(trace["other"], np.float16(0), strict=True)
    assert np.isnan(trace["after"])


@pytest.mark.parametrize("keep", ["loop", "double"])
def test_a_kept_loop_or_state(keep):
    trace = ox.record(looping(), [[1, 2], 20], precision="float16", keep_float32=[keep])
    assert_equal(trace["end"], floats(2**20, 2**21), strict=True)
    assert np.isinf(trace["y"]).all()


def test_the_weight_of_a_body_is_converted_once():
    model = parse("""g (float x, int64 n) => (y) { y = Loop(n, "", x) <body = b (i, c, v) => (c, u)
        <float w = {0.1}> { k = Constant<value = float {0.3}>() u = Sum(v, w, k) }> }""")
    steps = ox.record(model, [1, 3], precision="float16").steps
    reads = [step.inputs for step in steps if step.node.op_type == "Sum"]
    assert len({id(inputs[name]) for inputs in reads for name in "wk"}) == 2


@pytest.mark.parametrize("given", [floats(49), np.float16([49]), [49]])
def test_replacing_a_value(given):
    trace = ox.record(chain(), [[4]], precision="float16", overrides={"b": given})
    debugger = ox.debug(ox.record(chain(), [[4]], precision="float16"))
    debugger.goto(2)
    debugger.set_value("b", given)
    debugger.resume()
    for run in (trace, debugger.trace):
        assert run["y"] == -7
        assert types_in(run) == {F16}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "float"}, "precision is 'float16', .* not 'float'"),
        ({"precision": np.int8}, "precision is"),
        ({"keep_float32": ["Sqrt"]}, "needs a precision"),
        ({"precision": F16, "keep_float32": "Sqrt"}, r"Did you mean \['Sqrt'\]"),
        ({"precision": F16, "keep_float32": ["tail/rot"]}, "Did you mean 'tail/root'"),
        ({"precision": F16, "overrides": {"b": np.ones(1)}}, "has dtype float64"),
        ({"precision": F16, "inputs": [np.ones(1, F16)]}, "needs float32"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ox.InputError, match=message):
        ox.record(chain(), **options)


@pytest.mark.parametrize("precision", [None, "float16", "bfloat16"])
@pytest.mark.parametrize("theirs", [F32, F64], ids=str)
@pytest.mark.parametrize(("op", "function"), [("Mul", np.multiply), ("Concat<axis=0>", np.append)])
def test_recomputing_rounds_nothing(precision, theirs, op, function):
    model = parse(f"g (float[1] a, float[1] b) => (y) {{ y = {op}(a, b) }}")
    engine = prepare(model, precision=precision)
    given = {"a": np.array([1e6 / 3], theirs), "b": np.array([3], precision or F16)}
    y = engine.evaluate(engine.program.graph.nodes, given.get, ["y"])["y"]
    assert_equal(y, function(given["a"], np.array([3], theirs)), strict=True)


def test_minilm_survives_float16(real_model):
    path, inputs = real_model("minilm")
    trace = ox.record(path, inputs, precision="float16")
    ((name, y),) = trace.outputs.items()
    np.testing.assert_allclose(y, ort_dump(path, inputs)[name], atol=0.05)
    assert types_in(trace) == {F16}
