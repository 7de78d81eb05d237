"""What a sweep compares. It travels to the workers, so it holds only what can be pickled."""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from onnxscope.comparison.mask import MaskOption
from onnxscope.difference.tolerance import Tolerances
from onnxscope.errors import InputError
from onnxscope.model.loading import Model, Proto, load, path_of
from onnxscope.model.program import Program
from onnxscope.pytorch.capturing import is_module
from onnxscope.runtime.options import options_from


@dataclass(frozen=True, eq=False)
class Contender:
    """One side of a sweep: a model, and the options to run it with."""

    model: Model
    options: Mapping[str, Any]
    label: str
    module: Any = None
    """A module of PyTorch, which is called in the model's place."""


class Programs(NamedTuple):
    candidate: Program
    baseline: Program


@dataclass(frozen=True, eq=False)
class Job:
    """The two sides of a sweep, and how to compare them."""

    candidate: Contender
    baseline: Contender
    tolerances: Tolerances
    names: Mapping[str, str] | None
    mask: MaskOption
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def load(self) -> Programs:
        """Load both sides' models, and one that they share only once."""
        candidate, is_shared = (
            load(self.candidate.model),
            self.candidate.model is self.baseline.model,
        )
        return Programs(candidate, candidate if is_shared else load(self.baseline.model))


def contenders(model: Model, candidate: Any, baseline: Any) -> tuple[Contender, Contender]:
    if candidate is None and baseline is None:
        raise InputError("Give a candidate to try: a device, a precision or another model.")
    model = anchored(model)
    return _contender(model, candidate, "candidate"), _contender(model, baseline, "baseline")


def _contender(model: Model, given: Any, argument: str) -> Contender:
    if is_module(given):
        if argument != "baseline":
            raise InputError("A module is what an export is held to, so pass it as baseline=.")
        return Contender(model, {}, type(given).__name__, given)
    options = {"model": given} if is_model(given) else options_from(given, argument, ["model"])
    other = options.pop("model", None)
    path = path_of(other) if other is not None else None
    words = [] if other is None else [str(Path(*path.parts[-2:])) if path else "another model"]
    words += [str(options[name]) for name in ("device", "precision") if name in options]
    label = " ".join(words) or "cpu"
    return Contender(model if other is None else anchored(other), options, label)


def is_model(given: Any) -> bool:
    if isinstance(given, str):  # No device or precision is spelled with a slash or as .onnx.
        return Path(given).name != given or given.lower().endswith(".onnx")
    return isinstance(given, os.PathLike | bytes | Proto)


def anchored(model: Model) -> Model:
    """A worker has another current folder."""
    return path.absolute() if (path := path_of(model)) else model
