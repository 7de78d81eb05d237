import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.support.models import normal, single
from tests.support.oracle import assert_agrees, assert_same, opsets, run, shapes, tensors

# The numbers of gates, of activations and of states.
COUNTS = {"RNN": (1, 1, 1), "GRU": (3, 2, 1), "LSTM": (4, 3, 2)}
FLAGS = {"GRU": "linear_before_reset", "LSTM": "input_forget"}
WITH_BETA = ["Affine", "HardSigmoid", "ScaledTanh"]
WITH_ALPHA = [*WITH_BETA, "Elu", "LeakyRelu", "ThresholdedRelu"]
ACTIVATIONS = [*WITH_ALPHA, "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"]

each_operator = pytest.mark.parametrize("op_type", COUNTS)


def operand_shapes(op_type, directions, steps, batch, features, hidden):
    gates, _, states = COUNTS[op_type]
    return [
        (steps, batch, features),
        (directions, gates * hidden, features),
        (directions, gates * hidden, hidden),
        (directions, 2 * gates * hidden),
        (batch,),
        *[(directions, batch, hidden)] * states,
        *[(directions, 3 * hidden)] * (op_type == "LSTM"),
    ]


def bidirectional(op_type, lengths, steps=3):
    sizes = operand_shapes(op_type, 2, steps, len(lengths), 2, 4)
    inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(sizes)]
    inputs[4] = np.int32(lengths)
    outputs = 1 + COUNTS[op_type][2]
    return inputs, {"direction": "bidirectional", "hidden_size": 4, "outputs": outputs}


@each_operator
@given(st.data(), opsets(), shapes(4, 4, 1, 4))
def test_against_onnx_runtime(op_type, data, opset, sizes):
    _, functions, states = COUNTS[op_type]
    direction = data.draw(st.sampled_from([None, "forward", "reverse", "bidirectional"]))
    directions = 1 + (direction == "bidirectional")
    sized = operand_shapes(op_type, directions, *sizes)
    inputs = [data.draw(tensors(shape, low=-0.5, high=0.5)) for shape in sized]
    inputs[4] = data.draw(tensors(sized[4], np.int32, 0, sizes[0]))
    inputs[3:] = [data.draw(st.sampled_from([operand, None])) for operand in inputs[3:]]
    options = {"direction": direction, "clip": data.draw(st.sampled_from([None, 0.3]))}
    if op_type in FLAGS:
        options[FLAGS[op_type]] = data.draw(st.integers(0, 1))
    if data.draw(st.booleans()):
        names = [data.draw(st.sampled_from(ACTIVATIONS)) for _ in range(functions * directions)]
        options["activations"] = names
        for key, users in (("activation_alpha", WITH_ALPHA), ("activation_beta", WITH_BETA)):
            # No threshold equals the clip: there the specification and ONNX Runtime differ.
            values = st.sampled_from([0.125, 0.25, 0.75])
            options[key] = [data.draw(values) for name in names if name in users] or None
    assert_agrees(op_type, inputs, opset=opset, hidden_size=sizes[3], outputs=1 + states, **options)


@each_operator
def test_padding_reaches_no_result(op_type, device):
    inputs, options = bidirectional(op_type, [2, 0, 1])
    assert_agrees(op_type, inputs, device, clip=1.5, **options)
    clean = run(op_type, inputs, device, **options)
    inputs[0] = np.where(np.arange(3)[:, None, None] < inputs[4][:, None], inputs[0], np.nan)
    assert_same(run(op_type, inputs, device, **options), clean)


@each_operator
def test_layout_1_only_moves_the_batch_axis(op_type, device):
    inputs, options = bidirectional(op_type, [2, 3, 1, 0, 3])
    y, *states = run(op_type, inputs, **options)
    for position in (0, *range(5, 5 + len(states))):
        inputs[position] = inputs[position].swapaxes(0, 1)
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_same(run(op_type, inputs, device, layout=1, **options), expected)


@each_operator
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (2, 0)])
def test_no_steps_or_no_batch(op_type, steps, batch, device):
    inputs, options = bidirectional(op_type, [steps] * batch, steps)
    y, last, *_ = run(op_type, inputs, device, **options)
    assert (y.shape, last.shape, last.any()) == ((steps, 2, batch, 4), (2, batch, 4), False)


@each_operator
@pytest.mark.parametrize("opset", [1, 6])
def test_the_oldest_opsets_compute_the_same(op_type, opset):
    inputs = [normal(*shape) for shape in operand_shapes(op_type, 1, 3, 2, 2, 4)[:3]]
    assert_same(run(op_type, inputs, opset=opset, output_sequence=1), run(op_type, inputs))


def test_only_the_last_output_may_be_named():
    inputs, options = bidirectional("LSTM", [2, 3])
    model, feeds = single("LSTM", inputs, **options)
    model.graph.node[0].output[:2] = ["", ""]
    del model.graph.output[:2]
    assert_same(ox.Evaluator(model).run(None, feeds), run("LSTM", inputs, **options)[2:])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Affine", [-1, 0.5, 1]),
        ("Elu", [np.expm1(-1), 0.5, 1]),
        ("HardSigmoid", [0.3, 0.6, 0.7]),
        ("LeakyRelu", [-0.01, 0.5, 1]),
        ("ThresholdedRelu", [0, 0, 1]),
    ],
)
def test_an_activation_has_the_defaults_of_its_operator(name, expected, device):
    inputs = [np.array([[[-1], [0.5], [1]]]), np.ones((1, 1, 1)), np.ones((1, 1, 1))]
    (y,) = run("RNN", inputs, device, activations=[name])
    np.testing.assert_allclose(y.ravel(), expected)


@pytest.mark.parametrize(
    ("operands", "options", "cause"),
    [
        ({}, {"direction": "up"}, "no direction 'up'"),
        ({}, {"direction": "reverse"}, r"W must have shape \(1, 16, 2\), not \(2, 16, 2\)"),
        ({}, {"layout": 2}, "must be 0 or 1"),
        ({}, {"clip": -1.0}, "must be positive"),
        ({}, {"activations": ["Tanh"] * 3}, "needs 6 activations, not 3"),
        ({}, {"activations": ["Swish"] * 6}, "no activation 'Swish'"),
        ({}, {"activations": ["ScaledTanh"] * 6}, "needs an activation_alpha"),
        ({0: normal(3, 2)}, {}, "must have rank 3"),
        ({4: np.int32([1])}, {}, "sequence_lens must have shape"),
        ({4: np.int32([1, 4])}, {}, "length of 4 does not fit 3 steps"),
        ({6: normal(2, 1, 4)}, {}, "initial_c must have shape"),
        ({7: normal(2, 4)}, {}, "P must have shape"),
    ],
)
def test_refusal(operands, options, cause):
    inputs, valid = bidirectional("LSTM", [2, 3])
    with pytest.raises(ox.NodeError, match=cause):
        run("LSTM", [operands.get(*pair) for pair in enumerate(inputs)], **valid | options)
