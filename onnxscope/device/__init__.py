"""NumPy and CuPy behind one small object."""
