"""A model as Python source that rebuilds it."""
