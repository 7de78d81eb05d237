import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

import onnxscope as ox
from tests.support.models import floats, normal
from tests.support.oracle import assert_agrees, assert_same, opsets, run, shapes, tensors

FLAGS = st.integers(0, 1)
I64 = np.int64
# ONNX Runtime's transforms take their twiddle factors from float32.
TWIDDLES = (1e-4, 2e-4)


@given(st.data(), opsets(17), shapes(2, 3, 2, 6), FLAGS, FLAGS)
def test_dft(data, opset, shape, inverse, onesided):
    parts = 1 + inverse if onesided else data.draw(st.integers(1, 2))
    x = data.draw(tensors((*shape, parts), st.sampled_from([np.float32, np.float64])))
    axis = data.draw(st.sampled_from([None, *range(len(shape)), *range(-x.ndim, -1)]))
    lengths = range(1, 10)
    if inverse and onesided:  # ONNX Runtime goes wrong where it must pad or cut such a spectrum.
        bins = x.shape[(1 if opset < 20 else -2) if axis is None else axis]
        lengths = (2 * bins - 2, 2 * bins - 1)
    length = data.draw(st.none() | st.sampled_from(lengths).map(I64))
    options = {"opset": opset, "inverse": inverse, "onesided": onesided, "tolerance": TWIDDLES}
    if opset < 20 or axis is None:  # An axis input named "" crashes ONNX Runtime.
        assert_agrees("DFT", [x, length], axis=axis, **options)
    else:
        assert_agrees("DFT", [x, length, I64(axis)], **options)


@pytest.mark.parametrize("length", [6, 7])
def test_one_sided_transforms_undo_each_other(length, device):
    x = normal(2, length, 1).astype(np.float64)
    (spectrum,) = run("DFT", [x], device, onesided=1)
    assert_same(run("DFT", [spectrum, I64(length)], device, onesided=1, inverse=1), [x])


@pytest.mark.parametrize(
    ("bins", "length", "expected"), [([0, 2], 4, [1, 0, -1, 0]), ([0, 2, 9], 2, [1, -1])]
)
def test_a_one_sided_spectrum_is_padded_or_cut_to_the_length(bins, length, expected):
    spectrum = np.float32([[real, 0] for real in bins])
    (y,) = run("DFT", [spectrum, I64(length)], onesided=1, inverse=1)
    assert y.ravel().tolist() == expected


@pytest.mark.parametrize("shape", [(0, 4), (1, 0)])
def test_the_dft_of_nothing_is_empty(shape):
    assert run("DFT", [normal(*shape, 1)])[0].shape == (*shape, 2)


@given(st.data(), opsets(17), st.integers(1, 9), st.integers(0, 9), st.integers(1, 5), FLAGS)
def test_stft(data, opset, length, spare, step, onesided):
    parts = data.draw(st.sampled_from([(), (1,), (2,)]))
    x, window = data.draw(tensors((2, length + spare, *parts))), data.draw(tensors((length,)))
    frame = data.draw(st.sampled_from([[window], [None, I64(length)], [window, I64(length)]]))
    inputs = [x, I64(step), *frame]
    assert_agrees("STFT", inputs, opset=opset, onesided=onesided, tolerance=TWIDDLES)


def test_without_a_window_or_a_length_the_signal_is_one_frame(device):
    (y,) = run("STFT", [floats(1, 2).reshape(1, 2, 1), I64(1)], device)
    assert y.tolist() == [[[[3, 0], [-1, 0]]]]


@pytest.mark.parametrize("op_type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@given(opsets(17), st.integers(0, 40), FLAGS, st.sampled_from([None, TensorProto.DOUBLE]))
def test_window(op_type, opset, size, periodic, datatype):
    options = {"opset": opset, "periodic": periodic, "output_datatype": datatype}
    assert_agrees(op_type, [np.int32(size)], tolerance=(1e-5, 1e-6), **options)


@pytest.mark.parametrize("op_type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_an_integer_window_keeps_its_peak(op_type):
    assert_agrees(op_type, [I64(4)], output_datatype=TensorProto.INT32)


@given(
    st.integers(1, 80),
    st.sampled_from([8, 16, 400, 512, 799]),
    st.sampled_from([8000, 16000, 44100]),
    st.sampled_from([0, 20, 125, 300.5]),
    st.sampled_from([1000, 3800, 3999.5]),
    st.sampled_from([None, TensorProto.DOUBLE, TensorProto.INT32]),
)
def test_mel_weight_matrix(bands, length, rate, lower, upper, datatype):
    inputs = [I64(bands), I64(length), I64(rate), np.float32(lower), np.float32(upper)]
    assert_agrees("MelWeightMatrix", inputs, output_datatype=datatype)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("DFT", [normal(2, 3)], {}, "1 or 2"),
        ("DFT", [normal(4, 2), None, I64(-1)], {}, "the last axis"),
        ("DFT", [normal(4, 2), I64(0)], {}, "dft_length must be at least 1"),
        ("DFT", [normal(4, 2), I64(1 << 50)], {}, "cannot be allocated"),
        ("DFT", [normal(4, 2)], {"onesided": 1}, "needs real input"),
        ("DFT", [normal(4, 1)], {"onesided": 1, "inverse": 1}, "needs complex input"),
        ("STFT", [normal(4), I64(1)], {}, "must have shape"),
        ("STFT", [normal(1, 4, 1), I64(0)], {}, "frame_step must be at least 1"),
        ("STFT", [normal(1, 4, 1), I64(1), normal(5)], {}, "does not fit a signal of 4"),
        ("STFT", [normal(1, 4, 1), I64(1), normal(1), I64(2)], {}, "does not fit frames of 2"),
        ("HannWindow", [I64(-1)], {}, "at least 0"),
        ("MelWeightMatrix", [*I64([4, 8, 100]), *floats(0, 900)], {}, "do not fit the spectrum"),
    ],
)
def test_refusal(op_type, inputs, options, cause):
    with pytest.raises(ox.NodeError, match=cause):
        run(op_type, inputs, **options)
