"""What rounding could have done to each element, in the arithmetic that a run really used."""
