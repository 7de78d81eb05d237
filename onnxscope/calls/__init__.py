"""Record a model across calls that pass state on, and find the call in which it goes wrong."""
