"""`python -m onnxscope`, for where the script is not on the PATH."""

from onnxscope.cli import main

if __name__ == "__main__":  # A worker process imports this too.
    raise SystemExit(main())
