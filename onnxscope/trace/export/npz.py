"""A run's top-level values, as `numpy.load` reads them without a pickle."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from onnxscope.errors import warn
from onnxscope.text import listing
from onnxscope.trace.journal import Journal
from onnxscope.values import FLOAT32, HostArray, is_added, is_float, is_tensor, to_host
from onnxscope.writing import replacing


def export_npz(journal: Journal, path: Path) -> None:
    weights, left_out = journal.graph.weights.keys() - journal.setup.feeds.keys(), []
    # numpy.savez would want them all in memory, and takes "file" for its own argument.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in journal.values.items():
            if name in weights and name not in journal.graph.outputs:
                continue
            if not is_tensor(value) or "\0" in name:
                left_out.append(name)
                continue
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _in_a_type_of_numpy(to_host(value)), allow_pickle=False)
    if left_out:
        warn(f".npz cannot hold {listing(left_out)}, as it has only tensors. save keeps all.")


def _in_a_type_of_numpy(array: HostArray) -> HostArray:
    """Each of these wider types holds every value exactly."""
    if is_added(array.dtype):
        return array.astype(FLOAT32 if is_float(array.dtype) else np.int8)
    return array.astype(str) if array.dtype.hasobject else array
