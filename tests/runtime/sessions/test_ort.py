import gc
import signal
import tempfile
import threading
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from onnxscope import example
from tests.support.comparing import verdicts
from tests.support.models import chain, failing, floats, hostile, looping, normal, parse, single
from tests.support.networks import convolutional, transformer

X = [[4, 12]]


@pytest.fixture
def sessions(monkeypatch):
    """The options and providers of each session that is opened."""
    opened, start = [], onnxruntime.InferenceSession

    def spying(path, options, providers, **rest):
        opened.append((options, providers))
        return start(path, options, providers, **rest)

    monkeypatch.setattr(onnxruntime, "InferenceSession", spying)
    return opened


def stepped(model, inputs):
    debugger = ox.debug(model, inputs, device="ort", node_by_node=True)
    debugger.resume()
    return debugger.trace


def recorded(model, inputs):
    trace = ox.record(model, inputs, device="ort")
    assert all(note.startswith("Unexposed") for note in trace.notes)  # No node ran alone.
    return trace


@pytest.fixture(params=[recorded, stepped])
def run(request):
    return request.param


def test_a_trace_has_every_value_of_onnx_runtimes_own_dump(run):
    for model, inputs in (convolutional(), transformer()):
        trace, dump = run(model, inputs), ort_dump(model, inputs)
        assert len(dump) == len(model.graph.node)
        for name, value in dump.items():
            np.testing.assert_allclose(trace[name], value, rtol=1e-5, atol=1e-5, strict=True)
        assert ox.compare(trace, ox.record(model, inputs)).ok


def test_float16_that_it_carries_in_float32_gives_one_culprit_with_the_reason():
    theirs, ours = (ox.record(example.MODEL, example.INPUTS, device=d) for d in ("ort", "cpu"))
    assert np.isinf(theirs["/norm/Pow_output_0"]).any()
    assert "passed their results on unrounded" in theirs.notes[0]
    for sides in ((theirs, ours), (ours, theirs)):
        (culprit,) = ox.compare(*sides).culprits
        assert culprit.node.name == "/norm/ReduceMean_1"
        assert "'/norm/Pow_output_0' overflows float16 on both sides" in culprit.explanation
    assert ox.compare(stepped(example.MODEL, example.INPUTS), ours).culprits == []


def test_steps_say_who_ran_them_and_how_long(run):
    trace = run(chain(), [np.ones(2**20, np.float32)])
    assert {(step.device, step.kernel) for step in trace.steps} == {("ort:cpu", "onnxruntime")}
    assert all(step.seconds > 0 for step in trace.steps)
    details = trace.device_details
    assert (details["provider"], details["tf32"]) == ("CPUExecutionProvider", False)
    assert details["onnxruntime"] == onnxruntime.__version__
    assert not trace["a"].flags.writeable


@pytest.mark.parametrize("name", ["ORT", "ort:cpu", "ort:CPUExecutionProvider", ox.OrtDevice()])
def test_spellings(name):
    assert ox.record(chain(), X, device=name).device == "ort:cpu"


def test_settings_reach_the_session(sessions):
    device = ox.OrtDevice(optimization="extended", threads=2, options={"flag": True})
    trace = ox.record(chain(), X, device=device)
    options, providers = sessions[-1]
    assert options.graph_optimization_level.name == "ORT_ENABLE_EXTENDED"
    assert options.intra_op_num_threads == trace.device_details["threads"] == 2
    assert providers == [("CPUExecutionProvider", {"flag": "1"})]


@pytest.mark.parametrize(
    "settings", [{"optimization": 99}, {"threads": 0}, {"options": "a=1"}, {"provider": None}]
)
def test_bad_settings(settings):
    with pytest.raises(ox.InputError, match=next(iter(settings))):
        ox.OrtDevice(**settings)


def test_precision_needs_our_kernels():
    with pytest.raises(ox.InputError, match="convert the model"):
        ox.record(chain(), device="ort", precision="float16")


def test_an_absent_provider_names_its_package():
    with pytest.raises(ox.DeviceError, match=r"It has 'cpu'.*Install onnxruntime-directml"):
        ox.record(chain(), device="ort:DirectML")


def test_a_provider_that_silently_falls_back_is_an_error(monkeypatch):
    start = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["QNNExecutionProvider"])
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda path, options, _, **rest: start(path, options, ["CPUExecutionProvider"], **rest),
    )
    with pytest.raises(ox.DeviceError, match="could not start QNNExecutionProvider, and fell back"):
        ox.record(chain(), device="ort:qnn")


@pytest.fixture
def provider(monkeypatch):
    """Return a function that makes the CPU pose as a provider that took some nodes."""
    session = onnxruntime.InferenceSession

    def pose(took, left):
        def parts(self):
            for name, nodes in (("QNNExecutionProvider", took), ("CPUExecutionProvider", left)):
                named = [SimpleNamespace(name=node) for node in nodes]
                yield SimpleNamespace(ep_name=name, get_nodes=named.copy)

        monkeypatch.setattr(session, "get_provider_graph_assignment_info", parts)
        return "ort:qnn"

    start, names = session.__init__, ["QNNExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", names.copy)
    monkeypatch.setattr(session, "get_providers", lambda self: names)
    monkeypatch.setattr(session, "__init__", lambda *given, **_: start(*given[:3], names[1:]))
    return pose


