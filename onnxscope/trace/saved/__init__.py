"""Read values that another program saved. No reader loads a pickle."""

from onnxscope.trace.saved.formats import read_iterations, read_saved

__all__ = ["read_iterations", "read_saved"]
