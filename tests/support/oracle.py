"""Run one node here and in ONNX Runtime, and demand the same answer."""

import numpy as np
from hypothesis import currently_in_test_context, reject
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoOrtKernel

import onnxscope as ox
from benchmarks.ort_dumps import ort_dump
from tests.support.models import single

NEWEST_ORT_OPSET = 26
"""The newest that every supported ONNX Runtime loads."""
FLOATS = (np.float16, np.float32, np.float64)
INTEGERS = (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)

_TOLERANCES = {"float16": (4e-3, 2e-3), "float32": (1e-4, 1e-5), "float64": (1e-9, 1e-10)}


def run(op_type, inputs, device="cpu", **options):
    """Return our outputs for one node. The options are those of `single`."""
    model, feeds = single(op_type, inputs, **options)
    return ox.Evaluator(model, device=device).run(None, feeds)


def assert_agrees(op_type, inputs, device="cpu", *, tolerance=None, **options):
    """`tolerance` is (rtol, atol), for where ONNX Runtime is known to approximate."""
    model, feeds = single(op_type, inputs, **options)
    assert_model_agrees(model, feeds, device, tolerance=tolerance)


def assert_model_agrees(model, feeds, device="cpu", *, tolerance=None):
    try:
        dump = ort_dump(model, feeds)
    except NoOrtKernel:
        if currently_in_test_context():
            reject()  # Hypothesis draws again, and fails the test if that happens too often.
        raise
    results = ox.Evaluator(model, device=device).run(list(dump), feeds)
    for result, (name, expected) in zip(results, dump.items(), strict=True):
        assert_same(result, expected, tolerance, name)


def assert_same(result, expected, tolerance=None, name=""):
    """Kind, dtype and shape exactly; floats within the tolerance; all else exactly."""
    assert type(result) is type(expected), name
    if isinstance(expected, dict):
        assert result.keys() == expected.keys(), name
        assert_same(
            np.array([result[k] for k in expected]),
            np.array(list(expected.values())),
            tolerance or _TOLERANCES["float32"],
            name,
        )
    elif isinstance(expected, list):
        for pair in zip(result, expected, strict=True):
            assert_same(*pair, tolerance, name)
    elif expected is not None:
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape), name
        if expected.dtype.kind in "biuO":
            np.testing.assert_array_equal(result, expected, err_msg=name)
        else:
            rtol, atol = tolerance or _TOLERANCES.get(expected.dtype.name, (0, 0))
            wide = np.complex128 if expected.dtype.kind == "c" else np.float64
            pair = result.astype(wide), expected.astype(wide)
            np.testing.assert_allclose(*pair, rtol=rtol, atol=atol, err_msg=name)


def opsets(first=7, last=NEWEST_ORT_OPSET):
    return st.integers(first, last)


def shapes(min_rank=0, max_rank=4, min_size=0, max_size=5):
    return st.lists(st.integers(min_size, max_size), min_size=min_rank, max_size=max_rank).map(
        tuple
    )


@st.composite
def tensors(draw, shape, dtype=np.float32, low=-4, high=4):
    """Values spread over [low, high]. The shape and the dtype may be strategies too."""
    shape, dtype = (draw(s) if isinstance(s, st.SearchStrategy) else s for s in (shape, dtype))
    random, kind = np.random.default_rng(draw(st.integers(0, 2**16))), np.dtype(dtype).kind
    if kind == "O":
        return np.array(random.choice(["", "a", "b c", "é", "longer"], shape)).astype(object)
    if kind == "b":
        return np.array(random.random(shape) < 0.5)
    if kind in "iu":
        return np.array(
            random.integers(max(low, 0) if kind == "u" else low, high + 1, shape), dtype
        )
    return np.array(random.uniform(low, high, shape)).astype(dtype)
