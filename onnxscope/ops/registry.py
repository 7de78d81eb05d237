"""Which function computes which version of an operator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

from onnxscope.model.program import Node
from onnxscope.ops.terms.query import Rule

Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]
HostRule: TypeAlias = bool | Callable[[Mapping[str, Any]], bool]
Lacks: TypeAlias = Callable[[Mapping[str, Any]], Sequence[str]]
Trait: TypeAlias = Literal[
    "absolute_error",  # Runtimes get its result right to some decimals, however small that is.
    "approximated",  # It is a function that each runtime approximates in its own way.
    "bilinear",  # Each element of its result is a sum of products of its operands' elements.
    "constant",  # Its elements are written in its attributes.
    "discontinuous",  # The smallest change to an operand can change its result by a step.
    "finds_nan",  # Models use it to find NaN or infinity on purpose.
    "interpolates",  # It reads its operand between the elements, at rounded coordinates.
    "never_rounds",  # It moves, picks or tests elements, so its result is exact.
    "product",  # Its work is matrix products, which hardware may do in fewer bits.
    "random",
    "reads_shape",  # It reads the shape of its operand, and no element.
    "rounds_once",  # IEEE 754 fixes its result, or all but the last bit.
    "saturates",  # It gives for an infinity what it gives for any number that is large enough.
    "selects",  # It chooses among elements, tests them or ignores them, so it may drop a NaN.
    "sums_attributes",  # The terms that it adds up are in its attributes, as a forest's leaves are.
    "transform",  # A fast transform spreads its rounding over all of its result.
]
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
    sizing: frozenset[int] = frozenset()
    """The positions of the float inputs that decide the shape of a result."""
    lacks: Lacks | None = None


KERNELS: dict[tuple[str, str], list[Kernel]] = {}
"""By domain and operator."""
_TRAITS: dict[tuple[str, str], set[Trait]] = {}
RULES: dict[tuple[str, str], Rule] = {}


def op(
    op_type: str,
    *,
    domain: str = "",
    since: int = 1,
    numbers: Sequence[str] = (),
    exact: bool = False,
    host: HostRule = False,
    typed_like: tuple[int | None, ...] | None = None,
    sizing: Sequence[str] = (),
    lacks: Lacks | None = None,
    traits: Sequence[Trait] = (),
    terms: Rule | None = None,
) -> Callable[[_Function], _Function]:
    """Register a kernel for an operator, from version `since` on.

    `numbers` names the shape-like inputs, which arrive as Python numbers and lists. An `exact`
    kernel only moves or converts data, so floats narrower than float32 are not widened for it.
    `host` keeps it off the GPU: always, or when a predicate holds for the node's attributes.
    `sizing` names the float inputs that decide a shape, which no `precision` rounds. `lacks` names
    those of a node's attributes whose values the kernel does not serve, so that another is chosen.

    `traits` tell the rest of the package about the operator, and `terms` is its rule for `why`.
    Both hold for all its versions.

    `typed_like` is for operators that ONNX has no schema for. It gives, for each output, the
    position of the input whose dtype it takes, or None to leave it as returned. The function's
    own signature then serves as the schema, with its keyword-only parameters as the attributes.

    Three parameter names are special: `output_count` receives the number of outputs that the node
    has, `memo` the engine's `Memo` for work on weights, and `random` a NumPy generator, seeded by
    the node's `seed` attribute or else by the run. A kernel that takes `random` runs on the host,
    unless its `host` predicate says otherwise.
    """

    def register(function: _Function) -> _Function:
        parameters = tuple(inspect.signature(function).parameters)[1:]
        plain, sizes = (frozenset(map(parameters.index, names)) for names in (numbers, sizing))
        on_host = host or "random" in parameters
        name = f"{function.__module__}.{function.__name__}"
        kernel = Kernel(
            name, function, since, parameters, plain, exact, on_host, typed_like, sizes, lacks
        )
        KERNELS.setdefault((domain, op_type), []).append(kernel)
        _TRAITS.setdefault((domain, op_type), set()).update(traits)
        if terms:
            RULES[domain, op_type] = terms
        return function

    return register


def has_trait(node: Node, trait: Trait) -> bool:
    return trait in _TRAITS.get((node.domain, node.op_type), ())


def find_kernel(domain: str, op_type: str, version: int) -> Kernel | None:
    """Return the kernel for the schema whose `since_version` is `version`."""
    if version > REVIEWED_OPSETS.get(domain, 0):
        return None
    usable = (kernel for kernel in KERNELS.get((domain, op_type), ()) if kernel.since <= version)
    return max(usable, key=lambda kernel: kernel.since, default=None)
