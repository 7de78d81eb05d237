"""Attention in its forms, and the position embedding that goes with it."""
