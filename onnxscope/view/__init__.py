"""What the widget shows, as SVG and plain data. Nothing here imports Jupyter."""
