"""ONNX's backend suite, through its own runner: the node cases, and the simple and light models."""

import re
import warnings

import numpy as np
import pytest
from onnx.backend.test import BackendTest

import onnxscope as ox
from tests.support.node_cases import draws_at_random
from tests.support.requirements import ON_GPU

DEVICES = ("_cpu", "_cuda") if ON_GPU else ("_cpu",)
# They expect log(1 + tiny) to keep its digits, but spell it as Log(ReduceSum(...)) in one type.
BEYOND_THEIR_BODY = re.compile("test_logsoftmax_small_log_probability_.*_expanded(_ver18)?_c")
UNCOMPARABLE = "test_loop16_seq_none"


class Listed(ox.backend.Backend):
    @classmethod
    def supports_device(cls, device):  # Asking would import CuPy before it can be emulated.
        return True

    @classmethod
    def is_compatible(cls, model, device="CPU", **options):  # The runner would skip, not fail.
        return True


with warnings.catch_warnings(action="ignore"):
    SUITE = BackendTest(Listed, __name__).tests
SUITE.__test__ = False  # Its cases run below, without those for a GPU that is not there.
NAMES = [name for name in dir(SUITE) if name.startswith("test_") and name.endswith(DEVICES)]


def is_tested_otherwise(name):
    return draws_at_random(name) or BEYOND_THEIR_BODY.match(name) or name.startswith(UNCOMPARABLE)


@pytest.mark.parametrize("name", [name for name in NAMES if not is_tested_otherwise(name)])
def test_case(name, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path_factory.getbasetemp()))  # Light models' data.
    getattr(SUITE(name), name)()


@pytest.mark.parametrize("name", [n for n in NAMES if BEYOND_THEIR_BODY.match(n) and "_cpu" in n])
def test_log_softmax_spelled_out_gives_what_its_steps_do(name):
    case = ox.get_test_case(name.removesuffix("_cpu"))
    ((x,), (expected,)), axis = case.data_sets[0], int(re.search(r"axis_(-?\d)", name)[1])
    shifted = x - x.max(axis, keepdims=True)
    by_steps = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    assert not np.allclose(by_steps, expected, rtol=case.rtol, atol=case.atol)
    (result,) = ox.backend.run_model(case.model, [x])
    np.testing.assert_allclose(result, by_steps, rtol=case.rtol, atol=case.atol, strict=True)


def test_the_case_that_the_runner_cannot_compare_even_with_itself():
    case = ox.get_test_case(UNCOMPARABLE)
    ((inputs, outputs),) = case.data_sets
    with pytest.raises(TypeError, match="Unable to compare"):  # It takes len() of a scalar.
        BackendTest.assert_similar_outputs(outputs, outputs, case.rtol, case.atol)
    case.check(ox.backend.run_model(case.model, inputs))


def test_the_catalogue_has_the_cases_of_the_suite():
    in_suite = {name.removesuffix("_cpu") for name in NAMES if name.endswith("_cpu")}
    assert in_suite == set(ox.list_test_cases())
    assert len(in_suite) > 1800
