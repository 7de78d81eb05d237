"""ONNX Runtime's own operators, as optimised models and exports of language models hold them.

ONNX has no schemas for these, so each function's signature and defaults stand in for one.
"""
