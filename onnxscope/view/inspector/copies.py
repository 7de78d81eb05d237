"""The values that Copy hands to Python. Each has a random key, so none can pass for another.

An expression such as `trace['y']` would not do: a result need not have a name, a name can be given
to another run, and a debugger moves on.
"""

from __future__ import annotations

import secrets
import sys
from typing import Any
from weakref import WeakValueDictionary

from onnxscope.errors import InputError
from onnxscope.values import Value, for_user

_OFFERS: WeakValueDictionary[str, Offer] = WeakValueDictionary()


class Offer:
    """A value that `copied` finds by its key, for as long as this object lives."""

    def __init__(self, label: str, value: Value) -> None:
        self.key, self.value = f"{label} @{secrets.token_hex(5)}", value
        _OFFERS[self.key] = self

    @property
    def expression(self) -> str:
        return f"{package_name()}.copied({self.key!r})"


def copied(key: str) -> Any:
    """Return a value as it was on screen when it was copied. The widget's Copy writes this call."""
    if (offer := _OFFERS.get(key)) is None:
        raise InputError(
            f"No widget of this kernel holds {key!r}: it was closed, or the kernel has restarted. "
            "Copy the value again."
        )
    return for_user(offer.value)


def package_name() -> str:
    """Return what the user's code calls onnxscope. A notebook's variables are `__main__`'s."""
    variables, package = vars(sys.modules["__main__"]).copy(), sys.modules["onnxscope"]
    # IPython's `_` soon means something else.
    names = (name for name, held in variables.items() if held is package and name[:1] != "_")
    return next(names, "__import__('onnxscope')")
