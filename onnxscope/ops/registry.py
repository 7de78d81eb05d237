"""Which function computes which version of an operator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

Ints: TypeAlias = Sequence[int]
_Function = TypeVar("_Function", bound=Callable[..., Any])

REVIEWED_OPSET = 29
"""The kernels were checked against the specification up to here, and serve nothing newer."""


@dataclass(frozen=True, slots=True)
class Kernel:
    function: Callable[..., Any]
    since: int
    parameters: tuple[str, ...]
    """Those after `xp`. Inputs fill them by position, attributes by name."""
    numbers: frozenset[int]
    """The positions of the inputs that are handed over as Python numbers."""
    exact: bool

    @property
    def name(self) -> str:
        return f"{self.function.__module__}.{self.function.__name__}"


KERNELS: dict[str, list[Kernel]] = {}


def op(
    op_type: str, *, since: int = 1, numbers: Sequence[str] = (), exact: bool = False
) -> Callable[[_Function], _Function]:
    """Register a kernel for an operator of the default domain, from version `since` on.

    `numbers` names the shape-like inputs, which arrive as Python numbers and lists. An `exact`
    kernel only moves or converts data, so half-precision operands are not widened for it.
    A parameter called `output_count` receives the number of outputs that the node has.
    """

    def register(function: _Function) -> _Function:
        parameters = tuple(inspect.signature(function).parameters)[1:]
        positions = frozenset(map(parameters.index, numbers))
        kernel = Kernel(function, since, parameters, positions, exact)
        KERNELS.setdefault(op_type, []).append(kernel)
        return function

    return register


def find_kernel(op_type: str, version: int) -> Kernel | None:
    """Return the kernel for the schema whose `since_version` is `version`."""
    if version > REVIEWED_OPSET:
        return None
    usable = (kernel for kernel in KERNELS.get(op_type, ()) if kernel.since <= version)
    return max(usable, key=lambda kernel: kernel.since, default=None)
