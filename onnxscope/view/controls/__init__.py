"""The step controls and the banner."""
