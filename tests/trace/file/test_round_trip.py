import resource
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import onnxscope as ox
from onnxscope import example
from tests.support.comparing import culprits, verdicts
from tests.support.models import chain, floats, hostile, looping, normal, parse, single
from tests.support.networks import transformer
from tests.support.node_cases import cases_by_operator, chosen
from tests.support.runtimes import rewriting
from tests.trace.file.support import contents, members_of, plain, reopened, varied

pytestmark = pytest.mark.filterwarnings("ignore:Node bad")

RUNS = {
    "varied": varied,
    "hostile names": lambda: ox.record(hostile()),
    "no trips": lambda: ox.record(looping(), [[1, 2], 0]),
    "no nodes": lambda: ox.record(parse("g (float[2] x) => (float[2] x) {}")),
    "a whole session": lambda: ox.record(looping(), [[1, 2], 2], device="ort"),
    "some values": lambda: ox.record(looping(), [[1, 2], 2], keep=["w"]),
    "precision": lambda: ox.record(*transformer(), precision="bfloat16", keep_float32=["Softmax"]),
}


def walk(debugger):
    """Yield what the debugger shows at each position."""
    while True:
        stack = [(frame.node.id, frame.iteration) for frame in debugger.stack]
        yield repr(debugger.node), repr(debugger.last), stack, plain(dict(debugger.values))
        if debugger.done:
            return
        debugger.step()


@pytest.mark.parametrize("name", RUNS)
def test_all_of_a_run_comes_back_and_steps_as_it_did(name, tmp_path):
    trace = RUNS[name]()
    again = reopened(trace, tmp_path)
    assert contents(again) == contents(trace)
    assert list(walk(ox.debug(again))) == list(walk(ox.debug(trace)))
    assert name == "some values" or str(again.health()) == str(trace.health())
    assert contents(reopened(again, tmp_path)) == contents(trace)  # Over its own file.
    assert contents(again) == contents(trace)


@pytest.mark.filterwarnings("ignore")
def test_the_runs_of_onnxs_cases_come_back(tmp_path, pytestconfig):
    for operator in cases_by_operator():
        for case in chosen(operator, pytestconfig):
            trace = ox.record(case)
            assert contents(reopened(trace, tmp_path)) == contents(trace), case.name


@pytest.mark.parametrize("element_type", sorted(helper.get_all_tensor_dtypes()))
def test_every_type_comes_back_in_any_shape(element_type, tmp_path):
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    table = np.array([[1, 1, 0], [0, 1, 1]]).astype(str if dtype.hasobject else dtype).astype(dtype)
    for array in (table, table.T, table[:, :0], table[0, 0, ...]):
        model = helper.make_graph([], "g", [], [onnx.ValueInfoProto(name="w")])
        model.initializer.append(onnx.numpy_helper.from_array(array, "w"))
        value = reopened(ox.record(model), tmp_path)["w"]
        assert (type(value), value.flags.writeable) == (np.ndarray, False)
        assert plain(value) == plain(array)


def test_large_views_are_packed_and_shared_bytes_are_stored_once(tmp_path):
    model = parse("""g (float[A, B, C] x) => (float[C, B, A] turned) {
        same = Identity(x)
        flat = Flatten(same)
        turned = Transpose(x) }""")
    x = normal(2**21 + 1, 2, 2)
    assert np.array_equal(reopened(ox.record(model, [x]), tmp_path)["turned"], x.T)
    assert (tmp_path / "run.onnxtrace").stat().st_size < 2.01 * x.nbytes


def test_it_is_a_stored_zip_whose_tensors_are_aligned(tmp_path):
    trace = reopened(ox.record(*transformer()), tmp_path)
    data = (tmp_path / "run.onnxtrace").read_bytes()
    assert {data.index(trace[name].tobytes()) % 64 for name in ("table", "gain", "hidden")} == {0}
    with zipfile.ZipFile(tmp_path / "run.onnxtrace") as archive:
        assert archive.testzip() is None
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
    assert members_of(tmp_path / "run.onnxtrace")["manifest.json"]["version"] == 2


def test_opening_reads_no_tensor_and_reading_one_reads_no_other(tmp_path, monkeypatch):
    ox.record(chain(), [np.ones(2**16, np.float32)]).save(tmp_path / "run.onnxtrace")
    read, crc32 = [], zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda data, crc: read.append(len(data)) or crc32(data, crc))
    trace = ox.open_trace(tmp_path / "run.onnxtrace")
    ox.debug(trace).resume()
    assert (repr(trace).endswith("y: f32[65536]"), read) == (True, [])
    assert (trace["b"][0], trace["b"][-1], read) == (3, 3, [2**18])
    assert not trace["b"].flags.owndata


def test_a_paused_run_goes_on_and_a_value_can_be_set(tmp_path):
    debugger = ox.debug(looping(), [[1, -2], 3], device="ort")
    debugger.break_at("double")
    debugger.resume()
    debugger.set_value("v", [5, 6])
    debugger.step()
    later = ox.debug(reopened(debugger.trace, tmp_path))
    later.resume()
    assert later.trace["y"].tolist() == [-40, -48]
    assert (later.trace.steps[0].device, later.trace.steps[-1].device) == ("ort:cpu", "cpu")
    assert "ran on cpu" in later.trace.notes[-1]


