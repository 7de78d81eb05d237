"""Whether our kernels on a GPU agree with the same ones on the CPU, in each precision.

    python -m benchmarks.gpu_accuracy [--device cuda:0] [NAME]...

Run it again with CUPY_TF32=1 for TF32. The exit status is 1 if a comparison has a culprit.
"""

from __future__ import annotations

import argparse
import sys

import numpy as np

import onnxscope as ox
from benchmarks.make_models import BUILDERS, CACHE, build


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(BUILDERS), metavar="NAME")
    parser.add_argument("--device", default="cuda:0")
    arguments = parser.parse_args()
    print("| Model | Precision | Culprits, each way | Worst local error | Output error | Report |")
    print("|---" * 6 + "|")
    blamed = 0
    for name in arguments.names:
        path = build(name, CACHE)
        inputs = dict(np.load(path.with_name("inputs.npz")))
        for precision in (None, "float16", "bfloat16"):
            on_gpu, on_cpu = (
                ox.record(path, inputs, device=device, precision=precision)
                for device in (arguments.device, "cpu")
            )
            both = ox.compare(on_cpu, on_gpu), ox.compare(on_gpu, on_cpu)
            findings = both[0].findings
            cells = (
                name,
                precision or "as written",
                " and ".join(str(len(each.culprits)) for each in both),
                f"{np.nanmax([each.local_error for each in findings]):.1e}",
                f"{max(f.relative_l2 for f in findings if f.value in on_cpu.outputs):.1e}",
                str(both[0]).splitlines()[0],
            )
            print(f"| {' | '.join(cells)} |", flush=True)
            for comparison in (each for each in both if each.culprits):
                print(comparison, file=sys.stderr)
                blamed += 1
    return int(blamed > 0)


if __name__ == "__main__":
    sys.exit(main())
