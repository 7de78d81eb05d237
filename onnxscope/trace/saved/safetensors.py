"""Read safetensors files. The library's NumPy interface lacks bfloat16 and the 8-bit floats."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

from onnxscope.trace.saved.damage import (
    SAVE_AGAIN,
    by_name,
    open_file,
    read_array,
    size_of,
    within,
)
from onnxscope.values import HostArray

_DTYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "C64": "<c8",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "F4": ml_dtypes.float4_e2m1fn,
}
_LONGEST_HEADER = 100_000_000  # As in the library.


def read_safetensors(file: IO[bytes]) -> dict[str, HostArray]:
    """Read each tensor into its own array. A map of the file would crash if it were saved over."""
    size = size_of(file)
    length = int.from_bytes(file.read(8), "little")
    if length > min(size - 8, _LONGEST_HEADER):
        raise ValueError(f"its header is cut short or damaged. {SAVE_AGAIN}")
    try:
        header = json.loads(file.read(length).decode(), object_pairs_hook=by_name)
    except (json.JSONDecodeError, UnicodeDecodeError):
        header = None
    if not isinstance(header, dict):
        raise ValueError(f"its header is damaged. {SAVE_AGAIN}")
    header.pop("__metadata__", None)
    entries = sorted(_entry(name, entry) for name, entry in header.items())
    held, listed = size - 8 - length, entries[-1][1] if entries else 0
    if held != listed:
        raise ValueError(f"it holds {held:,} bytes of data, but lists {listed:,}. {SAVE_AGAIN}")

    values, position = {}, 0
    for start, end, name, kind, shape in entries:
        with within(name):
            if not position == start <= end <= held:
                raise ValueError(f"its data overlaps another's or leaves a gap. {SAVE_AGAIN}")
            values[name], position = _tensor(file, end - start, kind, shape), end
    return {name: values[name] for name in header}


def read_shards(index: Path, places: dict[str, Any]) -> dict[str, HostArray]:
    """Read the files that an index's `weight_map` names."""
    if not all(isinstance(shard, str) for shard in places.values()):
        raise ValueError(f"its weight_map is damaged. {SAVE_AGAIN}")
    values: dict[str, HostArray] = {}
    for shard in dict.fromkeys(places.values()):
        with within(shard), open_file(index.with_name(shard)) as file:
            values |= {n: v for n, v in read_safetensors(file).items() if places.get(n) == shard}
    if missing := next((name for name in places if name not in values), None):
        raise ValueError(f"{places[missing]!r} lacks {missing!r}. {SAVE_AGAIN}")
    return values


def _entry(name: str, entry: Any) -> tuple[int, int, str, str, list[int]]:
    match entry:
        case {"dtype": str(kind), "shape": list(shape), "data_offsets": [start, end]} if all(
            type(number) is int and number >= 0 for number in (start, end, *shape)
        ):
            return start, end, name, kind, shape
    raise ValueError(f"its header's entry for {name!r} is damaged. {SAVE_AGAIN}")


def _tensor(file: IO[bytes], size: int, kind: str, shape: list[int]) -> HostArray:
    if kind not in _DTYPES:
        raise ValueError(f"the dtype {kind!r} is not supported. Save it in a wider one")
    if kind != "F4":
        return read_array(file, size, np.dtype(_DTYPES[kind]), shape)
    pairs = read_array(file, size, np.dtype(np.uint8), [math.prod(shape) // 2])
    codes: HostArray = np.stack([pairs & 15, pairs >> 4], axis=1).view(_DTYPES[kind])
    return codes.reshape(shape)
