import gc

import numpy as np
import pytest

import onnxscope as ox
from onnxscope import backend
from tests.support.comparing import culprits, verdicts
from tests.support.models import chain, counting_up, floats, looping, normal, parse, single
from tests.support.networks import convolutional, transformer
from tests.support.requirements import ON_GPU

NETWORKS = pytest.mark.parametrize("network", [convolutional, transformer])


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


@NETWORKS
def test_a_network_agrees_with_the_cpu_and_with_onnx_runtime(network, cuda):
    trace = ox.record(*network(), device=cuda)
    for other in ("cpu", "ort"):
        ox.assert_close(trace, ox.record(*network(), device=other))
    on_host = {step.node.op_type for step in trace.steps if step.device != "cuda:0"}
    assert on_host <= {"Shape", "Concat"}


@pytest.mark.parametrize(("network", "checks"), [(convolutional, 0), (transformer, 2)])
def test_a_warm_run_moves_only_inputs_outputs_and_index_checks(network, checks, cuda, counters):
    model, feeds = network()
    evaluator = ox.Evaluator(model, device=cuda)
    evaluator.run(None, feeds)
    counters.reset()
    (output,) = evaluator.run(None, {name: value.copy() for name, value in feeds.items()})
    assert counters.launches > len(model.graph.node) / 2
    assert (counters.host_to_device, counters.device_to_host) == (len(feeds), 1 + checks)
    assert counters.bytes_to_host == output.nbytes + 8 * checks


def test_a_trace_fetches_only_what_is_read(cuda, counters):
    counters.reset()
    trace = ox.record(*convolutional(), device=cuda)
    assert counters.bytes_to_host < 100
    counters.reset()
    assert trace["pooled"].nbytes == counters.bytes_to_host


@pytest.mark.parametrize("last", [1, np.nan, -np.inf, np.finfo(np.float32).min])
def test_health_fetches_only_figures_of_what_no_birth_touches(last, cuda, counters):
    x, large = normal(8), normal(2**19)
    x[-1] = last
    model = parse("""g (float[N] x, float[M] large) => (float[N] y, float[M] z) {
        a = Neg(x) b = Exp(a) y = Sub(b, b)  c = Neg(large) d = Exp(c) z = Sub(d, d) }""")
    trace = ox.record(model, [x, large], device=cuda)
    counters.reset()
    report = str(trace.health())
    assert counters.bytes_to_host < 1000
    assert counters.launches < 200
    assert report == str(ox.record(model, [x, large]).health())


@pytest.mark.parametrize("devices", [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_values_that_are_equal_are_compared_where_they_lie(devices, counters):
    sides = [ox.record(counting_up(8), [normal(2**18)], device=device) for device in devices]
    counters.reset()
    assert ox.compare(*sides).ok
    assert counters.bytes_to_host < 100


def test_values_that_differ_are_fetched_once(cuda, counters):
    x = normal(2**14)
    on_cpu = ox.record(counting_up(100), [x])
    on_gpu = ox.record(counting_up(100), [x], device=cuda, overrides={"v1": on_cpu["v1"] * 2})
    counters.reset()
    assert culprits(on_cpu, on_gpu) == ["v1"]
    assert counters.bytes_to_host < 130 * x.nbytes  # A dozen nodes are read again, as specimens.


@pytest.mark.parametrize("last", [2, np.nan, 1e-40])
def test_one_element_that_differs_is_found_on_the_gpu(last, cuda):
    model, x = parse("g (float[N] x) => (float[N] y) { y = Identity(x) }"), np.zeros(2**22 + 5, "f")
    trace = ox.record(model, [x], device=cuda)
    x[-1] = last
    (finding,) = ox.compare(trace, {"y": x}).findings
    assert (finding.verdict == "culprit") == (last != 1e-40)
    assert finding.max_abs_error == (0 if np.isnan(last) else x[-1])


def test_packed_weights_are_multiplied_in_few_launches(cuda, counters):
    packed = np.random.default_rng(0).integers(0, 256, (2048, 64, 16), np.uint8)
    operands, sizes = [normal(1, 2048), packed, normal(2048, 64)], {"K": 2048, "N": 2048}
    model, feeds = single(
        "MatMulNBits", operands, domain="com.microsoft", opset=1, block_size=32, **sizes
    )
    evaluator = ox.Evaluator(model, device=cuda)
    counters.reset()
    evaluator.run(None, feeds)
    assert counters.launches < 15


def test_an_input_that_is_changed_in_place_is_uploaded_anew(cuda):
    evaluator, x = ox.Evaluator(chain(), device=cuda), floats(4, 12)
    assert evaluator.run(None, [x])[0].tolist() == [-3, -5]
    x[:] = 24, 40
    assert evaluator.run(None, [x])[0].tolist() == [-7, -9]


def test_cupy_arrays_are_inputs_on_any_device(cuda, cupy):
    for device in (cuda, "cpu", "ort"):
        trace = ox.record(chain(), [cupy.asarray(floats(4, 12))], device=device)
        assert trace["y"].tolist() == [-3, -5]


def test_data_goes_to_the_device_and_shape_arithmetic_stays_on_the_host(cuda):
    model = parse("""g (float[2, 3] x) => (float[6] y) <int64[1] minus = {-1}> {
        a = Relu(x)
        s = Shape(a)
        n = ReduceProd(s)
        y = Reshape(a, n) }""")
    trace = ox.record(model, [normal(2, 3)], device=cuda)
    assert [step.device for step in trace.steps] == ["cuda:0", "cpu", "cpu", "cuda:0"]
    assert trace.steps[2].note == "Shape arithmetic stays on the host."
    assert type(trace["y"]) is type(trace.steps[0].outputs["a"]) is np.ndarray


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "note"),
    [
        ("Det", [normal(2, 2)], {}, "Det runs only on the host."),
        ("RandomNormalLike", [normal(2)], {}, "Random numbers are drawn on the host."),
        ("Identity", [np.array(["a"], object)], {}, "CuPy has no strings, so it ran on the host."),
        ("Cast", [normal(2)], {"to": 17}, "CuPy lacks the type of its result"),
    ],
)
def test_a_node_on_the_host_says_why_and_does_not_check_itself(
    operator, operands, attributes, note, cuda
):
    model, feeds = single(operator, operands, **attributes)
    trace = ox.record(model, feeds, device=cuda)
    assert (trace.steps[0].device, trace.steps[0].note[: len(note)]) == ("cpu", note)
    assert verdicts(trace, ox.record(model, feeds)) == {"y0": "unchecked"}


