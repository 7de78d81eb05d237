"""The operators that round, computed by PyTorch: by cuBLAS, cuDNN and its own kernels on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper
from torch import Tensor
from torch.nn import functional

if TYPE_CHECKING:
    from benchmarks.arithmetics import Arithmetic


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    pads: Sequence[int] = (),
    strides: Any = 1,
    dilations: Any = 1,
    group: int = 1,
    **_: Any,
) -> Tensor:
    rank = len(pads) // 2
    x = functional.pad(x, [pads[axis + end] for axis in range(rank)[::-1] for end in (0, rank)])
    convolve = functional.conv1d if x.ndim == 3 else functional.conv2d
    return convolve(x, weight, bias, strides, 0, dilations, group)


def _gemm(a: Tensor, b: Tensor, c: Tensor, **attributes: Any) -> Tensor:
    a, b = (x.T if attributes.get(f"trans{role}") else x for x, role in ((a, "A"), (b, "B")))
    return torch.addmm(c, a, b, alpha=attributes.get("alpha", 1), beta=attributes.get("beta", 1))


_KERNELS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Conv": _conv,
    "Div": torch.div,
    "Erf": torch.erf,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "LayerNormalization": lambda x, scale, bias, axis=-1, epsilon=1e-5, **_: functional.layer_norm(
        x, x.shape[axis:], scale, bias, epsilon
    ),
    "MatMul": torch.matmul,
    "Mul": torch.mul,
    "Pow": lambda x, y: x.pow(y.item() if y.numel() == 1 else y),
    "ReduceMean": lambda x, given=None, axes=None, keepdims=1, **_: x.mean(
        axes or given.tolist(), bool(keepdims)
    ),
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
}


def computes(node: onnx.NodeProto, operands: Sequence[NDArray[Any]]) -> bool:
    return node.op_type in _KERNELS and operands[0].dtype == np.float32


def compute(
    node: onnx.NodeProto, operands: Sequence[NDArray[Any]], arithmetic: Arithmetic
) -> NDArray[Any]:
    """Return a node's result in an arithmetic, widened to float32."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = arithmetic.has_tf32
    torch.backends.cuda.matmul.allow_fp16_accumulation = arithmetic.sums_in_half
    dtype = getattr(torch, arithmetic.results)
    tensors = (torch.tensor(operand, device=arithmetic.torch_device) for operand in operands)
    arguments = [x.to(dtype) if x.is_floating_point() else x for x in tensors]
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return _KERNELS[node.op_type](*arguments, **attributes).float().numpy(force=True)
