"""How operators treat a small difference in their inputs, and whether they are random."""

from __future__ import annotations

from collections.abc import Mapping

from onnxscope.model.program import Node
from onnxscope.values import Value, is_float, is_tensor

# Parts of the names of operators that add up many terms. Cancellation can leave little of such a
# sum but the order of the additions.
_SUMMING = (
    *("Attention", "Average", "Conv", "DFT", "Det", "Einsum", "GRU", "Gemm", "LSTM", "Linear"),
    *("MatMul", "Mean", "Normalization", "RNN", "STFT", "SVM", "Sum"),
)
# IEEE 754 fixes the result of Add, Mul, Div and Sqrt, but each runtime has its own of these.
_APPROXIMATED = (
    *("Acos", "Asin", "Atan", "Cos", "Elu", "Erf", "Exp", "Gelu", "GridSample", "Log", "Mish"),
    *("Pow", "Resize", "Sigmoid", "Sin", "Softmax", "Softplus", "Swish", "Tan"),
)
_JUMPING = frozenset(
    {
        *("ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "NonZero", "TopK", "Unique"),
        *("Binarizer", "Ceil", "Floor", "Mod", "Round", "Shrink", "Sign", "ThresholdedRelu"),
        *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
        *("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"),
    }
)
_RANDOM = ("Bernoulli", "Multinomial", "Random")


def sums(node: Node) -> bool:
    return bool(node.bodies) or any(part in node.op_type for part in _SUMMING)


def rounds_its_own_way(node: Node) -> bool:
    """Whether two sound runtimes may differ in the last bits of its result."""
    return sums(node) or (node.op_type != "Expand" and node.op_type.startswith(_APPROXIMATED))


def quantizes(node: Node) -> bool:
    return node.op_type.endswith("QuantizeLinear") or node.op_type.startswith(("QLinear", "QGemm"))


def jumps(node: Node, reads: Mapping[str, Value], result: Value) -> bool:
    """Whether the smallest change to a float that it reads can change this result by a step."""
    if not any(is_tensor(value) and is_float(value.dtype) for value in reads.values()):
        return False
    if node.op_type in _JUMPING or node.op_type.startswith(("QLinear", "QuantizeLinear")):
        return True
    # An index, a code or a label that is chosen by floats, as by MaxPool, Cast or a classifier.
    is_whole = is_tensor(result) and not is_float(result.dtype)
    return is_whole and node.op_type not in ("Shape", "Size") and not node.bodies


def draws(node: Node, reads: Mapping[str, Value]) -> bool:
    if node.op_type != "Dropout":
        inner = (each for body in node.bodies.values() for each in body.walk())
        return any(each.op_type.startswith(_RANDOM) for each in (node, *inner))
    if node.opset < 7:
        return not node.attributes.get("is_test")
    training = reads.get(node.inputs[2]) if len(node.inputs) > 2 else None
    return training is not None and bool(training.any())
