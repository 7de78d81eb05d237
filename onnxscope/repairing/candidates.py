"""Tell from `candidate` which kind of repair is wanted."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.comparison.alignment import align
from onnxscope.comparison.alignment.samples import sample
from onnxscope.errors import InputError
from onnxscope.model.declared import element_type
from onnxscope.model.draft import Draft
from onnxscope.model.program import Graph, Program
from onnxscope.repairing.half.editor import Halving
from onnxscope.repairing.quantized.codes import is_quantized, quantization_in
from onnxscope.repairing.quantized.editor import Restoring
from onnxscope.repairing.worker import Editor
from onnxscope.runtime.casts import HALVES, WIDTHS
from onnxscope.runtime.options import checked_precision
from onnxscope.sweeping.job import is_model
from onnxscope.text import listing
from onnxscope.values import FLOAT32, DType, is_float

_FEWEST = 16  # Elements of a weight that can tell two models apart.
_CORRELATED = 0.4  # Folding a normalisation scales each channel, which keeps more than this.
_SWAPPED = "The float32 original comes first, and its copy is the candidate."


def editor_for(candidate: Any, original: Draft, program: Program, *, keep_io_types: bool) -> Editor:
    if not is_model(candidate):
        _check_float32(program, "A repair starts from the float32 original.")
        return Halving(original, program, _half_type(candidate), keep_io_types)
    copy = Draft.open(candidate)
    theirs = copy.program()
    surplus = quantization_in(theirs.graph) - quantization_in(program.graph)
    if surplus < 0 and any(map(is_quantized, program.graph.walk())):
        raise InputError(f"{program.name} is more quantized than {theirs.name}. {_SWAPPED}")
    _check_float32(program, _SWAPPED)
    if reason := _other_ends(program.graph, theirs.graph) or _other_weights(program, theirs):
        raise InputError(f"{theirs.name} is not a copy of {program.name}: {reason}.")
    dtype = _float_type(theirs)
    if surplus > 0 and dtype in HALVES:
        raise InputError(
            f"{theirs.name} is both quantized and in {dtype.name}, so float32 nodes do not fit "
            "into it. Quantize the float32 original, and repair that."
        )
    if surplus > 0:
        return Restoring(original, program, copy)
    if dtype is None or dtype not in HALVES:
        raise InputError(
            f"{theirs.name} is neither quantized nor in half precision, so there is nothing to "
            "repair. compare() tells where two models differ."
        )
    protected = replace(original, files=original.files + copy.files)
    return Halving(protected, program, dtype, keep_io_types)


def _check_float32(program: Program, advice: str) -> None:
    if (own := _float_type(program)) != FLOAT32:
        what = "has no floats" if own is None else f"is already in {own.name}"
        raise InputError(f"{program.name} {what}. {advice}")


def _other_ends(ours: Graph, theirs: Graph) -> str:
    for kind, mine, others in (
        ("inputs", ours.required_inputs, theirs.required_inputs),
        ("outputs", ours.outputs, theirs.outputs),
    ):
        if set(mine) != set(others):
            return f"its {kind} are {listing(others) or 'none'}, not {listing(mine) or 'none'}"
    return ""


def _other_weights(ours: Program, theirs: Program) -> str:
    """Say how the weights show another model. Outputs cannot, as a bad copy's are wrong too."""
    related = unrelated = 0
    for pair in align(ours.graph, dict, {}, theirs.graph, None).weights:
        mine, other = pair.arrays()
        if mine.size >= _FEWEST and (a := sample(mine)).std() and (b := sample(other)).std():
            if np.corrcoef(a, b)[0, 1] > _CORRELATED:
                related += mine.size
            else:
                unrelated += mine.size
    sizes = [x.size for x in ours.graph.tensors() if x.size >= _FEWEST and is_float(x.dtype)]
    stored = _weight_sizes(theirs.graph)
    if 2 * max(related, sum(size for size in sizes if size in stored)) < sum(sizes):
        return "it has another architecture, with weights of other sizes"
    return "its weights are unrelated" if unrelated > related else ""


def _weight_sizes(graph: Graph) -> set[int]:
    """Return the numbers of elements that its weights can stand for. A byte may hold several."""
    packed = (node.attributes for node in graph.walk())
    sizes = {each["K"] * each["N"] for each in packed if {"K", "N"} <= each.keys()}
    for tensor in graph.tensors():
        sizes.update(tensor.size * n for n in ((1, 2, 4) if tensor.dtype == np.uint8 else (1,)))
    return sizes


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
