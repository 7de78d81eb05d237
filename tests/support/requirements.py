"""Skip a test whose tool or download is missing. CI has them all, so there it fails instead."""

import os

import pytest

ON_GPU = os.environ.get("ONNXSCOPE_GPU") == "1"


def unavailable(reason):
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{reason} (CI=true, so this is not skipped)", pytrace=False)
    pytest.skip(reason)
