"""Which argument of a call is which input of a model."""

import ast

import numpy as np
import onnx.parser
import pytest

import onnxscope as ox
from onnxscope.model.loading import load
from onnxscope.pytorch.capturing import Capture, log_of
from onnxscope.pytorch.inputs import feeds_from, paired_inputs
from onnxscope.pytorch.log import Log

FLOATS, INTEGERS = np.ones(2, np.float32), np.ones(2, np.int64)


def model_of(inputs, body="y = Constant<value_float = 1.0>()", output="float y"):
    header = '<ir_version: 10, opset_import: ["": 20]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => ({output}) {{ {body} }}")


def graph_of(inputs):
    return load(model_of(inputs)).graph


def call_with(arguments):
    log = Log("Model", [np.asarray(value) for value in arguments.values()])
    for number, (name, value) in enumerate(arguments.items()):
        (log.inputs if isinstance(value, np.ndarray) else log.settings)[name] = number
    return log


def paired(inputs, arguments, names=None):
    pairs = paired_inputs(call_with(arguments), graph_of(inputs), names)
    return {name: [*arguments][number] for name, number in pairs.items()}


def suggested(error):
    return ast.literal_eval(str(error.value).rpartition("names=")[2].partition("}")[0] + "}")


@pytest.mark.parametrize(
    ("inputs", "arguments", "expected"),
    [
        ("float[2] b, float[2] a", {"a": FLOATS, "b": FLOATS}, {"a": "a", "b": "b"}),
        ("float[2] p, float[2] q", {"a": FLOATS, "b": FLOATS}, {"p": "a", "q": "b"}),
        ("float[2] p, float[2] a", {"a": FLOATS, "b": FLOATS}, {"p": "b", "a": "a"}),
        ("float[2] x_1", {"x.0": FLOATS, "x.1": FLOATS}, {"x_1": "x.1"}),
        ("float[2] x_1", {"x_1": FLOATS, "x.1": FLOATS}, {"x_1": "x_1"}),
        (
            'float[2] "past.0.value"',
            {"past.layers.0.keys": FLOATS, "past.layers.0.values": FLOATS},
            {"past.0.value": "past.layers.0.values"},
        ),
        ("float[2] p", {"unused": INTEGERS, "a": FLOATS}, {"p": "a"}),
        ("float[2] p", {"a": FLOATS, "unused": np.ones(3, np.float32)}, {"p": "a"}),
        ("float p", {"scale": 2.0, "a": FLOATS[0, ...]}, {"p": "a"}),
        ("int64 p, float[2] q", {"n": 3, "a": FLOATS}, {"p": "n", "q": "a"}),
        ("float[5] p", {"a": FLOATS}, {"p": "a"}),
    ],
)
def test_by_name_and_then_by_order(inputs, arguments, expected):
    assert paired(inputs, arguments) == expected


def test_the_users_names_come_first():
    pairs = paired("float[2] a, float[2] b", {"a": FLOATS, "b": FLOATS}, {"a": "b"})
    assert pairs == {"b": "a", "a": "b"}


def test_one_tensor_as_two_arguments_keeps_the_order():
    log = Log("Model", [FLOATS, FLOATS], inputs={"query": 0, "key": 1, "value": 0})
    graph = graph_of("float[2] p, float[2] q, float[2] r")
    assert paired_inputs(log, graph, None) == {"p": 0, "q": 1, "r": 0}


def test_the_error_shows_both_lists():
    with pytest.raises(ox.InputError) as error:
        paired("float[2] p", {"a": FLOATS, "b\x1b": FLOATS})
    assert str(error.value).splitlines() == [
        "Cannot tell which argument of Model is which input of the model.",
        "  The model takes 'p': f32[2].",
        r"  The module was given 'a': f32[2], 'b\x1b': f32[2].",
        "Map arguments to inputs, as in names={'a': 'p'}.",
    ]


@pytest.mark.parametrize(
    ("inputs", "arguments", "names"),
    [
        ("float[2] p", {"a": FLOATS, "b": FLOATS, "c": INTEGERS}, None),
        ("float[2] p, float[2] q", dict.fromkeys("abcd", FLOATS), None),
        ("float[2] p, float[2] q", dict.fromkeys("abcd", FLOATS), {"d": "p"}),
        ("int64[2] p, float[2] q", {"a": FLOATS, "b": INTEGERS}, None),
        ("int64 p", {"a": FLOATS, "b": FLOATS, "n": 3}, None),
    ],
)
def test_the_names_in_the_error_work(inputs, arguments, names):
    with pytest.raises(ox.InputError) as error:
        paired(inputs, arguments, names)
    names, graph = suggested(error), graph_of(inputs)
    assert paired(inputs, arguments, names) == {ours: theirs for theirs, ours in names.items()}
    for name, value in feeds_from(call_with(arguments), graph, names).items():
        assert (value.dtype, value.shape) == (graph.types[name].dtype, graph.types[name].shape)


def test_too_few_arguments():
    with pytest.raises(ox.InputError, match=r"No argument is left that fits 'q'\. Capture a call"):
        paired("float[2] p, float[2] q", {"a": FLOATS})


def test_long_lists_are_cut():
    with pytest.raises(ox.InputError, match=r"'a11': f32\[2\] and 88 more\."):
        paired("float[2] p", {f"a{n}": FLOATS for n in range(100)})


def test_inputs_take_the_models_widths():
    call = Capture(call_with({"a": np.float16([1.5, 2]), "b": np.int32([3, 4])}))
    trace = ox.record(model_of("float[2] a, int64[2] b"), call)
    assert (trace["a"].dtype, trace["b"].dtype) == (np.float32, np.int64)
    assert (trace["a"].tolist(), trace["b"].tolist()) == ([1.5, 2], [3, 4])


def test_compare_takes_the_names_in_the_error(module_of, x):
    capture = ox.capture(module_of(lambda self, a, b: -a), x, x + 1)
    model = model_of("float[2,4] p", "y = Neg(p)", "float[2,4] y")
    with pytest.raises(ox.InputError, match="Cannot tell which argument") as error:
        ox.compare(model, capture)
    assert ox.compare(model, capture, names=suggested(error)).ok
    second = ox.capture(module_of(lambda self, a, b: -b), x, x + 1)
    assert ox.compare(model, second, names={"b": "p"}).ok


def test_python_numbers_are_settings(module_of, x):
    module = module_of(lambda self, x, scale, flag, huge: x * scale)
    log = log_of(ox.capture(module, x, 0.5, True, 2**70))
    assert {name: log.values[n].item() for name, n in log.settings.items()} == {
        "scale": 0.5,
        "flag": True,
    }
