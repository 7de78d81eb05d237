"""The uses of operators in which ONNX Runtime is known to differ, as in docs/numerics.md."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from onnxscope.model.program import Node
from onnxscope.values import DType, Value, has_nan, numpy_type

# What a float8 type without saturation gets wrong: from the first magnitude up to the second.
_JUST_PAST = {"float8_e4m3fn": (480, 496), "float8_e5m2": (61440, 65536)}
_NEEDS_PARAMETERS = {"affine", "scaledtanh", "thresholdedrelu"}


class _Use:
    """A node with its operands. `use[1]` is an operand, or None, and `use.get` an attribute."""

    def __init__(self, node: Node, reads: Mapping[str, Value]) -> None:
        self.node, self.opset, self.get = node, node.opset, node.attributes.get
        self._operands = dict(enumerate(map(reads.get, node.inputs)))
        self.x = self[0]

    def __getitem__(self, position: int) -> Value:
        return self._operands.get(position)

    def gives(self, position: int) -> bool:
        return any(self.node.outputs[position : position + 1])

    def listed(self, *names: str) -> list[Any]:
        """Return the items of the first of these attributes that is there, list or tensor."""
        return next(
            (list(self.get(name, ())) for name in names if name in self.node.attributes), []
        )

    @property
    def is_integer(self) -> bool:
        return bool(self.x.dtype.kind in "iu")

    @property
    def is_dilated(self) -> bool:
        return any(step > 1 for step in self.get("dilations", ()))

    @property
    def is_binary(self) -> bool:
        labels = self.listed("classlabels_ints", "classlabels_int64s", "classlabels_strings")
        return len(labels) == 2

    @property
    def target(self) -> DType:
        """The type that a Cast or CastLike gives."""
        return np.dtype(numpy_type(self.get("to", 0)) or self[1].dtype)


def _size(value: Value) -> Value:
    return np.abs(value.astype(np.float64))


def _can_saturate(unsigned: Value, signed: Value) -> bool:
    is_mixed = (unsigned.dtype, signed.dtype) == (np.uint8, np.int8)
    return is_mixed and 2 * int(unsigned.max()) * _size(signed).max() > 2**15


def _is_just_past_float8(use: _Use) -> bool:
    low, high = _JUST_PAST.get(use.target.name, (0, 0))
    size = _size(use.x)
    return not use.get("saturate", 1) and bool(((low <= size) & (size < high)).any())


def _has_trailing_text(use: _Use) -> bool:
    if use.x.dtype != object or use.target.kind == "O":
        return False
    try:
        use.x.astype(np.float64)
    except ValueError:
        return True
    return use.target.kind in "iu" and any("e" in text.lower() for text in use.x.flat)


def _computes_its_condition(use: _Use) -> bool:
    body = use.node.bodies["body"]
    producer = body.producers.get(body.outputs[0])
    return producer is not None and producer.op_type not in ("Constant", "Identity")


def _same_would_crop(use: _Use) -> bool:
    """Whether SAME leaves so much of an axis unread that ONNX Runtime starts further in."""
    slack = {"SAME_UPPER": 1, "SAME_LOWER": 2}.get(use.get("auto_pad", ""), math.inf)
    if use.node.op_type == "Conv":
        slack += 1
    kernel = use.get("kernel_shape") or use[1].shape[2:]
    axes = zip(use.x.shape[2:], kernel, use.get("strides", ()), strict=False)
    return any((size - 1) % stride + 1 - width > slack for size, width, stride in axes)


def _crops_without_resizing(use: _Use) -> bool:
    if use.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        return False
    old = np.take(use.x.shape, use.get("axes", range(use.x.ndim)))
    new = (old * use[2]).astype(int) if use[3] is None else use[3]
    starts, ends = use[1].reshape(2, -1)
    return bool(((old == new) & ((starts != 0) | (ends != 1))).any())


def _pads_or_cuts_a_spectrum(use: _Use) -> bool:
    if not (use.get("inverse") and use.get("onesided")) or use[1] is None:
        return False
    axis = use.get("axis", 1 if use.opset < 20 else -2) if use[2] is None else int(use[2])
    return bool(use[1] // 2 + 1 != use.x.shape[axis])


def _has_a_row_at_the_lowest_float(use: _Use) -> bool:
    return bool((use[3] == np.finfo(use[3].dtype).min).all(axis=-1).any())


def _finds_nan_unequal(use: _Use) -> bool:
    modes = use.listed("nodes_modes")
    flags = use.listed("nodes_missing_value_tracks_true") or [0] * len(modes)
    pairs = zip(modes, flags, strict=True)
    return has_nan(use.x) and any(mode in ("BRANCH_NEQ", 5) and not flag for mode, flag in pairs)


def _has_repeats(items: list[Any]) -> bool:
    return len(set(items)) < len(items)


def _has_a_base_without_votes(use: _Use) -> bool:
    bases = use.listed("base_values", "base_values_as_tensor")
    voted = set(use.listed("target_ids", "class_ids"))
    return any(base and target not in voted for target, base in enumerate(bases))


_KEYS = ("keys_floats", "keys_int64s", "keys_strings", "keys_tensor")
_POOLS = "AveragePool LpPool MaxPool"
_TREES = "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor"
_SATURATES = "on AVX2 without VNNI it saturates pairs of products"
_LOSES_DIGITS = "it loses digits of integers"

# Operators, what ONNX Runtime does, and when.
_KNOWN: tuple[tuple[str, str, Callable[[_Use], Any]], ...] = (
    ("Gelu HardSwish Mish Swish", "it gives NaN at −∞", lambda u: (u.x == -np.inf).any()),
    ("Softsign", "it gives NaN at ±∞", lambda u: np.isinf(u.x).any()),
    ("Clip", "it ignores a bound that is NaN", lambda u: has_nan(u[1]) or has_nan(u[2])),
    ("DynamicQuantizeLinear MaxPool ReduceMax ReduceMin", "it drops NaN", lambda u: has_nan(u.x)),
    (
        "ScatterElements ScatterND",
        "it drops NaN",
        lambda u: u.get("reduction") in ("max", "min") and (has_nan(u.x) or has_nan(u[2])),
    ),
    ("MaxPool", "it turns −∞ into the lowest finite float", lambda u: (u.x == -np.inf).any()),
    ("Pow", _LOSES_DIGITS, lambda u: u.is_integer and (_size(u.x) ** u[1] > 2**53).any()),
    ("Shrink", _LOSES_DIGITS, lambda u: u.is_integer and _size(u.x).max() > 2**24),
    ("ReduceMean ReduceSum", _LOSES_DIGITS, lambda u: u.is_integer and _size(u.x).sum() > 2**53),
    ("ReduceLogSumExp", _LOSES_DIGITS, lambda u: u.is_integer),
    ("ConvInteger MatMulInteger", _SATURATES, lambda u: _can_saturate(u.x, u[1])),
    ("QGemm QLinearConv QLinearMatMul", _SATURATES, lambda u: _can_saturate(u.x, u[3])),
    (
        "Cast CastLike",
        "it turns ∞ into the largest value",
        lambda u: (
            u.target.name.endswith("fnuz")
            and u.opset < 24
            and u.get("saturate", 1)
            and np.isinf(u.x).any()
        ),
    ),
    ("Cast CastLike", "it overflows otherwise just past float8's range", _is_just_past_float8),
    (
        "Cast CastLike",
        "it rounds ties away from zero",
        lambda u: u.target.name.endswith(("int2", "int4")) and (_size(u.x) % 2 == 0.5).any(),
    ),
    ("Cast CastLike", "it reads only the start of a text", _has_trailing_text),
    (
        "Gather",
        "it copies only the first string of a slice",
        lambda u: u.x.dtype == object and math.prod(u.x.shape[u.get("axis", 0) :][1:]) > 1,
    ),
    ("NonZero", "it takes a scalar for a vector", lambda u: u.x.ndim == 0),
    (
        "Slice",
        "it slices backwards to the front if the end is INT64_MAX",
        lambda u: u[4] is not None and ((u[2] == 2**63 - 1) & (u[4] < 0)).any(),
    ),
    (
        "SplitToSequence",
        "it heeds keepdims beside a scalar split",
        lambda u: not u.get("keepdims", 1) and u[1].ndim == 0 and u[1] > 1,
    ),
    (
        "OneHot",
        "it counts a negative index from the back",
        lambda u: u.opset < 11 and (u.x < 0).any(),
    ),
    ("Unique", "it merges NaN with other values", lambda u: has_nan(u.x)),
    ("TopK", "it gives another order if sorted=0", lambda u: not u.get("sorted", 1)),
    (
        "Loop",
        "it stops on the body's condition even without a condition input",
        lambda u: not u.node.inputs[1] and _computes_its_condition(u),
    ),
    (
        _POOLS,
        "its SAME padding ignores dilations",
        lambda u: u.get("auto_pad", "").startswith("SAME") and u.is_dilated,
    ),
    (f"Conv {_POOLS}", "with SAME it shifts windows that the stride exceeds", _same_would_crop),
    (
        "AveragePool",
        "it does not count the overhang of the last window",
        lambda u: u.get("ceil_mode") and u.get("count_include_pad") and u.is_dilated,
    ),
    (
        "Col2Im",
        "it mixes the channels of dilated blocks",
        lambda u: u.is_dilated and u[1].size != 2 and u.x.shape[1] > u[2].prod(),
    ),
    ("Resize", "it does not crop an axis that keeps its size", _crops_without_resizing),
    (
        "Resize",
        "it applies no aspect policy to negative axes",
        lambda u: (
            u.get("keep_aspect_ratio_policy", "stretch") != "stretch"
            and min(u.get("axes", [0])) < 0
        ),
    ),
    (
        "Resize",
        "it can be off by 1 in uint8",
        lambda u: u.x.dtype == np.uint8 and u.get("antialias"),
    ),
    (
        "GridSample",
        "it reads the left edge at a coordinate that is not finite",
        lambda u: not np.isfinite(u[1]).all(),
    ),
    (
        "BatchNormalization",
        "it saves the inverse deviation as saved_var",
        lambda u: u.opset < 14 and u.gives(4),
    ),
    (
        "MeanVarianceNormalization",
        "it gives NaN for a constant",
        lambda u: (np.ptp(u.x, tuple(u.get("axes", (0, 2, 3)))) == 0).any(),
    ),
    ("Dropout", "its mask is all zeros", lambda u: 7 <= u.opset < 12 and u.gives(1)),
    ("Bernoulli", "it gives 1 with probability 1 − p", lambda u: True),
    (
        "GRU LSTM RNN",
        "it takes zeros for an activation's missing parameters",
        lambda u: (
            not u.get("activation_alpha")
            and any(name.lower() in _NEEDS_PARAMETERS for name in u.listed("activations"))
        ),
    ),
    ("DFT", "it pads or cuts a one-sided spectrum in another way", _pads_or_cuts_a_spectrum),
    (
        "Attention",
        "it lets one causal query with a past see every new key",
        lambda u: u.get("is_causal") and u[4] is not None and u.x.shape[-2] == 1 < u[1].shape[-2],
    ),
    (
        "Attention",
        "it gives zeros for a row masked with the lowest float",
        lambda u: not u.node.domain and _has_a_row_at_the_lowest_float(u),
    ),
    (
        "Attention",
        "it can give the lowest float for a hidden score",
        lambda u: (
            u.gives(3)
            and u.get("qk_matmul_output_mode") == 2
            and (u.get("is_causal") or u[3] is not None or u[6] is not None)
        ),
    ),
    ("Attention", "it ignores a negative softcap", lambda u: u.get("softcap", 0) < 0),
    (
        "MatMulNBits",
        "it ignores packed zero points beside g_idx",
        lambda u: u[4] is not None and u[3].dtype == np.uint8,
    ),
    ("MoE QMoE", "it ignores use_sparse_mixer", lambda u: u.get("use_sparse_mixer")),
    (
        "QMoE",
        "it normalizes the routing weights unasked",
        lambda u: (
            not (u.get("normalize_routing_weights") or u.get("weights_prepacked") == 1)
            and u[14] is None
        ),
    ),
    (
        "GroupQueryAttention",
        "it leaves padded rows uninitialised",
        lambda u: u[16] is not None and (u[16] < u.x.shape[1]).any(),
    ),
    (
        "SVMRegressor",
        "it ignores post_transform",
        lambda u: u.get("post_transform", "NONE") != "NONE",
    ),
    (
        "LinearRegressor TreeEnsemble TreeEnsembleRegressor",
        "it applies no post_transform but PROBIT to one target",
        lambda u: (
            u.get("targets", u.get("n_targets", 1)) == 1
            and u.get("post_transform", 0) not in ("NONE", "PROBIT", 0, 4)
        ),
    ),
    ("TreeEnsemble", "it swaps SOFTMAX and LOGISTIC", lambda u: u.get("post_transform") in (1, 2)),
    (_TREES, "it takes the true branch of BRANCH_NEQ for NaN", _finds_nan_unequal),
    (
        "TreeEnsembleRegressor",
        "it keeps only one vote of a leaf",
        lambda u: (
            u.get("n_targets") == 1
            and _has_repeats(
                [*zip(u.listed("target_treeids"), u.listed("target_nodeids"), strict=True)]
            )
        ),
    ),
    (
        "TreeEnsembleClassifier TreeEnsembleRegressor",
        "it drops a base value that has no vote",
        lambda u: (u.is_binary or u.get("target_ids")) and _has_a_base_without_votes(u),
    ),
    (
        "TreeEnsembleClassifier",
        "it can pick the class with the lower score",
        lambda u: u.is_binary and len(set(u.listed("class_ids"))) == 2,
    ),
    (
        "SVMClassifier",
        "it can pick the class with the lower score",
        lambda u: u.is_binary and not u.get("support_vectors"),
    ),
    (
        "LinearClassifier SVMClassifier TreeEnsembleClassifier",
        "with PROBIT it fills only half of the scores",
        lambda u: u.is_binary and u.get("post_transform") == "PROBIT",
    ),
    (
        "LabelEncoder",
        "it finds no key that is NaN",
        lambda u: u.opset < 4 and has_nan(u.x) and np.isnan(u.listed("keys_floats")).any(),
    ),
    (
        "LabelEncoder",
        "it takes the first of repeated keys",
        lambda u: u.opset >= 4 and _has_repeats(u.listed(*_KEYS)),
    ),
    (
        "Imputer Scaler",
        "it counts features along axis 1",
        lambda u: (
            u.x.shape[1] != u.x.shape[-1]
            and len(u.listed("imputed_value_floats", "imputed_value_int64s", "offset", "scale")) > 1
        ),
    ),
    (
        "StringSplit",
        "it splits only at spaces",
        lambda u: (
            not u.get("delimiter") and any(map(str.isspace, "".join(u.x.flat).replace(" ", "")))
        ),
    ),
)


@np.errstate(all="ignore")
def known_difference(node: Node, reads: Mapping[str, Value]) -> str:
    """Return a sentence on how ONNX Runtime is known to differ in this use of a node, or ""."""
    use = _Use(node, reads)
    for operators, behaviour, applies in _KNOWN:
        if node.op_type in operators.split() and not node.function:
            # A condition is not met if what it asks about is missing, empty or of another kind.
            with suppress(ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
                if applies(use):
                    return f"ONNX Runtime is known to differ here: {behaviour}."
    return ""
