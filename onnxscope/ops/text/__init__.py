"""Operators over strings."""
