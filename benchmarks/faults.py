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
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from benchmarks.arithmetics import (
    ARITHMETICS,
    Arithmetic,
    Emulator,
    Miscalculation,
    Operands,
    widened,
)
from benchmarks.ort_dumps import MASK, Values, one_element

_ATTEMPTS = 400
# By the roundoff of the node's arithmetic.
_GAINS = {2**-24: 1.0002, 2**-11: 1.01, 2**-8: 1.06}


def _overwritten_tail(value: NDArray[Any]) -> NDArray[Any]:
    result = value.copy()
    result.flat[-8:] = _rms(value)
    return result


def _rounded(value: NDArray[Any]) -> NDArray[Any]:
    result = value.astype(ml_dtypes.bfloat16).astype(np.float32)
    return np.where(np.isfinite(result), result, value)


# Each gets a node's result and its roundoff.
_IN_VALUES: dict[str, Callable[[NDArray[Any], float], NDArray[Any]]] = {
    "one element off by 5%": lambda value, _: value * one_element(value)[0],
    "scaled": lambda value, roundoff: value * _GAINS[roundoff],
    "overwritten tail": lambda value, _: _overwritten_tail(value),
    "rounded to bfloat16": lambda value, _: _rounded(value),
    "one NaN": lambda value, _: value * one_element(value, np.nan)[0],
}
KINDS = (*_IN_VALUES, "wrong attribute", "corrupt weight")

# Mistakes that leave shapes as they are.
_WRONG_ATTRIBUTES = {
    "Gemm": {"alpha": 1.06},  # Any less is within the rounding of bfloat16.
    "LayerNormalization": {"epsilon": 1e-2},
    "LeakyRelu": {"alpha": 0.2},
    "Softmax": {"axis": -2},
}


class Planted(NamedTuple):
    values: list[str]
    """The faulty value of each kind."""
    dump: Values


class Saboteur:
    """Plants faults that count: those that stand clear of the arithmetic's own rounding.

    A fault counts if it moves some element of its node's result by over six roundoffs, and by over
    1e-4, of that element's size, or of the tensor's RMS if that is larger.
    """

    def __init__(
        self,
        path: Path,
        inputs: Values,
        seed: int = 0,
        arithmetic: Arithmetic = ARITHMETICS["float32"],
    ) -> None:
        self.device = device = Emulator(path, inputs, arithmetic)
        is_coarsest = arithmetic.results == "bfloat16"
        self.kinds = [k for k in KINDS if not (is_coarsest and k == "rounded to bfloat16")]
        self._random = np.random.default_rng(seed)
        # Whatever a random node gives is right, so no fault can be planted there.
        self._floats = [
            name
            for name, value in device.sound.items()
            if value.dtype.kind not in "biu"
            and not device.producers[name].op_type.startswith("Random")
        ]

    @np.errstate(all="ignore")
    def plant(self, *kinds: str) -> Planted:
        """Plant one fault of each kind, at different nodes of one run."""
        for _ in range(_ATTEMPTS):
            faults = dict(map(self._draw, kinds))
            try:
                dump = self.device.run(faults)
            except (runtime.Fail, runtime.InvalidArgument, runtime.RuntimeException):
                continue  # It upset a shape, and so that run has no values to compare.
            nodes = {self.device.producers[name].output[0] for name in faults}
            # One fault changes the operands of the other, which may then count no more.
            if len(nodes) == len(kinds) and all(self._counts(n, dump[n], dump) for n in faults):
                return Planted([*faults], dump)
        raise RuntimeError(f"no place for {kinds} in {_ATTEMPTS} attempts")

    def _draw(self, kind: str) -> tuple[str, Miscalculation]:
        """Choose a value, and a fault of this kind that counts there in the sound run."""
        device, places = self.device, self._places(kind)
        for _ in range(_ATTEMPTS):
            name = self._pick(places)
            if not _rms(widened(device.sound[name])) or device.overflows(name, device.sound):
                continue
            fault = self._fault(kind, name)
            result = fault(device.operands(device.producers[name], device.sound))
            if self._counts(name, device.stored(result), device.sound):
                return name, fault
        raise RuntimeError(f"no place for {kind!r} in {_ATTEMPTS} attempts")

    def _places(self, kind: str) -> list[str]:
        if kind in _IN_VALUES:
            return self._floats
        suits = _mistake if kind == "wrong attribute" else self._weights_of
        return [name for name in self._floats if suits(self.device.producers[name])]

    def _fault(self, kind: str, name: str) -> Miscalculation:
        node, compute = self.device.producers[name], self.device.compute
        if kind == "wrong attribute":
            return lambda operands: compute(_miswired(node), operands)[name]
        if kind == "corrupt weight":
            where = self._pick(self._weights_of(node)), self._random.random()
            return lambda operands: compute(node, _corrupt(operands, *where))[name]
        roundoff = self.device.arithmetic.roundoff(node)
        return lambda operands: np.asarray(
            _IN_VALUES[kind](compute(node, operands)[name], roundoff)
        )

    def _weights_of(self, node: onnx.NodeProto) -> list[int]:
        """Return the positions of the float weights among a node's operands."""
        weights = map(self.device.weights.get, filter(None, node.input))
        return [i for i, w in enumerate(weights) if w is not None and w.dtype == np.float32]

    def _pick(self, items: list[Any]) -> Any:
        return items[self._random.integers(len(items))]

    def _counts(self, name: str, faulty: NDArray[Any], dump: Values) -> bool:
        device, node = self.device, self.device.producers[name]
        sound = widened(device.stored(device.compute(node, device.operands(node, dump))[name]))
        if sound.shape != faulty.shape:
            return False
        # Subnormals are rounded as coarsely as the smallest normal number.
        least = max(_rms(sound), float(ml_dtypes.finfo(device.arithmetic.results).tiny))
        bound = max(6 * device.arithmetic.roundoff(node), 1e-4) * np.maximum(np.abs(sound), least)
        return bool((np.isfinite(sound) & ~(np.abs(widened(faulty) - sound) <= bound)).any())


def _corrupt(operands: Operands, position: int, share: float) -> Operands:
    """Move the element at a share of the way through one operand by ten times its RMS."""
    weight = operands[position].copy()
    weight.flat[int(share * weight.size)] += 10 * _rms(weight)
    return [*operands[:position], weight, *operands[position + 1 :]]


def _miswired(node: onnx.NodeProto) -> onnx.NodeProto:
    node, wrong = copy.deepcopy(node), _mistake(node)
    kept = [attribute for attribute in node.attribute if attribute.name not in wrong]
    del node.attribute[:]
    node.attribute.extend([*kept, *(helper.make_attribute(*item) for item in wrong.items())])
    return node


def _mistake(node: onnx.NodeProto) -> dict[str, Any]:
    pads = next((list(a.ints) for a in node.attribute if a.name == "pads"), [])
    if node.op_type == "Conv" and any(pads):  # All of the padding at the front.
        rank = len(pads) // 2
        return {"pads": [*np.add(pads[:rank], pads[rank:]).tolist(), *[0] * rank]}
    return _WRONG_ATTRIBUTES.get(node.op_type, {})


def _rms(value: NDArray[Any]) -> float:
    ordinary = value[np.abs(value) < MASK].astype(np.float64)
    return float(np.sqrt(np.mean(ordinary**2))) if ordinary.size else 0.0
