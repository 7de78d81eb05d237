"""A module's arguments, by the signature of its `forward`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from inspect import Parameter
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
        bound, named = _signature(module).bind(*args, **kwargs), dict[str, Any]()
        for name, given in bound.arguments.items():
            is_spread = bound.signature.parameters[name].kind is Parameter.VAR_KEYWORD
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
    kinds = {name: each.kind for name, each in known.items()}
    places = [name for name, kind in kinds.items() if kind <= Parameter.POSITIONAL_OR_KEYWORD]
    keywords = [name for name, kind in kinds.items() if kind is Parameter.KEYWORD_ONLY]
    kwargs = {name: given.pop(name) for name in (*places, *keywords) if name in given}
    args = []
    for name in places:
        if name in kwargs and (given or kinds[name] is Parameter.POSITIONAL_ONLY):
            args.append(kwargs.pop(name))
        elif given:
            args.append(given.pop(next(iter(given))))
    if Parameter.VAR_POSITIONAL not in kinds.values():
        for name in keywords:
            if given and name not in kwargs and known[name].default is Parameter.empty:
                kwargs[name] = given.pop(next(iter(given)))
        if Parameter.VAR_KEYWORD in kinds.values():
            return args, kwargs | given
    return [*args, *given.values()], kwargs


def _signature(module: nn.Module) -> inspect.Signature:
    forward = getattr(module, "_orig_mod", module).forward
    if isinstance(forward, torch.ScriptMethod):  # It has a schema in place of a signature.
        return inspect.Signature(
            [
                Parameter(each.name, Parameter.POSITIONAL_OR_KEYWORD, default=None)
                for each in forward.schema.arguments[1:]
            ]
        )
    try:
        return inspect.signature(forward)
    except ValueError:  # A function that is written in C may have none.
        return inspect.signature(lambda *args, **kwargs: None)
