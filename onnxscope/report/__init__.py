"""HTML reports: what the screen would show, rendered in advance and put into one file."""
