"""Compare two devices, precisions or models over a data set."""
