"""Read what Polygraphy writes for `--save-inputs` and `--save-outputs`."""

from __future__ import annotations

import base64
import io
import warnings
from typing import Any

from onnxscope.text import listing
from onnxscope.trace.saved.damage import SAVE_AGAIN, within
from onnxscope.trace.saved.naming import Wanted
from onnxscope.trace.saved.npy import read_npy
from onnxscope.trace.saved.torch_tensor import read_torch_tensor
from onnxscope.values import DType, Value

_FOREIGN = (
    "it is JSON, but not as a current Polygraphy writes it for --save-inputs or --save-outputs. "
    "Save values by name with numpy.savez"
)


def read_polygraphy(document: Any, wanted: Wanted) -> dict[str, Value]:
    """Return the first iteration of the only runner."""
    if _is(document, "RunResults"):
        document = _iterations(document.get("lst"))
    iterations = document if isinstance(document, list) else [document]
    if not iterations:
        raise ValueError("it holds no iteration. Run Polygraphy again")
    first = iterations[0].get("outputs") if _is(iterations[0], "IterationResult") else iterations[0]
    if not isinstance(first, dict) or "polygraphy_class" in first:
        raise ValueError(_FOREIGN)
    values = {}
    for name, encoded in first.items():
        with within(name):
            values[name] = _value(encoded, wanted.dtype(name))
    warn_of_iterations(len(iterations))
    return values


def warn_of_iterations(saved: int) -> None:
    if saved > 1:
        warnings.warn(f"Polygraphy saved {saved:,} iterations. The first is used.", stacklevel=2)


def _is(encoded: Any, name: str) -> bool:
    return isinstance(encoded, dict) and encoded.get("polygraphy_class") == name


def _iterations(runs: Any) -> Any:
    match runs:
        case []:
            return []
        case [[str(), list(iterations)]]:
            return iterations
        case [*_] if all(isinstance(run, list) and run and type(run[0]) is str for run in runs):
            if len(runners := [run[0] for run in runs]) > 1:
                raise ValueError(
                    f"it holds the results of several runners: {listing(runners)}. Save each to "
                    f"its own file, or pass dict(RunResults.load(path)[{runners[0]!r}][0].items())"
                )
    raise ValueError(_FOREIGN)


def _value(encoded: Any, declared: DType | None) -> Value:
    match encoded:
        case {"polygraphy_class": "LazyArray", "values": held}:
            return _value(held, declared)
        case {"polygraphy_class": "ndarray", "array": str(text)}:
            data = _decoded(text)
            return read_npy(io.BytesIO(data), len(data), declared)
        case {"polygraphy_class": "Tensor", "tensor": str(text)}:
            return read_torch_tensor(_decoded(text))
        case list():
            return [_value(item, None) for item in encoded]
        case None:
            return None
    raise ValueError(_FOREIGN)


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise ValueError(f"its data is not Base64. {SAVE_AGAIN}") from error