def test_a_fault_in_a_device_kernel_is_blamed_on_its_node(cuda, cupy, monkeypatch):
    on_cpu, exp = ox.record(*transformer()), cupy.exp
    monkeypatch.setattr(cupy, "exp", lambda x, **options: exp(x * 1.01, **options))
    on_gpu = ox.record(*transformer(), device=cuda)
    assert culprits(on_gpu, on_cpu) == culprits(on_cpu, on_gpu) == ["weights"]


@pytest.mark.parametrize("device", ["cuda", ["cuda", "cpu"]])
def test_a_kernel_that_fails_on_the_device_is_an_error_there(device, cupy, monkeypatch):
    monkeypatch.setattr(cupy, "sqrt", raising(RuntimeError("cudaErrorIllegalAddress")))
    with pytest.warns(RuntimeWarning, match=r"tail/root.*cudaErrorIllegalAddress"):
        trace = ox.record(chain(), [[4, 12]], device=device)
    assert (trace.error.node.name, trace["b"].tolist()) == ("tail/root", [9, 25])


def test_the_last_gpu_is_used_and_the_current_one_is_left_alone(cupy):
    last = cupy.cuda.runtime.getDeviceCount() - 1
    debugger = ox.debug(looping(), [[1, -2], 2], device=f"cuda:{last}")
    debugger.step()
    assert cupy.cuda.runtime.getDevice() == 0
    debugger.resume()
    assert {step.device for step in debugger.trace.steps} == {f"cuda:{last}"}
    assert debugger.trace["history"].tolist() == [[2, 4], [4, 8]]
    assert ox.compare(debugger.trace, ox.record(looping(), [[1, -2], 2], device="cuda")).ok
    assert backend.run_model(chain(), [floats(4)], f"CUDA:{last}")["y"].tolist() == [-3]


def test_a_trace_says_what_it_ran_on(cuda, cupy, monkeypatch):
    monkeypatch.delenv("CUPY_TF32", raising=False)
    trace = ox.record(chain(), device=cuda)
    details = trace.device_details
    assert (trace.device, details["cupy"], details["tf32"]) == ("cuda:0", cupy.__version__, False)
    assert ("emulator" not in details["hardware"]) == ON_GPU
    assert ox.devices()["cuda:0"] == details
    monkeypatch.setenv("CUPY_TF32", "1")
    trace = ox.record(chain(), device=cuda)
    assert trace.device_details["tf32"]
    assert "TF32 was on" in str(ox.compare(trace, ox.record(chain())))


def test_times_come_from_events_and_a_slow_first_call_is_compilation(cuda, cupy, monkeypatch):
    milliseconds = iter([500.0, 2.0, 3.0])
    monkeypatch.setattr(cupy.cuda, "get_elapsed_time", lambda start, end: next(milliseconds))
    model, feeds = single("Softsign", [normal(3, 1, 4, 1, 5)])
    first, second = (ox.record(model, feeds, device=cuda).steps[0] for _ in range(2))
    assert (first.seconds, first.compile_seconds) == pytest.approx((0.002, 0.498))
    assert (second.seconds, second.compile_seconds) == (0.003, 0)


def test_the_memory_goes_back_when_the_trace_does(cuda, cupy):
    gc.collect()
    before = (pool := cupy.get_default_memory_pool()).used_bytes()
    trace = ox.record(*convolutional(), device=cuda)
    assert pool.used_bytes() > before
    del trace
    gc.collect()
    assert pool.used_bytes() == before


def test_a_gpu_that_is_not_there(cuda):
    with pytest.raises(ox.DeviceError, match=r"no cuda:99\. This process sees"):
        ox.record(chain(), device="CUDA:99")


@pytest.mark.parametrize(
    ("driver", "error", "message"),
    [
        (0, "cudaErrorInsufficientDriver", "needs an NVIDIA driver, and none is installed"),
        (11080, "cudaErrorInsufficientDriver", r"supports CUDA 11\.8, which is too old"),
        (13000, "cudaErrorNoDevice", "finds no GPU .* CUDA_VISIBLE_DEVICES"),
    ],
)
def test_trouble_with_the_driver(driver, error, message, cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: driver)
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", raising(RuntimeError(error)))
    with pytest.raises(ox.DeviceError, match=message):
        ox.record(chain(), device="cuda")


def test_a_cuda_library_that_is_missing(cupy, monkeypatch):
    monkeypatch.setattr(cupy, "ones", raising(ImportError("libcublas.so.13: cannot open")))
    with pytest.raises(ox.DeviceError, match=r"libcublas.* cuda12 and cuda13 install"):
        ox.Evaluator(chain(), device="cuda")
