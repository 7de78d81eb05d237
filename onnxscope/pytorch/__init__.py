"""One call of a PyTorch module, captured.

`arguments`, `lines`, `recording` and `tensors` import PyTorch.
"""
