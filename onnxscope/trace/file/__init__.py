"""The `.onnxtrace` format, which docs/trace-format.md describes."""
