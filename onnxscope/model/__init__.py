"""From a model file to a frozen program."""
