import os

import numpy as np
import pytest

import onnxscope as ox
from tests.support.models import chain, looping, parse, single


def hits(debugger, what):
    debugger.break_on(what)
    found = []
    while not debugger.done:
        debugger.resume()
        found.append(debugger.position)
    return found[:-1]


@pytest.mark.parametrize("precision", [None, "float16", "bfloat16"])
def test_an_overflow_stops_once_in_the_iteration_where_it_happens(device, precision):
    # 2^16 is the first power of two beyond float16, and 2^128 beyond the other two.
    trips = 16 if precision == "float16" else 128
    debugger = ox.debug(looping(), [[1, 0], trips + 2], device=device, precision=precision)
    (position,) = hits(debugger, "overflow")
    debugger.resume_back()
    assert debugger.position == position
    assert (debugger.last.node.name, debugger.last.frames[0].iteration) == ("double", trips - 1)


def test_the_checks_copy_no_tensor_from_the_gpu(cuda):
    if os.environ.get("ONNXSCOPE_GPU") == "1":
        pytest.skip("only the emulator counts copies")
    from tests.support.cupy_on_cpu.stats import counters

    model = parse("g (float[N] x) => (float[N] y) { a = Exp(x) b = Sub(a, a) y = Neg(b) }")
    debugger = ox.debug(model, [[1000] * 100], device=cuda)
    counters.reset()
    debugger.break_on("nan")
    assert hits(debugger, "overflow") == [1, 2]
    assert 0 < counters.bytes_to_host < 400


def test_nan_in_a_body_is_not_born_again_at_the_loop():
    debugger = ox.debug(looping(), [[np.inf, 2], 3])
    debugger.set_value("two", 0)
    assert hits(debugger, "nan") == [3]


def test_an_infinity_that_was_written_or_given_is_no_overflow():
    model = parse("""
        g (float[2] x, float[2] mask) => (float[2] y) {
            low = Constant<value = float {-inf}>()
            a = Add(x, low)
            b = Add(x, mask)
            y = Max(a, b)
        }""")
    assert hits(ox.debug(model, [[1, 2], [0, -np.inf]]), "overflow") == []


def test_an_input_too_large_for_the_precision_overflows_where_it_is_read():
    assert hits(ox.debug(looping(), [[1e6, 0], 1], precision="float16"), "overflow") == [1]


@pytest.mark.parametrize("values", [np.array(["a"], object), np.zeros(0, np.float32), [1, 2]])
def test_values_that_cannot_be_infinite(values):
    debugger = ox.debug(*single("Identity", [values]))
    debugger.break_on("nan")
    debugger.break_on("overflow")
    debugger.resume()
    assert debugger.done


def test_the_last_element_of_a_large_tensor_is_seen():
    x = np.ones(3_000_001, np.float32)
    x[-1] = -1
    debugger = ox.debug(chain(), [x])
    debugger.break_on("nan")
    debugger.resume()
    assert debugger.last.node.name == "tail/root"


def births_both_ways(model, inputs, **options):
    """Return the nodes at which `health` lists an infinity, and those at which a debugger stops."""
    listed = [
        b.node.name for b in ox.record(model, inputs, **options).health().births if b.kind == "inf"
    ]
    debugger = ox.debug(model, inputs, **options)
    debugger.break_on("overflow")
    stopped = []
    while not debugger.done:
        debugger.resume()
        stopped.append(debugger.last.node.name)
    return listed, stopped[:-1]


def test_an_overflow_beside_a_nan_is_one_to_break_on():
    model = parse("g (float[2] x) => (float[2] y) { a = Sqrt(x) [exp] b = Exp(a) y = Neg(b) }")
    assert births_both_ways(model, [[-1, 1e4]]) == (["exp"], ["exp"])


def test_an_operand_that_overflows_as_it_is_read_counts_though_the_result_is_finite():
    model = parse(
        "g (float[1] x) => (float[1] y) { [exp] a = Exp(x) [tanh] b = Tanh(a) y = Neg(b) }"
    )
    options = {"precision": "float16", "keep_float32": ["exp"]}
    assert births_both_ways(model, [[20]], **options) == (["tanh"], ["tanh"])


def test_a_loop_that_a_runtime_ran_whole_is_where_its_overflow_is_born():
    trace = ox.record(looping(), [[1, 0], 130], device="ort")
    assert {birth.node.name for birth in trace.health().births} == {"loop"}
    debugger = ox.debug(trace)
    assert hits(debugger, "overflow") == [2]
