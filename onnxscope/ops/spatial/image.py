"""Decoding images, and moving their pixels about."""

from __future__ import annotations

import io

import numpy as np

from onnxscope.ops.axes import distinct_axes
from onnxscope.ops.checks import check_choice, check_fits
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.terms.moves import moved
from onnxscope.values import Array, ArrayModule, HostArray

# Only those that ONNX lists: some of Pillow's other decoders start external programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
# The order in which each mode packs a block's rows and columns, and the channels, into the depth.
_DEPTH_ORDERS = {"DCR": (3, 5, 1), "CRD": (1, 3, 5)}


@op("DepthToSpace", exact=True, traits=["never_rounds"], terms=moved)
def depth_to_space(xp: ArrayModule, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    order = _packing(x, blocksize, mode)
    images, depth, height, width = x.shape
    channels, rest = divmod(depth, blocksize**2)
    if rest:
        raise ValueError(f"{depth} channels do not fill blocks of {blocksize} by {blocksize}")
    spread = (images, channels, height, blocksize, width, blocksize)
    y = x.reshape([spread[axis] for axis in order]).transpose([order.index(i) for i in range(6)])
    return y.reshape((images, channels, height * blocksize, width * blocksize))


@op("SpaceToDepth", exact=True, traits=["never_rounds"], terms=moved)
def space_to_depth(xp: ArrayModule, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    order = _packing(x, blocksize, mode)
    images, channels, height, width = x.shape
    if height % blocksize or width % blocksize:
        raise ValueError(f"blocks of {blocksize} do not tile an image of {height} by {width}")
    rows, columns = height // blocksize, width // blocksize
    y = x.reshape((images, channels, rows, blocksize, columns, blocksize)).transpose(order)
    return y.reshape((images, channels * blocksize**2, rows, columns))


def _packing(x: Array, blocksize: int, mode: str) -> tuple[int, ...]:
    """Return the permutation that packs [N, C, H, block row, W, block column]."""
    check_choice("mode", mode, _DEPTH_ORDERS)
    if x.ndim != 4:
        raise ValueError(f"the input must have rank 4, but has rank {x.ndim}")
    if blocksize < 1:
        raise ValueError(f"blocksize must be positive, but is {blocksize}")
    return (0, *_DEPTH_ORDERS[mode], 2, 4)


@op("CenterCropPad", numbers=["shape"], exact=True, traits=["never_rounds", "selects"], terms=moved)
def center_crop_pad(xp: ArrayModule, x: Array, shape: Ints, *, axes: Ints | None = None) -> Array:
    axes = distinct_axes(axes or range(x.ndim), x.ndim)
    if len(shape) != len(axes) or min(shape, default=0) < 0:
        raise ValueError(f"the shape {shape} does not fit the axes {axes}")
    wanted = dict(zip(axes, shape, strict=True))
    sizes = [wanted.get(axis, size) for axis, size in enumerate(x.shape)]
    cropped = x[*map(_middle, x.shape, sizes), ...]
    if list(cropped.shape) == sizes:
        return cropped
    check_fits(sizes, x.dtype)
    y = xp.full(sizes, "", x.dtype) if x.dtype.kind == "O" else xp.zeros(sizes, x.dtype)
    y[*map(_middle, sizes, x.shape)] = cropped
    return y


def _middle(size: int, length: int) -> slice:
    start = max(size - length, 0) // 2
    return slice(start, start + length)


@op("ImageDecoder", host=True)
def decode_image(xp: ArrayModule, stream: HostArray, *, pixel_format: str) -> HostArray:
    check_choice("pixel_format", pixel_format, ("RGB", "BGR", "Grayscale"))
    if stream.ndim != 1 or stream.dtype != np.uint8:
        raise ValueError("the encoded stream must be a list of uint8")
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError("decoding images needs Pillow: pip install pillow") from error
    is_grey = pixel_format == "Grayscale"
    try:
        with Image.open(io.BytesIO(stream.tobytes()), formats=_FORMATS) as file:
            # Pillow would clip 16-bit greys to 255, where it takes the high byte of colours.
            is_deep = file.mode.startswith("I")
            image = Image.fromarray((np.asarray(file) >> 8).astype(np.uint8)) if is_deep else file
            pixels = np.atleast_3d(np.array(image.convert("L" if is_grey else "RGB")))
    except (OSError, SyntaxError, ValueError):  # ONNX asks for an empty result, not an error.
        return np.empty((0, 0, 1 if is_grey else 3), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
