"""Every kernel on CuPy, against ONNX's own cases. tests/test_backend_suite.py covers NumPy."""

import importlib.util
from dataclasses import replace

import pytest

import onnxscope as ox
from tests.support.node_cases import cases_by_operator, chosen, operators_of
from tests.support.requirements import unavailable

OPERATORS = sorted(cases_by_operator())

# They give a view of an operand, or the operand itself.
MAY_LAUNCH_NOTHING = {
    *("BitCast", "Dropout", "Expand", "Flatten", "Identity", "If", "Loop", "Max", "Mean", "Min"),
    *("OptionalGetElement", "OptionalHasElement", "Reshape", "SequenceInsert", "SequenceMap"),
    *("Slice", "Split", "SplitToSequence", "Squeeze", "Sum", "Transpose", "Unsqueeze"),
    "MaxPool",  # With a window of one element.
}
# They read a few numbers back: to check operands, to treat NaN, or to learn a shape.
MAY_READ_BACK = {
    *("ArgMax", "ArgMin", "Attention", "Compress", "Div", "Gather", "GatherElements", "GatherND"),
    *("GroupedMatMul", "Loop", "MaxUnpool", "Mod", "NegativeLogLikelihoodLoss", "NonZero", "Pack"),
    *("Pow", "Range", "ReverseSequence", "RoiAlign", "RotaryEmbedding", "Scatter", "ScatterND"),
    *("ScatterElements", "SoftmaxCrossEntropyLoss", "TensorScatter", "TopK", "Unique", "Unpack"),
}


@pytest.fixture(params=OPERATORS)
def cases(request):
    if request.param == "ImageDecoder" and not importlib.util.find_spec("PIL"):
        unavailable("ImageDecoder needs Pillow")
    return chosen(request.param, request.config)


def size_of(value):
    return sum(map(size_of, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)


def test_the_sample_covers_every_operator(pytestconfig):
    sampled = [case for operator in OPERATORS for case in chosen(operator, pytestconfig)]
    everything = [case for cases in cases_by_operator().values() for case in cases]
    assert set().union(*map(operators_of, sampled)) == set().union(*map(operators_of, everything))


def test_operator_passes_the_cases_that_it_does_on_the_cpu(cases, cuda):
    """The few others draw at random or changed in onnx 1.24. There, the two devices must agree."""
    for case in cases:
        on_gpu, on_cpu = (ox.Evaluator(case.model, device=d, seed=0) for d in (cuda, "cpu"))
        for inputs, expected in case.data_sets:
            standard = replace(case, data_sets=[(inputs, expected)])
            try:
                standard.check(outputs := on_cpu.run(None, inputs))
            except AssertionError:
                standard = replace(case, data_sets=[(inputs, outputs)])
            standard.check(on_gpu.run(None, inputs))


def test_operator_computes_where_its_step_says(cases, cuda, counters):
    for case in (case for case in cases if len(case.model.graph.node) == 1):
        evaluator, inputs = ox.Evaluator(case.model, device=cuda), case.data_sets[0][0]
        counters.reset()
        outputs = evaluator.run(None, inputs)
        launches, read_back = counters.launches, counters.bytes_to_host - size_of(outputs)
        step = ox.record(case, device=cuda).steps[-1]
        operator = step.node.op_type
        if step.device == "cpu":
            assert step.note or operator == "Constant", case.name
        elif size_of(outputs) and all(map(size_of, inputs)):
            assert launches or operator in MAY_LAUNCH_NOTHING, case.name
        assert read_back <= (160 if operator in MAY_READ_BACK else 0), case.name
