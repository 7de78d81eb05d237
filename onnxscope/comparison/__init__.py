"""Comparing two runs, and naming the node to blame."""
