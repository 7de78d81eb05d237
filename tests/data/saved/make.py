"""Write the files beside this one with the tools that own their formats.

pip install polygraphy==0.53.6 safetensors==0.8.0 torch
"""

from pathlib import Path

import numpy as np
import torch
from polygraphy.comparator import IterationResult, RunResults
from polygraphy.json import save_json
from safetensors.torch import save_file

HERE = Path(__file__).parent
DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64 complex64
bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"""

powers = torch.tensor([[1, 2, 4], [8, 16, 32]])
typed = {name: powers.float().to(getattr(torch, name)) for name in DTYPES.split()}
typed |= {"scalar": torch.tensor(7.0), "empty": torch.ones(0, 3)}
packed = torch.tensor([0x21, 0xF4], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
save_file({**typed, "float4": packed}, HERE / "typed.safetensors", metadata={"format": "pt"})

views = {"view": powers.T[1:], "expanded": torch.tensor([5]).expand(300)}
save_json([typed | views], HERE / "torch.json")
save_json([{"x": torch.ones(1, dtype=torch.complex64).conj()}], HERE / "conjugate.json")
save_json([{"x": np.float32([4, 12])}], HERE / "inputs.json")
outputs = {"c": torch.tensor([3.0, 5.0]), "y": np.float32([-3, -5])}
RunResults([("onnxrt-runner", [IterationResult(outputs, 0.1, "onnxrt-runner")])]).save(
    HERE / "outputs.json"
)
