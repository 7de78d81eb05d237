"""Convert a model to float16 or bfloat16, apart from what a search keeps."""
