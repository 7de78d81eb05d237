"""Repair a quantized copy of a model, by putting some of the original's nodes back."""
