"""Which function computes which version of an operator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]
HostRule: TypeAlias = bool | Callable[[Mapping[str, Any]], bool]
_Function = TypeVar("_Function", bound=Callable[..., Any])

ML = "ai.onnx.ml"
PREVIEW = "ai.onnx.preview"
TRAINING = "ai.onnx.preview.training"
MICROSOFT = "com.microsoft"

REVIEWED_OPSETS = {"": 29, ML: 5, PREVIEW: 1, TRAINING: 1, MICROSOFT: 1}
"""The kernels were checked against the specifications up to here, and serve nothing newer."""


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str
    function: Callable[..., Any]
    since: int = 1
    parameters: tuple[str, ...] = ()
    """Those after `xp`. Inputs fill them by position, attributes by name."""
    numbers: frozenset[int] = frozenset()
    """The positions of the inputs that are handed over as Python numbers."""
    exact: bool = False
    host: HostRule = False
    typed_like: tuple[int | None, ...] | None = None


KERNELS: dict[tuple[str, str], list[Kernel]] = {}
"""By domain and operator."""


def op(
    op_type: str,
    *,
    domain: str = "",
    since: int = 1,
    numbers: Sequence[str] = (),
    exact: bool = False,
    host: HostRule = False,
    typed_like: tuple[int | None, ...] | None = None,
) -> Callable[[_Function], _Function]:
    """Register a kernel for an operator, from version `since` on.

    `numbers` names the shape-like inputs, which arrive as Python numbers and lists. An `exact`
    kernel only moves or converts data, so floats narrower than float32 are not widened for it.
    `host` keeps it off the GPU: always, or when a predicate holds for the node's attributes.

    `typed_like` is for operators that ONNX has no schema for. It gives, for each output, the
    position of the input whose dtype it takes, or None to leave it as returned. The function's
    own signature then serves as the schema, with its keyword-only parameters as the attributes.

    Two parameter names are special: `output_count` receives the number of outputs that the node
    has, and `random` a NumPy generator, seeded by the node's `seed` attribute or else by the run.
    A kernel that takes `random` runs on the host, unless its `host` predicate says otherwise.
    """

    def register(function: _Function) -> _Function:
        parameters = tuple(inspect.signature(function).parameters)[1:]
        positions = frozenset(map(parameters.index, numbers))
        on_host = host or "random" in parameters
        name = f"{function.__module__}.{function.__name__}"
        kernel = Kernel(name, function, since, parameters, positions, exact, on_host, typed_like)
        KERNELS.setdefault((domain, op_type), []).append(kernel)
        return function

    return register


def find_kernel(domain: str, op_type: str, version: int) -> Kernel | None:
    """Return the kernel for the schema whose `since_version` is `version`."""
    if version > REVIEWED_OPSETS.get(domain, 0):
        return None
    usable = (kernel for kernel in KERNELS.get((domain, op_type), ()) if kernel.since <= version)
    return max(usable, key=lambda kernel: kernel.since, default=None)