def test_a_gpus_fault_is_blamed_where_there_is_no_gpu(cuda, tmp_path, monkeypatch):
    import cupy

    exp = cupy.exp
    monkeypatch.setattr(cupy, "exp", lambda x, **options: exp(x * 1.01, **options))
    trace = ox.record(*transformer(), device=cuda)
    trace.save(path := tmp_path / "gpu.onnxtrace")
    assert contents(ox.open_trace(path)) == contents(trace)
    monkeypatch.setitem(sys.modules, "cupy", None)
    here = ox.record(*transformer())
    for sides in ((path, here), (here, path), (path, dict(here)), (dict(here), str(path))):
        assert culprits(*sides) == ["weights"]


def test_a_fault_of_a_runtime_that_is_not_installed_is_blamed(register, tmp_path):
    def spoil(graph):
        for node in graph.node:
            node.op_type = "Erf" if node.op_type == "Gelu" else node.op_type

    register("npu", rewriting(spoil))
    ox.record(*transformer(), device="npu").save(theirs := tmp_path / "npu.trace")
    ox.record(*transformer()).save(ours := tmp_path / "cpu.trace")
    register("npu", pytest.fail)
    assert culprits(theirs, ours) == culprits(ours, theirs) == ["activated"]
    debugger = ox.debug(ox.open_trace(theirs), expected=ours)
    debugger.break_on("mismatch")
    debugger.resume()
    assert debugger.last.node.op_type == "Gelu"


def test_a_faulty_kernel_in_a_loop_is_blamed_without_the_kernel(tmp_path):
    inputs = [[1, -2], 3]
    faulty = ox.record(looping(), inputs, new_ops={"Mul": lambda v, two: v * two + (v[0] == 2)})
    (culprit,) = ox.compare(reopened(faulty, tmp_path), ox.record(looping(), inputs)).culprits
    assert (culprit.node.name, culprit.frames[0].iteration) == ("double", 1)


def test_kernels_of_your_own_can_be_given_again(tmp_path):
    model, feeds = single("Flip", [floats(1)], domain="mine")
    kernels = {"mine.Flip": np.negative}
    ox.record(model, feeds, new_ops=kernels).save(path := tmp_path / "run.onnxtrace")
    debugger = ox.debug(ox.open_trace(path, new_ops=kernels))
    debugger.set_value("x0", [7])
    debugger.resume()
    assert debugger.trace["y0"].tolist() == [-7]


def test_a_comparison_reads_the_same_after_saving(tmp_path):
    trace = ox.record(example.MODEL, example.INPUTS)
    again = reopened(trace, tmp_path)
    assert str(ox.compare(again, example.EXPECTED)) == str(ox.compare(trace, example.EXPECTED))
    assert set(verdicts(again, trace).values()) == {"unchecked"}
    assert ox.show(again).to_svg() == ox.show(trace).to_svg()


def test_debug_and_show_take_the_path(tmp_path):
    ox.record(chain(), [[4, 12]]).save(path := tmp_path / "run.onnxtrace")
    assert ox.debug(str(path)).trace["y"].tolist() == [-3, -5]
    assert repr(ox.show(path)).startswith("Trace of chain")
    with pytest.raises(ox.ModelError, match="it is a trace file"):
        ox.record(path)


def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path):
    earlier = contents(reopened(ox.record(chain()), tmp_path))
    large, limits = ox.record(chain(), [normal(2**18)]), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, limits[1]))
    try:
        with pytest.raises(ox.InputError, match=r"Cannot write .*run\.onnxtrace.*File too large"):
            large.save(tmp_path / "run.onnxtrace")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [contents(ox.open_trace(path)) for path in tmp_path.iterdir()] == [earlier]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("run.npz", {}, "call export"), ("run", {"weights": False}, "'embed' or 'reference'")],
)
def test_bad_arguments(name, options, message, tmp_path):
    with pytest.raises(ox.InputError, match=message):
        ox.record(chain()).save(tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("version", [1, 2])
def test_each_released_version_opens(version):
    """Each file is `varied()` as that version saved it. Never write one anew."""
    trace = ox.open_trace(Path(__file__).parents[2] / f"data/traces/version-{version}.onnxtrace")
    assert plain(trace["pair"]) == plain([floats(2, -4), floats(4, 12)])
    assert (trace["scores"], trace["nothing"], trace["lowest"]) == ({7: 0.25}, None, -np.inf)
    assert (trace["words"].tolist(), trace["narrow"].dtype.name) == (["é", "é"], "bfloat16")
    doubled = [(s.frames[0].iteration, s.outputs["doubled"][1]) for s in trace.steps[3:7:2]]
    assert doubled == [(0, 6), (1, 12)]
    assert (len(trace.steps), trace.error.node.name, trace.device) == (13, "bad", "cpu")
    assert [event.name for event in trace.events if event.action == "replace"] == ["a"]
    debugger = ox.debug(trace)
    debugger.resume()
    debugger.set_value("three", [2])
    debugger.resume()
    assert debugger.trace["y"].tolist() == [4, 12]
