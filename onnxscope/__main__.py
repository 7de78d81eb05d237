"""`python -m onnxscope`, for where the script is not on the PATH."""

from onnxscope.cli import main

raise SystemExit(main())
