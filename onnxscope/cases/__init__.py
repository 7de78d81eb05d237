"""The cases of ONNX's backend test suite, by name."""
