"""Operators that run by the function body in their schema."""

import onnx
import pytest
from onnx.reference.op_run import OpRunExpand

import onnxscope as ox
from onnxscope.ops import registry
from tests.support.models import normal, parse, single
from tests.support.oracle import assert_agrees


@pytest.mark.parametrize(
    "name",
    ["test_elu_default", "test_selu", "test_layer_normalization_2d_axis0", "test_sce_mean_weight"],
)
def test_the_body_serves_where_a_kernel_is_lacking(name, monkeypatch, device):
    case = ox.get_test_case(name)
    operator = case.model.graph.node[0].op_type
    monkeypatch.delitem(registry.KERNELS, ("", operator))
    trace = ox.record(case, device=device)
    case.check(trace)
    assert [step.kernel for step in trace.steps] == [f"onnx function body of {operator}"]


def test_omitted_inputs_and_outputs(monkeypatch):
    monkeypatch.delitem(registry.KERNELS, ("", "LayerNormalization"))
    assert_agrees("LayerNormalization", [normal(2, 3), normal(3)])


def test_a_user_can_ask_for_the_body():
    case = ox.get_test_case("test_softsign")
    trace = ox.record(case, new_ops=[type("Softsign", (OpRunExpand,), {})])
    case.check(trace)
    assert "function body" in trace.steps[0].kernel
    assert not onnx.defs.get_schema("Abs").has_function
    with pytest.raises(ox.ModelError, match="Abs has no function body"):
        ox.Evaluator(single("Abs", [normal(1)])[0], new_ops=[type("Abs", (OpRunExpand,), {})])


def test_the_seed_reaches_an_expanded_operator():
    class Bernoulli(OpRunExpand):
        op_domain = ""

    model = parse("g (float[64] x) => (y, z) { y = Bernoulli(x) z = Bernoulli(x) }", opset=22)
    first, again, other = (
        ox.record(model, [[0.5] * 64], new_ops=[Bernoulli], seed=seed) for seed in (1, 1, 2)
    )
    assert first["y"].tolist() == again["y"].tolist() != other["y"].tolist()
    assert first["y"].tolist() != first["z"].tolist()