def test_steps_say_which_provider_took_them(provider):
    device = provider(took=["head/double", "head/shift_token_3"], left=["tail/root"])
    steps = ox.record(chain(), X, device=device).steps
    assert [step.device for step in steps[:3]] == ["ort:qnn", "ort:qnn", "ort:cpu"]
    assert [step.note for step in steps[:3]] == ["", "", "ort:qnn left it to ort:cpu."]
    assert "folded or rewrote" in steps[3].note


def test_a_provider_that_takes_no_node_is_an_error(provider):
    device = provider(took=[], left=[node.name for node in chain().graph.node])
    with pytest.raises(ox.DeviceError, match="ort:qnn took none of the model's nodes"):
        ox.record(chain(), X, device=device)


def test_node_by_node_opens_a_session_for_each_step_and_enters_bodies(sessions):
    debugger = ox.debug(looping(), [[1, -2], 2], device="ort", node_by_node=True)
    before = len(sessions)
    debugger.step()
    assert (len(sessions) - before, debugger.last.outputs["start"].tolist()) == (1, [1, 2])
    debugger.resume()
    inner = [step for step in debugger.trace.steps if step.node.name == "double"]
    assert [(step.device, step.outputs["w"].tolist()) for step in inner] == [
        ("ort:cpu", [2, 4]),
        ("ort:cpu", [4, 8]),
    ]


def test_a_recorded_loop_is_one_node_and_compares_with_ours():
    inputs = [[1, -2], 3]
    theirs, ours = recorded(looping(), inputs), ox.record(looping(), inputs)
    assert [step.node.name for step in theirs.steps] == ["before", "loop", "after"]
    assert ox.compare(theirs, ours).ok
    assert ox.compare(ours, theirs).ok


def test_a_failure_is_traced_to_its_node_and_the_values_before_it_are_kept():
    with pytest.warns(RuntimeWarning, match="block/bad"):
        trace = ox.record(failing(), [floats(-1, 2, 3)], device="ort")
    assert (trace.error.node.name, trace["a"].tolist()) == ("block/bad", [0, 2, 3])
    assert "cannot be reshaped" in str(trace.error)
    assert not any(noise in str(trace.error) for noise in ("[ONNXRuntimeError]", ".h:", "::"))


def test_overrides_apply():
    trace = ox.record(chain(), X, device="ort", overrides={"b": [1, 4]})
    assert (trace["y"].tolist(), trace.steps[-1].device) == ([-1, -2], "ort:cpu")


def test_types_that_numpy_lacks(run):
    model = parse("""g (bfloat16[2] x) => (float[2] y) {
        wide = Cast<to = 1>(x)
        tiny = Cast<to = 17>(wide)
        y = Cast<to = 1>(tiny) }""")
    trace = run(model, [np.array([1.0625, -3], ml_dtypes.bfloat16)])
    assert (trace["tiny"].dtype, trace["y"].tolist()) == (ml_dtypes.float8_e4m3fn, [1, -3])


def test_sequences_optionals_and_strings(run):
    model = parse("""g (float[2] x, string[1] s) => (int64 n, bool has, string[2] twice) {
        pair = SequenceConstruct(x, x)
        n = SequenceLength(pair)
        maybe = Optional(x)
        has = OptionalHasElement(maybe)
        twice = Concat<axis = 0>(s, s) }""")
    trace = run(model, [[1, 2], ["é"]])
    assert [item.tolist() for item in trace["pair"]] == [[1, 2]] * 2
    assert [output.tolist() for output in trace.outputs.values()] == [2, True, ["é", "é"]]


def test_names_that_are_hostile_or_shared(run):
    model = hostile()
    model.graph.node[0].name = model.graph.node[1].name
    trace = run(model, X)
    assert (trace["y"].tolist(), {step.note for step in trace.steps}) == ([-3, -5], {""})


def test_a_kernel_that_we_borrow_from_it_does_not_check_itself():
    model, feeds = single("Inverse", [normal(2, 2)], domain="com.microsoft", opset=1)
    assert verdicts(recorded(model, feeds), ox.record(model, feeds)) == {"y0": "unchecked"}


def test_a_model_of_over_2_gb(tmp_path):
    rows, row = 2**19 + 8, floats(*range(1024))
    with (tmp_path / "table.bin").open("wb") as file:  # Sparse, but for its last row.
        file.seek((rows - 1) * row.nbytes)
        file.write(row.tobytes())
    model = parse("""g (int64[1] i) => (float[1, 1024] y) {
        picked = Gather(table, i)
        y = Neg(picked) }""")
    table = model.graph.initializer.add(name="table", data_type=1, dims=(rows, 1024))
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    onnx.save(model, tmp_path / "model.onnx")
    assert recorded(tmp_path / "model.onnx", [[-1]])["picked"].tolist() == [row.tolist()]


def test_no_file_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert recorded(chain(), X)["y"].tolist() == [-3, -5]
    gc.collect()
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_ends_an_endless_loop(monkeypatch):
    model = parse("""g (float x, bool go) => (float y) {
        y = Loop(, go, x) <body = body (int64 i, bool on, float v) => (bool again, float w) {
            again = Identity(on)
            w = Neg(v) }> }""")
    evaluator, run = ox.Evaluator(model, device="ort"), onnxruntime.InferenceSession.run
    main = threading.main_thread().ident

    def interrupted(*arguments):
        threading.Timer(0.1, signal.pthread_kill, (main, signal.SIGINT)).start()
        return run(*arguments)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", interrupted)
    # A job in a shell's background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            evaluator.run(None, [1, True])
    finally:
        signal.signal(signal.SIGINT, before)
