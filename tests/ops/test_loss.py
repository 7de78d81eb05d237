import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxscope as ox
from tests.support.models import normal
from tests.support.oracle import assert_agrees, opsets, run, shapes, tensors

NLL = "NegativeLogLikelihoodLoss"


@pytest.mark.parametrize(("op_type", "outputs"), [(NLL, 1), ("SoftmaxCrossEntropyLoss", 2)])
@given(st.data(), opsets(13), shapes(2, 4, 1), st.sampled_from([None, "none", "sum", "mean"]))
def test_against_onnx_runtime(op_type, outputs, data, opset, shape, reduction):
    batch, classes, *rest = shape
    dtype = st.sampled_from([np.int32, np.int64])
    labels = data.draw(tensors((batch, *rest), dtype, 0, classes - 1))
    ignored = data.draw(st.sampled_from([None, 0, -100, 10]))
    if ignored is not None:
        labels[data.draw(tensors(labels.shape, bool))] = ignored
    inputs = [data.draw(tensors(shape, high=0)), labels]
    inputs += data.draw(st.lists(tensors((classes,), low=0.5), max_size=1))
    options = {"opset": opset, "reduction": reduction, "ignore_index": ignored}
    assert_agrees(op_type, inputs, outputs=outputs, **options)


@pytest.mark.parametrize(
    ("labels", "reduction", "expected"),
    [
        ([0, 1], "none", [0, 2]),
        ([0, 1], "mean", 2),
        ([0, 0], "mean", np.nan),
        ([], "sum", 0),
        ([], "none", []),
    ],
)
def test_an_ignored_sample_counts_for_nothing(labels, reduction, expected, device):
    x = np.float32([[-np.inf, np.nan], [-1, -2]])[: len(labels)]
    (loss,) = run(NLL, [x, np.int32(labels)], device, reduction=reduction, ignore_index=0)
    np.testing.assert_array_equal(loss, np.float32(expected), strict=True)


def test_cross_entropy_stays_finite_where_softmax_underflows(device):
    inputs = [np.float32([[0, 1000]]), np.array([0])]
    assert run("SoftmaxCrossEntropyLoss", inputs, device)[0] == 1000


@pytest.mark.parametrize(
    ("operands", "options", "cause"),
    [
        ([np.array([0, 3])], {}, "label 3 is out of range for 3 classes"),
        ([np.array([0, -1])], {}, "label -1 is out of range"),
        ([np.array([0])], {}, "labels of shape .* do not fit"),
        ([np.array([0, 1]), normal(2)], {}, "do not fit 3 classes"),
        ([np.array([0, 1])], {"reduction": "max"}, "none, sum or mean"),
    ],
)
def test_refusal(operands, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(NLL, [normal(2, 3), *operands], **options)
