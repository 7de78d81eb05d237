"""A small trained digit classifier that works in float32 and fails in float16.

`MODEL` is the float16 export. `INPUTS` holds four digits. `EXPECTED` holds every value that
ONNX Runtime computes for them in the float32 original. scripts/train_example.py makes all three.
"""

from pathlib import Path

__all__ = ["EXPECTED", "INPUTS", "MODEL"]

MODEL = Path(__file__).with_name("digits-fp16.onnx")
INPUTS = Path(__file__).with_name("inputs.npz")
EXPECTED = Path(__file__).with_name("expected.npz")
