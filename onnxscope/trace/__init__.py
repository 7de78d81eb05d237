"""What a run leaves behind: events, steps and values."""
