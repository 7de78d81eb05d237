"""The fast way through a file must give what onnx's own parser gives."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxscope as ox
from onnxscope.model.files import read_skeleton_or_file
from onnxscope.model.loading import load
from tests.support.models import chain

DTYPES = [
    *(np.float32, np.float16, np.int64, np.bool_, np.complex64),
    *(ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4, ml_dtypes.float4_e2m1fn),
]


def with_weights(dtypes):
    model, values = chain(), np.random.default_rng(0).integers(0, 3, (3, 3001))
    for dtype in dtypes:
        model.graph.initializer.append(
            numpy_helper.from_array(values.astype(dtype), dtype.__name__)
        )
    return model


def contents(model):
    try:
        weights = load(model).graph.weights
    except ox.ModelError:
        return "refused"
    return {name: (w.dtype, w.shape, w.tobytes()) for name, w in weights.items()}


@pytest.mark.parametrize("external", [False, True])
def test_weights_of_every_kind_come_through(tmp_path, external):
    path, expected = tmp_path / "model.onnx", contents(with_weights(DTYPES))
    onnx.save(with_weights(DTYPES), path, save_as_external_data=external)
    assert read_skeleton_or_file(path).ByteSize() < 2000
    assert contents(path) == expected != "refused"


def test_a_trace_outlives_its_file(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(with_weights([np.float32]), path)
    trace = ox.record(path)
    before = trace["float32"].copy()
    path.write_bytes(bytes(path.stat().st_size))
    assert np.array_equal(trace["float32"], before)


def test_a_damaged_file_is_read_or_refused_exactly_as_its_bytes_are(tmp_path):
    path, random = tmp_path / "model.onnx", np.random.default_rng(0)
    data = with_weights([np.bool_]).SerializeToString()
    for attempt in range(1000):
        damaged = bytearray(data if attempt % 10 else data[: random.integers(1, len(data))])
        damaged[random.integers(-90, 220) % len(damaged)] = random.integers(256)
        path.write_bytes(damaged)
        assert contents(path) == contents(bytes(damaged))
