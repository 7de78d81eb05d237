"""Check a run on a runtime against the same runtime as its users run it, and find what differs."""
