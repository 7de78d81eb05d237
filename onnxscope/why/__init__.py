"""Where one number of a run comes from."""
