"""DequantizePacked.

ONNX Runtime lacks it. Its specification is itself Python that decodes one block at a time, and
`onnx.reference` follows that, so here it can serve as the oracle.
"""

import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxscope as ox
from tests.support.models import single
from tests.support.oracle import assert_same, run

# The schema's table: identifier, name, elements and bytes of a block.
FORMATS = re.findall(
    r"\| (gguf:\w+) \| \w+ \| (\d+) \| (\d+) \|", onnx.defs.get_schema("DequantizePacked").doc
)


def assert_decodes(format, elements, size, blocks, device="cpu", **attributes):
    x = np.random.default_rng(0).integers(0, 256, blocks * size, np.uint8)
    options = {"opset": 29, "format": format, "shape": [blocks, elements], **attributes}
    model, feeds = single("DequantizePacked", [x], **options)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
    (result,) = run("DequantizePacked", [x], device, **options)
    assert_same(result, expected, (0, 0))
    zeros = expected == 0
    assert_same(np.signbit(result[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize(("format", "elements", "size"), FORMATS)
def test_random_blocks(format, elements, size):
    assert_decodes(format, int(elements), int(size), blocks=32_768 // int(elements))


@pytest.mark.parametrize("blocks", [0, 5])
@pytest.mark.parametrize("output_dtype", [10, 11, 16])
def test_in_several_pieces(blocks, output_dtype, device, monkeypatch):
    monkeypatch.setattr("onnxscope.ops.quantize.gguf._ELEMENTS_AT_ONCE", 64)
    assert_decodes("gguf:q4_1", 32, 20, blocks, device, output_dtype=output_dtype)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"format": "Q4_0"}, "the format 'Q4_0' is unknown"),
        ({"shape": [2, 16]}, "no rows of whole blocks of 32"),
        ({"shape": [64]}, r"must be u8\[36\], but is u8\[18\]"),
        ({"output_dtype": 7}, "output_dtype must be a float"),
    ],
)
def test_errors(attributes, cause):
    attributes = {"format": "gguf:q4_0", "shape": [32], **attributes}
    with pytest.raises(ox.NodeError, match=cause):
        run("DequantizePacked", [np.zeros(18, np.uint8)], opset=29, **attributes)
