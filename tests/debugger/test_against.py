import numpy as np
import pytest

import onnxscope as ox
from onnxscope import example
from onnxscope.runtime import run
from tests.debugger.models import counting_up, nesting
from tests.support.models import chain, looping, parse


def verdicts(comparison):
    return [
        (f.value, [frame.iteration for frame in f.frames], f.verdict, f.total_error)
        for f in comparison.findings
    ]


def off_at_eight(a, b):
    return a * b + (a * b == 8)


@pytest.mark.parametrize(
    ("model", "inputs", "ours", "theirs"),
    [
        (example.MODEL, example.INPUTS, {}, {"precision": "float32"}),
        (looping(), [[1, 2], 5], {"new_ops": {"Mul": off_at_eight}}, {"new_ops": None}),
        (looping(), [[1, 2], 20], {"precision": "float16"}, {"precision": "float64"}),
        (looping(), [[1, 2], 3], {}, {"overrides": {"trips": 5}}),
        (looping(), [[1, 2], 5], {}, {"overrides": {"trips": 3}}),
        (looping(), [[1, 2], 3], {}, {}),
        (nesting(), [[1, 2], True], {"precision": "bfloat16"}, {"precision": None}),
        (nesting(), [[1, 2], True], {}, {"overrides": {"flag": False}}),
    ],
)
def test_step_by_step_it_finds_what_comparing_two_finished_runs_does(model, inputs, ours, theirs):
    debugger = ox.debug(model, inputs, **ours, against=theirs)
    while not debugger.done:
        debugger.step()
        stepped = debugger.comparison
    whole = ox.compare(ox.record(model, inputs, **ours), ox.record(model, inputs, **theirs))
    np.testing.assert_equal(verdicts(stepped), verdicts(whole))
    assert str(stepped) == str(whole)


def test_a_precision_by_name_and_the_first_culprit():
    debugger = ox.debug(example.MODEL, example.INPUTS, against="float32")
    debugger.break_on("mismatch")
    debugger.resume()
    assert debugger.last.node.name == "/norm/Pow"
    assert "on cpu against cpu in float32" in repr(debugger)


def test_a_second_device(cuda):
    debugger = ox.debug(looping(), [[1, 2], 3], device=cuda, against="CPU")
    debugger.resume()
    assert debugger.comparison.ok
    assert {f.verdict for f in debugger.comparison.findings if f.value == "w"} == {"match"}
    assert "on cuda:0 against cpu" in repr(debugger)


def test_the_second_run_goes_no_further_than_the_first_even_in_an_endless_loop():
    events = []
    debugger = ox.debug(looping(), [[0, 0], 10**15], against={"hooks": [events.append]})
    debugger.goto(6)
    assert [f.value for f in debugger.comparison.findings] == ["start", *["w", "kept"] * 2]
    assert sum(event.action == "run_node" for event in events) == 5


def test_a_second_run_that_never_leaves_a_loop_is_given_up(monkeypatch):
    monkeypatch.setattr(run, "_LEAD_LIMIT", 50)
    # Adding 1 to 256 gives 256 again in bfloat16.
    debugger = ox.debug(counting_up(), [250, 260], against="bfloat16")
    debugger.resume()
    assert debugger.trace["y"] == -260
    assert "The expected run has not reached its end" in str(debugger.comparison)
    assert debugger.comparison.findings[-1].verdict == "unobserved"


def test_a_second_run_that_fails():
    def broken(x):
        raise ValueError("no root today")

    debugger = ox.debug(chain(), [[4]], against={"new_ops": {"Sqrt": broken}})
    debugger.resume()
    assert [f.verdict for f in debugger.comparison.findings] == ["match"] * 2 + ["unobserved"] * 2
    assert "no root today" in repr(debugger)


def test_ctrl_c_in_the_second_run_loses_nothing():
    interrupts = [KeyboardInterrupt]

    def root(x):
        if interrupts:
            raise interrupts.pop()
        return np.sqrt(x) + 1

    debugger = ox.debug(chain(), [[4]], against={"new_ops": {"Sqrt": root}})
    debugger.break_on("mismatch")
    debugger.resume()
    assert not interrupts
    debugger.resume()
    assert [f.value for f in debugger.comparison.culprits] == ["c"]


def test_an_edit_is_made_on_our_side_alone():
    debugger = ox.debug(chain(), [[4]], against="float64")
    debugger.goto(2)
    debugger.set_value("b", [49])
    debugger.resume()
    assert [f.value for f in debugger.comparison.culprits] == ["b"]


def test_a_test_case_runs_against_a_precision_in_place_of_its_outputs():
    debugger = ox.debug(ox.get_test_case("test_abs"), against="float64")
    debugger.resume()
    assert "against cpu in float64" in repr(debugger)
    assert debugger.comparison.ok


def test_a_model_without_nodes():
    debugger = ox.debug(parse("g (float x) => (float x) {}"), [1.0], against="float64")
    assert debugger.comparison.ok


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"against": "tpu"}, ox.DeviceError, "tpu"),
        ({"against": "fp16"}, ox.InputError, "precision is 'float16'"),
        ({"against": {"devise": "cpu"}}, ox.InputError, "Did you mean 'device'"),
        ({"against": 16}, ox.InputError, "not int"),
        ({"against": "cpu", "expected": {"y": [1]}}, ox.InputError, "no expected="),
        ({"against": ox.record(chain(), [[4]])}, ox.InputError, "go in expected="),
    ],
)
def test_bad_requests(options, error, words):
    with pytest.raises(error, match=words):
        ox.debug(chain(), [[4]], **options)


def test_it_names_the_weight_that_differs():
    debugger = ox.debug(chain(), [[4]], against={"overrides": {"two": 5}})
    debugger.resume()
    assert [weight.name for weight in debugger.comparison.weights] == ["two"]
    assert "Its weight 'two' differs" in debugger.comparison.culprits[0].explanation
