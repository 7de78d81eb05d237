"""A module's arguments, by the signature of its `forward`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from onnxscope.values import HostArray, Value, compute_type, is_tensor


def named_arguments(
    module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a call's arguments by name, in the order of the signature."""
    with suppress(TypeError):  # The call says what is wrong with them.
        bound, named = _signature(module).bind(*args, **kwargs), {}
        for name, given in bound.arguments.items():
            is_spread = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            named |= given if is_spread else {name: given}
        return named
    return {"args": args, **kwargs}


def arguments_for(
    module: nn.Module, feeds: Mapping[str, Value], names: Mapping[str, str]
) -> tuple[list[Any], dict[str, Any]]:
    """Return an export's inputs as arguments: by name where `forward` has it, else in order."""
    like = next((each for each in module.parameters() if each.is_floating_point()), None)

    def as_tensor(x: HostArray) -> Any:
        tensor = torch.tensor(
            np.asarray(x, compute_type(x.dtype)), device=getattr(like, "device", None)
        )
        if not tensor.is_floating_point():
            return tensor
        return tensor.to(getattr(torch, x.dtype.name) if like is None else like.dtype)

    known, theirs = _signature(module).parameters, {ours: other for other, ours in names.items()}
    given = {
        theirs.get(name, name): as_tensor(value)
        if is_tensor(value)
        else value and [*map(as_tensor, value)]
        for name, value in feeds.items()
    }
    kwargs = {name: value for name, value in given.items() if name in known}
    unnamed = [value for name, value in given.items() if name not in known]
    args = []
    for name in known:
        if unnamed:
            args.append(kwargs.pop(name) if name in kwargs else unnamed.pop(0))
    return [*args, *unnamed], kwargs


def _signature(module: nn.Module) -> inspect.Signature:
    try:
        return inspect.signature(getattr(module, "_orig_mod", module).forward)
    except ValueError:  # A scripted module has none.
        return inspect.signature(lambda *args, **kwargs: None)
