"""The ai.onnx.ml domain: classical models and their preprocessing, all on the host.

Its specification is thin. Where it is silent, these kernels keep to ONNX Runtime's conventions,
which the exporters were written against.
"""
