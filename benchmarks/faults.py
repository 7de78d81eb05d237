"""Faults of seven kinds, planted at random nodes of a run in ONNX Runtime."""

from __future__ import annotations

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from benchmarks.ort_dumps import Fault, Values, faulty_dump, one_element

_MASK = 1e30
_ATTEMPTS = 40


def _overwritten_tail(value: NDArray[Any]) -> Fault:
    gains = np.ones(value.size)
    gains[-8:] = 0
    return gains.reshape(value.shape), (1 - gains).reshape(value.shape) * _rms(value)


def _rounded(value: NDArray[Any]) -> Fault:
    error = value.astype(ml_dtypes.bfloat16).astype(np.float32) - value
    return 1, np.where(np.isfinite(error), error, 0)


_IN_VALUES: dict[str, Callable[[NDArray[Any]], Fault]] = {
    "one element off by 5%": one_element,
    "scaled by 1.002": lambda value: (1.002, 0),
    "overwritten tail": _overwritten_tail,
    "rounded to bfloat16": _rounded,
    "one NaN": lambda value: one_element(value, np.nan),
}
KINDS = (*_IN_VALUES, "wrong attribute", "corrupt weight")

# Mistakes that leave shapes as they are.
_WRONG_ATTRIBUTES = {
    "Gemm": {"alpha": 1.01},
    "LayerNormalization": {"epsilon": 1e-2},
    "LeakyRelu": {"alpha": 0.2},
    "Softmax": {"axis": -2},
}


class Planted(NamedTuple):
    values: list[str]
    """The first output of each faulty node."""
    dump: Values


class Saboteur:
    """Plants faults that count: each moves some element by over 0.1% of its tensor's RMS."""

    def __init__(self, path: Path, inputs: Values, seed: int = 0) -> None:
        self._model, self._inputs = onnx.load(path, load_external_data=False), inputs
        self._folder = path.parent
        self._random = np.random.default_rng(seed)
        self.clean = faulty_dump(self._model, inputs, {}, self._folder)
        self._floats = [
            name
            for name, value in self.clean.items()
            if getattr(value, "dtype", None) == np.float32 and _rms(value) > 0
        ]
        # Whatever a random node gives is right, so no fault can be planted there.
        drawn = {n.output[0] for n in self._model.graph.node if n.op_type.startswith("Random")}
        self._floats = [name for name in self._floats if name not in drawn]

    def plant(self, *kinds: str) -> Planted:
        """Plant one fault of each kind, at different nodes of one run."""
        for _ in range(_ATTEMPTS):
            model, faults, names = self._model, {}, []
            for kind in kinds:
                if kind in _IN_VALUES:
                    name, faults[name] = self._in_a_value(_IN_VALUES[kind])
                else:
                    model = copy.deepcopy(model)
                    name = (self._miswire if kind == "wrong attribute" else self._corrupt)(model)
                names.append(name)
            try:
                dump = faulty_dump(model, self._inputs, faults, self._folder)
            except (runtime.Fail, runtime.InvalidArgument, runtime.RuntimeException):
                continue  # It upset a shape, and so that run has no values to compare.
            if len({*names}) == len(kinds) and all(_counts(self.clean[n], dump[n]) for n in names):
                return Planted(names, dump)
        raise RuntimeError(f"no place for {kinds} in {_ATTEMPTS} attempts")

    def _pick(self, items: list[Any]) -> Any:
        return items[self._random.integers(len(items))]

    def _in_a_value(self, kind: Callable[[NDArray[Any]], Fault]) -> tuple[str, Fault]:
        while True:
            value = self.clean[name := self._pick(self._floats)]
            gain, offset = fault = kind(value)
            if _counts(value, value.astype(np.float64) * gain + offset):
                return name, fault

    def _miswire(self, model: onnx.ModelProto) -> str:
        node = self._pick([node for node in model.graph.node if _mistake(node)])
        wrong = _mistake(node)
        kept = [attribute for attribute in node.attribute if attribute.name not in wrong]
        del node.attribute[:]
        node.attribute.extend([*kept, *(helper.make_attribute(*item) for item in wrong.items())])
        return node.output[0]

    def _corrupt(self, model: onnx.ModelProto) -> str:
        """Move one element of one node's own copy of a weight by ten times the weight's RMS."""
        weights = {w.name: w for w in model.graph.initializer if w.data_type == w.FLOAT}
        uses = [(n, i) for n in model.graph.node for i, x in enumerate(n.input) if x in weights]
        node, position = self._pick(uses)
        weight = numpy_helper.to_array(weights[node.input[position]], str(self._folder)).copy()
        weight.flat[self._random.integers(weight.size)] += 10 * _rms(weight)
        node.input[position] = f"corrupt:{node.output[0]}"
        model.graph.initializer.append(numpy_helper.from_array(weight, node.input[position]))
        return node.output[0]


def _mistake(node: onnx.NodeProto) -> dict[str, Any]:
    pads = next((list(a.ints) for a in node.attribute if a.name == "pads"), [])
    if node.op_type == "Conv" and any(pads):  # All of the padding at the front.
        rank = len(pads) // 2
        return {"pads": [*np.add(pads[:rank], pads[rank:]).tolist(), *[0] * rank]}
    return _WRONG_ATTRIBUTES.get(node.op_type, {})


def _rms(value: NDArray[Any]) -> float:
    ordinary = value[np.abs(value) < _MASK].astype(np.float64)
    return float(np.sqrt(np.mean(ordinary**2))) if ordinary.size else 0.0


def _counts(clean: NDArray[Any], faulty: NDArray[Any]) -> bool:
    return clean.shape == faulty.shape and not np.abs(faulty - clean).max() <= 1e-3 * _rms(clean)
