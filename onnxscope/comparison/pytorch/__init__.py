"""Compare an export with the captured call of its PyTorch module."""
