import base64
import io
import zipfile
from pathlib import Path

import numpy as np

from onnxscope.trace.saved import read_saved
from tests.support.models import floats

DATA = Path(__file__).parents[2] / "data" / "saved"
X, Y = floats(4, 12), floats(-3, -5)  # What `chain` takes and gives.
POWERS = [[1, 2, 4], [8, 16, 32]]  # What data/saved/make.py saves in each dtype.


def read(path, inputs=(), outputs=(), **types):
    return read_saved(path, inputs=inputs, outputs=outputs, types=types)


def listed(values):
    return {name: value.tolist() for name, value in values.items()}


def written(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asarray(array), version)
    return file.getvalue()


def encoded(**arrays):
    """Return one iteration's arrays as Polygraphy's JSON has them."""
    return {
        name: {"array": base64.b64encode(npy(array)).decode(), "polygraphy_class": "ndarray"}
        for name, array in arrays.items()
    }


def zipped(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return file.getvalue()


def assert_typed(values):
    """Check what is left of the values that data/saved/make.py calls `typed`."""
    scalar = values.pop("scalar")
    assert (scalar.shape, scalar, values.pop("empty").shape) == ((), 7, (0, 3))
    assert values.pop("bool").tolist() == [[True] * 3] * 2
    assert len(values) == 18
    for name, value in values.items():
        assert (value.dtype.name, value.tolist()) == (name, POWERS)
