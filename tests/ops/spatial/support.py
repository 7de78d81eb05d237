"""What the tests of the spatial operators share."""

import numpy as np
from hypothesis import strategies as st


def each(rank, low, high):
    return st.lists(st.integers(low, high), min_size=rank, max_size=rank)


@st.composite
def windows(draw, rank, *, dilated=True, auto_pad=True):
    """Return spatial sizes, and the attributes of a window that fits them."""
    kernel, strides = draw(each(rank, 1, 4)), draw(each(rank, 1, 3))
    attributes, dilations = {"kernel_shape": kernel, "strides": strides}, [1] * rank
    padding = draw(st.sampled_from(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if auto_pad and padding != "NOTSET":
        attributes["auto_pad"] = padding
    else:
        attributes["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    if attributes.get("auto_pad", "").startswith("SAME"):
        # There ONNX Runtime ignores or refuses dilations, and crops where strides skip elements.
        attributes["strides"] = list(map(min, strides, kernel))
    elif dilated:
        attributes["dilations"] = dilations = draw(each(rank, 1, 3))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return [span + draw(st.integers(0, 5)) for span in spans], attributes


def steps(sizes, attributes):
    """Return how many steps an explicitly padded and dilated window takes along each axis."""
    kernel, strides, dilations, pads = map(
        attributes.get, ("kernel_shape", "strides", "dilations", "pads")
    )
    return [
        (size + sum(pads[i :: len(sizes)]) - (kernel[i] - 1) * dilations[i] - 1) // strides[i] + 1
        for i, size in enumerate(sizes)
    ]


def signal(*values, dtype=np.float32):
    """One channel of one 1-D signal."""
    return np.array([[values]], dtype)
