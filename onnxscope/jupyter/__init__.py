"""The adapter between the presenter and Jupyter."""
