"""Compare the real models on OpenVINO with our CPU path, in both orders. None may have a culprit.

python -m benchmarks.openvino_agreement [NAME ...]
"""

from __future__ import annotations

import sys
from collections import Counter

import numpy as np

import onnxscope as ox
from benchmarks.make_models import CACHE, build

MODELS = ("minilm", "resnet50", "distilgpt2", "whisper-tiny-encoder", "piper", "resnet50-qdq")


def main(names: list[str]) -> int:
    print(ox.devices()["openvino"])
    culprits = 0
    for name in names or MODELS:
        path, inputs = build(name, CACHE), dict(np.load(CACHE / name / "inputs.npz"))
        sides = [ox.record(path, inputs, device=device) for device in ("openvino", "cpu")]
        for actual, expected in (sides, sides[::-1]):
            comparison = ox.compare(actual, expected)
            verdicts = Counter(finding.verdict for finding in comparison.findings)
            print(
                f"{name:21} {actual.device:9} ok={comparison.ok!s:6} {dict(verdicts)}", flush=True
            )
            culprits += len(comparison.culprits)
    return int(culprits > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
