"""The graph pane: folding, layout and drawing."""
