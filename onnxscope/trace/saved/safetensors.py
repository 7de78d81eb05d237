"""Read safetensors files, and the index of one that is split into shards."""

from __future__ import annotations

import math
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

from onnxscope.trace.saved.damage import SAVE_AGAIN, open_file, read_array, within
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


def read_safetensors(path: Path) -> dict[str, HostArray]:
    """Read each tensor into its own array, so that the file can be saved over.

    The library parses the header, and checks that the tensors fill the rest of the file end to
    end. Its `get_tensor` lacks the floats below 16 bits, and `deserialize` takes twice the memory.
    """
    try:
        from safetensors import SafetensorError, safe_open
    except ImportError as error:
        raise ValueError("reading safetensors needs `pip install safetensors`") from error
    values = {}
    try:
        with open_file(path) as file, safe_open(path, "numpy", backend="pread") as header:
            file.seek(8 + int.from_bytes(file.read(8), "little"))
            for name in header.offset_keys():
                entry = header.get_slice(name)
                with within(name):
                    values[name] = _tensor(file, entry.get_dtype(), entry.get_shape())
    except SafetensorError as error:
        raise ValueError(
            f"it is a truncated or damaged safetensors file ({error}). {SAVE_AGAIN}"
        ) from error
    return values


def read_shards(index: Path, places: dict[str, Any]) -> dict[str, HostArray]:
    """Read the files that an index's `weight_map` names."""
    if not all(isinstance(shard, str) for shard in places.values()):
        raise ValueError(f"its weight_map is damaged. {SAVE_AGAIN}")
    values: dict[str, HostArray] = {}
    for shard in dict.fromkeys(places.values()):
        with within(shard):
            held = read_safetensors(index.with_name(shard))
        values |= {name: value for name, value in held.items() if places.get(name) == shard}
    if missing := next((name for name in places if name not in values), None):
        raise ValueError(f"{places[missing]!r} lacks {missing!r}. {SAVE_AGAIN}")
    return values


def _tensor(file: IO[bytes], kind: str, shape: list[int]) -> HostArray:
    if kind not in _DTYPES:
        raise ValueError(f"the dtype {kind!r} is not supported. Save it in a wider one")
    dtype, size = np.dtype(_DTYPES[kind]), math.prod(shape)
    if kind != "F4":
        return read_array(file, size * dtype.itemsize, dtype, shape)
    pairs = read_array(file, size // 2, np.dtype(np.uint8), [size // 2])
    codes: HostArray = np.stack([pairs & 15, pairs >> 4], axis=1).view(dtype)
    return codes.reshape(shape)
