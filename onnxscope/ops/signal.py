"""Fourier transforms, windows and the mel scale, all computed on the host."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxscope.ops.axes import only_number
from onnxscope.ops.cast import real_type
from onnxscope.ops.checks import check_fits, checked_axis
from onnxscope.ops.registry import op
from onnxscope.values import Array, ArrayModule, HostArray

_COMPLEX = np.dtype(np.complex128)


@op("DFT", numbers=["dft_length", "axis"], host=True, traits=["transform"])
def dft(
    xp: ArrayModule,
    x: HostArray,
    dft_length: int | None = None,
    axis: int | None = None,
    *,
    inverse: int,
    onesided: int,
) -> HostArray:
    signal = _joined(x)
    axis = checked_axis(-2 if axis is None else only_number(axis, "the axis"), x.ndim)
    if axis == signal.ndim:
        raise ValueError("the last axis holds real and imaginary parts, and cannot be transformed")
    if onesided and np.iscomplexobj(signal) != bool(inverse):
        needs = "an inverse transform needs complex" if inverse else "a transform needs real"
        raise ValueError(f"to be one-sided, {needs} input")
    length = signal.shape[axis]
    if dft_length is not None:
        length = _count(dft_length, "dft_length")
    elif onesided and inverse:
        length = 2 * (length - 1)
    elif length == 0 and not onesided:
        return _split(signal)
    check_fits((*signal.shape[:axis], length, *signal.shape[axis + 1 :]), _COMPLEX)
    if onesided and inverse:
        return np.fft.irfft(signal, length, axis)[..., None]
    transform = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
    return _split(transform(signal, length, axis))


@op("STFT", numbers=["frame_step", "frame_length"], host=True, traits=["transform"])
def stft(
    xp: ArrayModule,
    x: HostArray,
    frame_step: int,
    window: HostArray | None = None,
    frame_length: int | None = None,
    *,
    onesided: int,
) -> HostArray:
    if x.ndim not in (2, 3):
        raise ValueError(f"the signal must have shape [batch, length, 1 or 2], not {x.shape}")
    signal = _joined(x if x.ndim == 3 else x[..., None])  # PyTorch exports it without that axis.
    samples = signal.shape[1]
    if frame_length is None:
        frame_length = samples if window is None else window.size
    length = _count(frame_length, "frame_length")
    if window is not None and window.shape != (length,):
        raise ValueError(f"a window of shape {window.shape} does not fit frames of {length}")
    if length > samples:
        raise ValueError(f"a frame of {length} does not fit a signal of {samples}")
    frames = sliding_window_view(signal, length, axis=1)[:, :: _count(frame_step, "frame_step")]
    check_fits(frames.shape, _COMPLEX)
    if window is not None:
        frames = frames * window
    transform = np.fft.rfft if onesided and np.isrealobj(frames) else np.fft.fft
    return _split(transform(frames)[..., : length // 2 + 1 if onesided else length])


@op("HannWindow", numbers=["size"], host=True, traits=["absolute_error"])
def hann_window(xp: ArrayModule, size: int, *, periodic: int, output_datatype: int) -> Array:
    return _cosine_window(size, periodic, output_datatype, 0.5, 0.5)


@op("HammingWindow", numbers=["size"], host=True, traits=["absolute_error"])
def hamming_window(
    xp: ArrayModule,
    size: int,
    *,
    periodic: int,
    output_datatype: int,
    alpha: float = 25 / 46,  # Opset 29 made them attributes, with 0.54 and 0.46 as the defaults.
    beta: float = 21 / 46,
) -> Array:
    return _cosine_window(size, periodic, output_datatype, alpha, beta)


@op("BlackmanWindow", numbers=["size"], host=True, traits=["absolute_error"])
def blackman_window(xp: ArrayModule, size: int, *, periodic: int, output_datatype: int) -> Array:
    return _cosine_window(size, periodic, output_datatype, 0.42, 0.5, 0.08)


@op(
    "MelWeightMatrix",
    numbers=["bands", "dft_length", "rate", "lower", "upper"],
    host=True,
    sizing=["lower", "upper"],
)
def mel_weight_matrix(
    xp: ArrayModule,
    bands: int,
    dft_length: int,
    rate: int,
    lower: float,
    upper: float,
    *,
    output_datatype: int,
) -> Array:
    bands, dft_length = _count(bands, "num_mel_bins", least=0), _count(dft_length, "dft_length")
    lower, upper = only_number(lower, "the lower edge"), only_number(upper, "the upper edge")
    bins = dft_length // 2 + 1
    check_fits((bins, bands), np.dtype(np.float64))
    # ONNX's test case fixes two oddities: the corners are rounded down to whole bins, and the
    # last one falls a step short of the upper edge.
    lowest, highest = 2595 * np.log10(1 + np.array([lower, upper]) / 700)
    mels = np.linspace(lowest, highest, bands + 2, endpoint=False)
    hertz = 700 * (10 ** (mels / 2595) - 1)
    corners = np.floor((dft_length + 1) * hertz / _count(rate, "sample_rate"))
    if not (0 <= lower <= upper and corners[-2] < bins and corners[-1] <= bins):
        raise ValueError(f"bands from {lower:g} to {upper:g} Hz do not fit the spectrum")
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    offsets = np.arange(bins)[:, None] - peak
    widths = np.maximum(np.where(offsets < 0, peak - left, right - peak), 1)
    weights = np.maximum(1 - np.abs(offsets) / widths, 0)
    return weights.astype(real_type(output_datatype, "output_datatype"))


def _cosine_window(
    size: int, periodic: int, datatype: int, a0: float, a1: float, a2: float = 0
) -> Array:
    size = _count(size, "the size", least=0)
    check_fits((size,), np.dtype(np.float64))
    angles = 2 * np.pi * np.arange(size) / (size if periodic else size - 1)
    # In this order the ends are exactly 0 and the peak exactly 1, which integer windows show.
    window = a0 + a2 * np.cos(2 * angles) - a1 * np.cos(angles)
    return window.astype(real_type(datatype, "output_datatype"))


def _count(given: int, role: str, least: int = 1) -> int:
    count: int = only_number(given, role)
    if count < least:
        raise ValueError(f"{role} must be at least {least}, not {count}")
    return count


def _joined(x: HostArray) -> HostArray:
    """Turn a last axis of real, or real and imaginary, parts into numbers."""
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError(f"a signal must have shape [..., length, 1 or 2], not {x.shape}")
    if x.shape[-1] == 2:
        x = np.ascontiguousarray(x).view(np.promote_types(x.dtype, np.complex64))
    return x[..., 0]


def _split(spectrum: HostArray) -> HostArray:
    return np.stack([spectrum.real, spectrum.imag], axis=-1)
