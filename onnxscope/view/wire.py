"""Screens as JSON, where no widget carries them. `parse` in extension/src/wire.js reads it."""

from __future__ import annotations

import base64
import json


def to_json(content: object) -> bytes:
    """Return one line of ASCII."""
    return json.dumps(content, separators=(",", ":"), allow_nan=False, default=_tagged).encode()


def _tagged(data: bytes) -> dict[str, str]:
    return {"$bytes": base64.b64encode(data).decode()}
