"""One call of a PyTorch module, captured. `arguments`, `recording` and `tensors` import PyTorch."""
