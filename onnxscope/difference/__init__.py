"""How far apart two values are, and how far they may be."""
