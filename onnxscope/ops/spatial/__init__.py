"""Operators over images and signals: convolution, pooling, resizing, sampling, detection."""
