"""Products, convolutions and sums, fused with the step before or after them."""

from __future__ import annotations

from collections.abc import Callable

from onnxscope.ops.activation import softplus, swish
from onnxscope.ops.checks import check_shape
from onnxscope.ops.linear import gemm, matmul
from onnxscope.ops.microsoft.operands import with_bias
from onnxscope.ops.registry import MICROSOFT, REVIEWED_OPSETS, Floats, Ints, find_kernel, op
from onnxscope.ops.spatial.conv import conv
from onnxscope.ops.terms.sums import matrix_product
from onnxscope.values import Array, ArrayModule

_PARAMETERS = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Silu", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Celu", "Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Clip": ("low", "high"),
}
# The others are ONNX's operators of the same name.
_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "Clip": lambda xp, x, low, high: xp.minimum(xp.maximum(x, low), high),
    "ParametricSoftplus": lambda xp, x, alpha, beta: alpha * softplus(xp, beta * x),
    "ScaledTanh": lambda xp, x, alpha, beta: alpha * xp.tanh(beta * x),
    "Silu": lambda xp, x: swish(xp, x, alpha=1),
}


@op(
    "FusedMatMul",
    domain=MICROSOFT,
    typed_like=(0,),
    traits=["bilinear", "product"],
    terms=matrix_product,
)
def fused_matmul(
    xp: ArrayModule,
    a: Array,
    b: Array,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    if (transBatchA or transBatchB) and not 2 < a.ndim == b.ndim:
        raise ValueError(f"transBatch needs one rank of 3 or more, not {a.ndim} and {b.ndim}")
    y = matmul(xp, _transposed(xp, a, transBatchA, transA), _transposed(xp, b, transBatchB, transB))
    return y if alpha == 1 else y * alpha


@op("FusedGemm", domain=MICROSOFT, typed_like=(0,), traits=["absolute_error", "product"])
def fused_gemm(
    xp: ArrayModule,
    a: Array,
    b: Array,
    c: Array = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Array:
    y = gemm(xp, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    values = (given.get(name) for name in _PARAMETERS.get(activation, ()))
    return _activate(xp, y, activation, [value for value in values if value is not None])


@op("FusedConv", domain=MICROSOFT, typed_like=(0,), traits=["absolute_error", "product"])
def fused_conv(
    xp: ArrayModule,
    x: Array,
    weights: Array,
    bias: Array = None,
    residual: Array = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    y = conv(
        xp,
        x,
        weights,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if residual is not None:
        check_shape(residual, "Z", *y.shape)
        y = y + residual
    return _activate(xp, y, activation, activation_params)


@op("BiasAdd", domain=MICROSOFT, typed_like=(0,))
def bias_add(xp: ArrayModule, x: Array, bias: Array, skip: Array) -> Array:
    check_shape(skip, "skip", *x.shape)
    return with_bias(x, bias) + skip


def _transposed(xp: ArrayModule, x: Array, rows_first: int, swapped: int) -> Array:
    if rows_first:
        x = xp.moveaxis(x, 0, -2)
    return x.swapaxes(-1, -2) if swapped and x.ndim > 1 else x


def _activate(xp: ArrayModule, x: Array, activation: str, values: Floats) -> Array:
    if not activation:
        return x
    if activation not in _PARAMETERS:
        raise ValueError(f"unknown activation {activation!r}")
    names = _PARAMETERS[activation]
    if names and len(values) != len(names):
        raise ValueError(f"the activation {activation} takes {' and '.join(names)}")
    kernel = (
        None if activation in _ACTIVATIONS else find_kernel("", activation, REVIEWED_OPSETS[""])
    )
    function = kernel.function if kernel else _ACTIVATIONS[activation]
    return function(xp, x, **dict(zip(names, values, strict=False)))
