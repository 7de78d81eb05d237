"""The errors that bad models, inputs and devices surface as."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxscope.model.program import Node


class OnnxScopeError(Exception):
    """Base of every error that onnxscope raises for bad input."""


class ModelError(OnnxScopeError):
    """The model cannot be read, or is not a graph that can run."""


class InputError(OnnxScopeError):
    """An input, a saved value or an argument is missing or does not fit the model."""


class ReadError(InputError):
    """What a file held cannot be had: it has changed since, or there is no room for a copy."""


class DeviceError(OnnxScopeError):
    """The device is unknown or cannot be used on this machine."""


class NodeError(OnnxScopeError):
    """A node failed while it ran. `node` is that node."""

    def __init__(self, message: str, node: Node) -> None:
        super().__init__(message)
        self.node = node

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process gets the node without its attributes and bodies, which can hold weights.
        return type(self), (*self.args, replace(self.node, attributes={}, function=None))


class DeviceNodeError(NodeError, DeviceError):
    """A node failed because of the device that it ran on."""


class UnknownNameError(InputError, KeyError):
    """No value has this name."""

    # KeyError would print the whole message in quotes.
    __str__ = Exception.__str__


def warn(message: str) -> None:
    """Issue a warning that points at the user's own call."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("onnxscope."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def checked_items(given: Any, kind: Any, argument: str, items: str) -> list[Any]:
    """Return the items of an argument that has to be a list of one kind, or None."""
    if given is None:
        return []
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"{argument} is a list of {items}. Did you mean [{given!r}]?")
    for item in (listed := list(given)):
        if not isinstance(item, kind):
            raise InputError(f"{argument} is a list of {items}, but holds {item!r}.")
    return listed
