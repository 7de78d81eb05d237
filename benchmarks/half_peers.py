"""Convert a model to float16 with another tool. It imports nothing of onnxscope.

    python half_peers.py {onnxconverter-common,autocast} MODEL INPUTS OUT

AutoCast needs an older onnx, so `repair_half` runs this in an environment of its own.
"""

import sys

import onnx


def convert(peer: str, model: str, inputs: str) -> onnx.ModelProto:
    if peer == "autocast":
        from modelopt.onnx.autocast import convert_to_mixed_precision

        options = {"keep_io_types": True, "calibration_data": inputs, "providers": ["cpu"]}
        return convert_to_mixed_precision(model, **options)
    from onnxconverter_common.float16 import convert_float_to_float16

    return convert_float_to_float16(onnx.load(model), keep_io_types=True)


if __name__ == "__main__":
    *arguments, out = sys.argv[1:]
    onnx.save(convert(*arguments), out)
