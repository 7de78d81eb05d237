"""`onnxscope repair`."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnxscope.cli.output import FINDING, FINE, say, say_json
from onnxscope.cli.running import check_output
from onnxscope.cli.sweeping import executor_for, folder_or_files
from onnxscope.errors import InputError
from onnxscope.model.loading import load
from onnxscope.repairing.result import repair
from onnxscope.sweeping.job import is_model


def repair_files(
    model: Path,
    samples: Sequence[Path],
    candidate: str,
    output: Path,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    _check_target(output.expanduser(), [model, *filter(is_model, [candidate])], samples)
    with executor_for(workers, scheduler) as executor:
        result = repair(
            model, folder_or_files(samples), candidate=candidate, executor=executor, **options
        )
    if not as_json:
        say(result)  # First, so that a full disk does not take the search's answer too.
    result.save(output)
    if as_json:
        say_json(json.loads(result.to_json()) | {"saved": str(output)})
    else:
        say(f"Saved {output}" + ("" if result.ok else ", though it does not meet the goal."))
    return FINE if result.ok else FINDING


def _check_target(output: Path, models: Sequence[Path | str], samples: Sequence[Path]) -> None:
    """Refuse now what saving would refuse after the search."""
    read = [source.path for model in models for source in load(model, lazily=True).sources]
    for target in (output, Path(f"{output}.data")):
        check_output(target, *read, *samples)
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {str(target)!r}: it is not a regular file.")
    if not os.access(output.parent, os.W_OK):
        raise InputError(f"The folder {str(output.parent)!r} cannot be written to.")
