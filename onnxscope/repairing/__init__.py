"""`repair`: write a half-precision or quantized model that keeps in float32 what it must."""
