"""The value in the inspector, set beside the expected one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onnxscope.comparison.finding import Finding
from onnxscope.comparison.local_result import has_local_result, local_result
from onnxscope.difference.metrics import Index
from onnxscope.values import Value, is_tensor
from onnxscope.view.inspector import items
from onnxscope.view.inspector.close_up import CloseUp
from onnxscope.view.inspector.copies import Offer
from onnxscope.view.scene import Scene


@dataclass
class Opened:
    """The value on screen. It is kept, as finding its sides can copy from a GPU or run a node."""

    name: str
    item: Value
    """Our value or, of a sequence or a map, the item that is open."""
    keys: list[Any]
    finding: Finding | None
    track: object
    errors: list[str]
    """Those that the maps can draw: none, "total", or "local" too."""
    error: str
    close_up: CloseUp | None
    offers: dict[str, Offer]
    """What Copy gives, by side."""


def open_value(name: str, item: Value, keys: list[Any], scene: Scene, error: str) -> Opened:
    """Its sides differ by the given error if that is known, and else by the total one."""
    finding, track = scene.findings.get(name), scene.track
    both = (item, None) if keys else scene.sides(name)
    errors = [] if both[1] is None else ["total"]
    if errors and finding and track and has_local_result(finding, track):
        local = _local_sides(name, both, scene) if error == "local" else both
        if local:
            both, errors = local, ["total", "local"]
    error = error if error in errors else "total"
    sides = {s: v for s, v in zip(("actual", "expected"), both, strict=True) if v is not None}
    close_up = None
    if is_tensor(item) and item.size:
        worst = _worst(finding, errors, error) if finding and not keys else None
        close_up = CloseUp(sides, worst if worst and len(worst) == item.ndim else None)
    label = items.label(name, keys)
    offers = {s: Offer(f"{s} {label}" if errors else label, value) for s, value in sides.items()}
    return Opened(name, item, keys, finding, track, errors, error, close_up, offers)


def _worst(finding: Finding, errors: list[str], error: str) -> Index:
    if "local" not in errors:  # One pair of tensors has both, so go where the explanation does.
        return finding.worst_index
    return finding.local_index if error == "local" else finding.total_index


def _local_sides(name: str, both: tuple[Value, Value], scene: Scene) -> tuple[Value, Value] | None:
    """Put what our node makes of the other side's inputs in the place of our value."""
    blame, track = scene.cursor and scene.cursor.blame, scene.track
    assert blame
    assert track
    ours, theirs = blame.criteria.oriented(*both)
    again = local_result(blame, track, name)
    fits = is_tensor(again) and again.shape == ours.shape
    return blame.criteria.oriented(again, theirs) if fits else None
