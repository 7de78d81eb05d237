"""A small trained digit classifier that works in float32 and fails in float16.

`MODEL` is the float16 export, and `ORIGINAL` the float32 one. `INPUTS` holds four digits, in
float16. `EXPECTED` holds every value that ONNX Runtime computes for them in the original.
scripts/train_example.py makes all four.
"""

from pathlib import Path

__all__ = ["EXPECTED", "INPUTS", "MODEL", "ORIGINAL"]

MODEL = Path(__file__).with_name("digits-fp16.onnx")
ORIGINAL = Path(__file__).with_name("digits-fp32.onnx")
INPUTS = Path(__file__).with_name("inputs.npz")
EXPECTED = Path(__file__).with_name("expected.npz")
