"""Moving through a run, forwards and backwards."""
