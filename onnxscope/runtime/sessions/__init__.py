"""Other runtimes as devices: ONNX Runtime, and those that a package registers."""
