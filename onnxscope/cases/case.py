"""One case: a model, its inputs, and the outputs that the specification's authors expect."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnxscope.errors import InputError
from onnxscope.text import count
from onnxscope.values import BFLOAT16, Value, describe, from_foreign, is_float, is_tensor

_BFLOAT16_RTOL = 2**-6  # Two steps of that type, as ONNX's own test runner allows.


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """Get one from `get_test_case`. `record`, `debug` and `show` take it in place of a model."""

    name: str
    model: onnx.ModelProto
    data_sets: list[tuple[list[Value], list[Value]]]
    """Pairs of inputs and expected outputs, each in the model's order."""
    rtol: float
    atol: float

    def check(self, outputs: Sequence[Value] | Mapping[str, Value], data_set: int = 0) -> None:
        """Raise `AssertionError` unless the outputs' count, shapes, dtypes and values are right.

        They come in the model's order, or by name, as from a `Trace`.
        """
        if not 0 <= data_set < len(self.data_sets):
            raise InputError(f"{self.name} has {count(len(self.data_sets), 'data set')}.")
        names, expected = [v.name for v in self.model.graph.output], self.data_sets[data_set][1]
        if isinstance(outputs, Mapping):
            outputs = [outputs[name] for name in names if name in outputs]
        elif not isinstance(outputs, list | tuple):
            raise InputError(f"Outputs are a list or a mapping, not {type(outputs).__name__}.")
        if len(outputs) != len(expected):
            raise AssertionError(
                f"{self.name} has {count(len(expected), 'output')}, but got {len(outputs)}."
            )
        for name, actual, wanted in zip(names, outputs, expected, strict=True):
            for difference in self._differences(actual, wanted, f"output {name!r}"):
                raise AssertionError(f"{self.name}: {difference}.")

    def __repr__(self) -> str:
        nodes, sets = count(len(self.model.graph.node), "node"), len(self.data_sets)
        return f"Case {self.name}: {nodes}, {count(sets, 'data set')}"

    def _differences(self, actual: Value, expected: Value, subject: str) -> Iterator[str]:
        actual = from_foreign(actual)
        if is_tensor(actual) and actual.dtype.kind in "UT":
            actual = np.asarray(actual).astype(object)
        if _type(actual) != _type(expected):
            yield f"{subject} is {_type(actual)}, but should be {_type(expected)}"
        elif isinstance(expected, list):
            for index, pair in enumerate(zip(actual, expected, strict=True)):
                yield from self._differences(*pair, f"item {index} of {subject}")
        elif expected is not None and len(off := np.argwhere(~self._close(actual, expected))):
            first = tuple(off[0].tolist())
            yield (
                f"{subject} is off in {len(off):,} of {count(expected.size, 'element')} at "
                f"rtol={self.rtol} and atol={self.atol}. At {list(first)} it is {actual[first]}, "
                f"but should be {expected[first]}"
            )

    def _close(self, actual: Value, expected: Value) -> Value:
        if not is_float(expected.dtype) and expected.dtype.kind != "c":
            return np.asarray(actual == expected)
        rtol = rtol_for(self, [expected])
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        return np.isclose(actual.astype(wide), expected.astype(wide), rtol, self.atol, True)


def expected_outputs(case: Case) -> dict[str, Value]:
    """Return by name the expected outputs of the first data set, but for empty optionals."""
    named = zip(case.model.graph.output, case.data_sets[0][1], strict=True)
    return {output.name: value for output, value in named if value is not None}


def rtol_for(case: Case, expected: Iterable[Value]) -> float:
    has_bfloat16 = any(is_tensor(value) and value.dtype == BFLOAT16 for value in expected)
    return max(case.rtol, _BFLOAT16_RTOL) if has_bfloat16 else case.rtol


def _type(value: Value) -> str:
    is_value = value is None or is_tensor(value) or isinstance(value, list | dict)
    return describe(value) if is_value else f"a Python {type(value).__name__}"
