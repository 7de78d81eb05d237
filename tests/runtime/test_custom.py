import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops.op_if import If

import onnxscope as ox
from tests.support.models import chain, floats, looping, parse

MODEL = parse(
    "g (float[2] x) => (float[2] y) { a = Abs(x) [mine] y = my.lib.Shift<by = 0.5>(a) }",
    domains=', "my.lib": 1',
)
X = {"x": floats(-1, 2)}


class Shift(OpRun):
    op_domain = "my.lib"

    def _run(self, x, by=None):
        return (x + by,)


def shift(x, *, by):
    return x + by


@pytest.mark.parametrize("new_ops", [[Shift], {"my.lib.Shift": shift}, {"my.lib.Shift": Shift}])
def test_a_users_kernel_runs_and_its_step_says_so(new_ops, device):
    assert ox.Evaluator(MODEL, None, None, 0, new_ops).run(None, X)[0].tolist() == [1.5, 2.5]
    step = ox.record(MODEL, X, new_ops=new_ops, device=device).steps[-1]
    assert (step.kernel.lower(), step.device) == (f"{__name__}.shift", "cpu")
    assert step.outputs["y"].tolist() == [1.5, 2.5]


def test_a_function_named_after_an_operator_replaces_it_and_gets_its_defaults():
    def Elu(x, alpha):  # noqa: N802
        return x + alpha

    model = parse("g (float[2] x) => (float[2] y) { y = Elu(x) }")
    assert ox.Evaluator(model, new_ops=[Elu]).run(None, X)[0].tolist() == [0, 3]


def test_a_users_kernel_serves_bodies_and_replaces_a_local_function():
    assert ox.record(looping(), [[1, 2], 2], new_ops={"Mul": np.add})["y"].tolist() == [-5, -6]
    model = parse(
        """g (float[2] x) => (float[2] y) { y = my.f(x) }
        <domain: "my", opset_import: ["": 20]> f (v) => (w) { w = Unknown(v) }""",
        domains=', "my": 1',
    )
    assert ox.Evaluator(model, new_ops={"my.f": abs}).run(None, X)[0].tolist() == [1, 2]


def test_forks_and_blame_use_it_too():
    expected = {"a": floats(3, 3), "y": floats(3.5, 3.5)}
    debugger = ox.debug(MODEL, X, new_ops=[Shift], expected=expected)
    debugger.resume()
    assert [f.verdict for f in debugger.comparison.findings] == ["culprit", "inherited"]
    debugger.back()
    debugger.set_value("a", floats(7, 7))
    debugger.resume()
    assert debugger.trace["y"].tolist() == [7.5, 7.5]


def test_a_kernel_that_reuses_its_buffer_does_not_change_the_trace():
    buffer = np.zeros(2, np.float32)
    trace = ox.record(looping(), [[1, 2], 2], new_ops={"Mul": lambda a, b: np.add(a, b, buffer)})
    assert trace["history"].tolist() == [[3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda x: 1 / 0, "division by zero"),
        (lambda x: None, "returned nothing"),
        (lambda x: object(), "must be an array, not object"),
        (lambda x: np.negative(x, out=x), "read-only"),
    ],
)
def test_a_failure_in_it_is_an_error_at_the_node(kernel, cause):
    with pytest.raises(ox.NodeError, match=f"tail/negate .*{cause}"):
        ox.Evaluator(chain(), new_ops={"Neg": kernel}).run(None, X)


def test_a_function_that_does_not_fit_the_node_is_refused_at_once():
    with pytest.raises(ox.ModelError, match=r"node mine .* unexpected keyword argument 'by'"):
        ox.Evaluator(MODEL, new_ops={"my.lib.Shift": lambda x: x})


@pytest.mark.parametrize(
    ("new_ops", "cause"),
    [
        (Shift, "a list or a mapping"),
        ([int], "functions and subclasses of OpRun"),
        ({"Neg": 1}, "functions and subclasses of OpRun"),
        ([lambda x: x], "cannot tell which operator"),
    ],
)
def test_bad_new_ops(new_ops, cause):
    with pytest.raises(ox.InputError, match=cause):
        ox.Evaluator(chain(), new_ops=new_ops)


def function(name, body):
    header = '<domain: "my.lib", opset_import: ["": 20, "my.lib": 1]>'
    return onnx.parser.parse_function(f"{header} {name} (x) => (y) {{ y = {body} }}")


@pytest.mark.parametrize("evaluator", [ox.Evaluator, ReferenceEvaluator])
def test_the_evaluator_of_a_function_brings_its_kernels_and_functions(evaluator):
    inner = function("inner", "Abs(x)")
    outer = function("outer", "my.lib.Shift<by = 0.5>(x)  z = my.lib.inner(x)")
    functions = [evaluator(outer, functions=[inner], new_ops=[Shift])]
    graph = onnx.parser.parse_graph("g (float[2] x) => (y) { y = my.lib.outer(x) }")
    (y,) = ox.Evaluator(graph, {"": 20, "my.lib": 1}, functions).run(None, X)
    assert y.tolist() == [-0.5, 2.5]


def test_a_kernel_cannot_replace_an_operator_in_one_function_only():
    functions = [ox.Evaluator(function("f", "Neg(x)"), new_ops={"Neg": abs})]
    with pytest.raises(ox.InputError, match=r"kernel of its own for Neg.* Pass it in new_ops"):
        ox.Evaluator(chain(), functions=functions)
    ox.Evaluator(chain(), functions=functions, new_ops={"Neg": abs})


def test_an_operator_class_with_bodies():
    model = parse("""g (bool c) => (float y) { y = If(c) <
        then_branch = t () => (float a) { a = Constant<value_float = 1.0>() },
        else_branch = e () => (float b) { b = Constant<value_float = 2.0>() }> }""")
    assert ox.Evaluator(model, new_ops=[If]).run(None, [False]) == [2]
