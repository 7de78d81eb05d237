import gc
import pickle
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxscope as ox
from benchmarks.small_decoder import decoder, generate
from onnxscope.recorded import journal_of
from tests.support.models import counting_up, normal, parse

CPU = "CPUExecutionProvider"


def test_it_stands_in_for_the_real_one(tmp_path):
    model = decoder()
    onnx.helper.set_model_props(model, {"rate": "16000"})
    onnx.save(model, path := tmp_path / "model.onnx")
    real, ours = onnxruntime.InferenceSession(path, providers=[CPU]), ox.Session(path, None, [CPU])
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        described = [
            [(a.name, a.type, a.shape) for a in getattr(s, method)()] for s in (ours, real)
        ]
        assert described[0] == described[1]
    assert ours.get_modelmeta().custom_metadata_map == real.get_modelmeta().custom_metadata_map
    assert ours.get_providers() == real.get_providers()
    assert generate(ours, [1, 2], 6) == generate(real, [1, 2], 6) == ours.calls.tokens
    assert [trace.device for trace in ours.calls] == ["ort:cpu"] * 6


def test_a_provider_that_is_not_there_gives_way_to_the_next():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with pytest.warns(RuntimeWarning, match="CUDAExecutionProvider is left out"):
        session = ox.Session(decoder(), options, [("CUDAExecutionProvider", {"device_id": 0}), CPU])
    assert session.get_providers() == [CPU]


def test_a_precision_runs_on_our_kernels_and_gives_the_declared_types():
    session = ox.Session(counting_up(2), providers=[CPU], precision="float16")
    (y,) = session.run(None, {session.get_inputs()[0].name: normal(4)})
    assert (y.dtype, session.calls[0].device) == (np.float32, "cpu")


def test_what_the_caller_does_to_its_arrays_changes_no_trace():
    session, x = (
        ox.Session(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")),
        np.float32([1, 2]),
    )
    (y,) = session.run(["y"], {"x": x})
    x[:], y[:] = 0, 7
    session.run(None, {"x": onnxruntime.OrtValue.ortvalue_from_numpy(y)})
    assert [[t["x"].tolist(), t["y"].tolist()] for t in session.calls] == [
        [[1, 2], [-1, -2]],
        [[7, 7], [-7, -7]],
    ]


@pytest.mark.parametrize("precision", [None, "float16"])
def test_calls_share_weights_and_caches(precision):
    generate(session := ox.Session(decoder(), precision=precision), [1, 2], 3)
    _, second, third = session.calls
    assert np.shares_memory(second["present.1.key"], third["past_key_values.1.key"])
    assert np.shares_memory(second["head"], third["head"])


def test_a_failed_call_raises_and_stays():
    session = ox.Session(
        parse("g (float[N] a, float[M] b) => (float[N] y) { n = Neg(a)  y = Add(n, b) }")
    )
    with pytest.raises(ox.NodeError, match="Add"):
        session.run(None, {"a": normal(2), "b": normal(3)})
    session.run(None, {"a": normal(2), "b": normal(2)})
    assert [bool(trace.error) for trace in session.calls] == [True, False]
    assert "Call 0 failed" in str(session.calls)
    with pytest.raises(ox.InputError, match="no output 'z'"):
        session.run(["z"], {"a": normal(2), "b": normal(2)})
    with pytest.raises(ox.InputError, match="Did you mean 'precision'"):
        ox.Session(decoder(), precison="float16")


def in_memory(calls):
    arrays = (
        v
        for trace in calls
        for v in (*journal_of(trace).values.values(), *journal_of(trace).feeds.values())
    )
    return sum({id(v): v.nbytes for v in arrays if type(v) is np.ndarray}.values())


def test_one_memory_limit_covers_all_calls():
    model = parse("g (float[N] x) => (float[N] y) { a = Neg(x)  y = Add(a, a) }")
    session, x = ox.Session(model, memory_limit=2**20), normal(2**14)
    expected = [x := x * -2 for _ in range(40)]
    x = normal(2**14)
    for _ in expected:
        (x,) = session.run(None, {"x": x})
        assert in_memory(session.calls) <= 2**20
    for trace, y in zip(session.calls, expected, strict=True):
        np.testing.assert_array_equal(trace["y"], y)
    assert session.calls.check_cache().ok


def test_only_the_last_calls_are_kept_if_asked():
    session = ox.Session(decoder(), last=2)
    generate(session, [1, 2], 1)
    first = weakref.ref(session.calls[0]["logits"])
    tokens = generate(session, [1, 2], 5)
    gc.collect()
    assert (len(session.calls), session.calls.dropped, first()) == (2, 4, None)
    assert session.calls.tokens == tokens[-2:]


@pytest.mark.parametrize(
    ("names", "feeds"),
    [
        (None, {"a": normal(2), "b": normal(3)}),
        (None, {"a": normal(2)}),
        (None, {"a": normal(2), "b": np.ones(2)}),
        (None, {"a": normal(2), "b": normal(2, 2)}),
        (["z"], {"a": normal(2), "b": normal(2)}),
    ],
)
def test_what_catches_the_real_ones_error_catches_ours(names, feeds):
    model = parse("g (float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }")
    with pytest.raises(Exception, match=r"ONNXRuntimeError|missing") as real:
        onnxruntime.InferenceSession(model.SerializeToString()).run(names, feeds)
    with pytest.raises(real.type) as ours:
        ox.Session(model).run(names, feeds)
    assert isinstance(ours.value, ox.OnnxScopeError)


def test_it_has_the_other_methods_that_pipelines_call():
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString()
    session = ox.Session(path_or_bytes=model, sess_options=onnxruntime.SessionOptions())
    session.disable_fallback()
    session.run(None, {"x": normal(2)})
    session.set_providers(((CPU, {}),))
    x = onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([1, 2]))
    (y,) = session.run_with_ort_values(["y"], {"x": x})
    assert (y.numpy().tolist(), [c.device for c in session.calls]) == ([-1, -2], ["cpu", "ort:cpu"])
    assert session.end_profiling() == onnxruntime.InferenceSession(model).end_profiling()


@pytest.mark.parametrize("kind", [ox.NodeError, ox.InputError])
def test_an_error_passes_to_another_process_as_the_real_ones_do(kind):
    session = ox.Session(
        parse("g (float[N] a, float[M] b) => (float[N] y) { [sum] y = Add(a, b) }")
    )
    with pytest.raises(kind) as raised:
        session.run(None, {"a": normal(2), "b": normal(3)} if kind is ox.NodeError else {})
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy)) == (raised.type, str(raised.value))
    assert kind is ox.InputError or copy.node.name == "sum"
