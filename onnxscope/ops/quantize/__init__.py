"""Quantized tensors: making them, computing with them, and reading packed ones."""
