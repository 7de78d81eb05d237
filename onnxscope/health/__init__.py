"""Where NaN and infinity are born in a run, and what they do to its outputs."""
