"""The inspector: the selected node and value."""
