"""Tell from `candidate` which kind of repair is wanted."""

from __future__ import annotations

from collections import Counter
from typing import Any

from onnxscope.errors import InputError
from onnxscope.model.declared import element_type
from onnxscope.model.draft import Draft
from onnxscope.model.program import Program
from onnxscope.repairing.half.editor import Halving
from onnxscope.repairing.worker import Editor
from onnxscope.runtime.casts import HALVES, WIDTHS
from onnxscope.runtime.options import checked_precision
from onnxscope.sweeping.job import is_model
from onnxscope.values import FLOAT32, DType


def editor_for(candidate: Any, original: Draft, program: Program, *, keep_io_types: bool) -> Editor:
    if (own := _float_type(program)) != FLOAT32:
        what = "has no floats" if own is None else f"is already in {own.name}"
        raise InputError(f"{program.name} {what}. A repair starts from the float32 original.")
    if not is_model(candidate):
        return Halving(original, program, _half_type(candidate), keep_io_types)
    raise NotImplementedError


def _half_type(candidate: Any) -> DType:
    try:
        dtype = checked_precision(candidate)
    except InputError:
        dtype = None
    if dtype is None or dtype not in HALVES:
        raise InputError(
            "candidate is 'float16', 'bfloat16', or the path of a quantized or converted copy of "
            f"the model, not {candidate!r}. For int8, quantize the model first."
        )
    return dtype


def _float_type(program: Program) -> DType | None:
    """Return the type of most of a model's float weights or, without any, of its inputs."""
    graph, sizes = program.graph, Counter[DType]()
    for tensor in graph.tensors():
        sizes[tensor.dtype] += tensor.size
    ends = (element_type(graph.types.get(name)) for name in (*graph.inputs, *graph.outputs))
    sizes.update(dtype for dtype in ends if dtype is not None)
    return next((dtype for dtype, _ in sizes.most_common() if dtype in WIDTHS), None)
