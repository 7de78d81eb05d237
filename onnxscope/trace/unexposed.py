"""What a runtime makes of a model that it gets as its users give it: unexposed, and optimised.

A trace has every value, and so a run in which the runtime could fuse nothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnxscope.model.program import Node
from onnxscope.values import Value


@dataclass(frozen=True)
class Optimization:
    """What an optimiser does to the nodes that it gets wrong, as far as the runtime tells."""

    level: str | None = None
    """The lowest optimisation level at which they go wrong."""
    operators: tuple[str, ...] = ()
    """Those that it makes of them."""
    optimizers: tuple[str, ...] = ()
    """Those that have to be disabled."""
    workaround: str = ""
    """A line of Python that avoids the fault."""
    cause: str = ""
    """A sentence on how one of the `operators` is known to go wrong."""


@dataclass(frozen=True, eq=False)
class Miscompilation:
    """A few nodes that are wrong, or fail, as a model of their own on the trace's values."""

    nodes: tuple[Node, ...]
    """In running order, and all of one graph."""
    value: str
    """Their wrong result, or their last one if they fail."""
    results: Mapping[str, Value] = field(default_factory=dict)
    """What the runtime gave for each output of that model."""
    failure: str = ""
    worst_index: tuple[int, ...] | None = None
    tolerance: float = 0.0
    optimization: Optimization = Optimization()
    saturates: bool = False
    """Whether the cause is the processor's integer arithmetic, for which no node is blamed."""

    @property
    def node(self) -> Node:
        """The one that makes `value`."""
        return next(node for node in self.nodes if self.value in node.outputs)


@dataclass(frozen=True, eq=False)
class Unexposed:
    """How the unexposed run differs from its trace. With nothing in it, it does not."""

    failure: str = ""
    outputs: Mapping[str, Value] = field(default_factory=dict)
    """The outputs that are not equal to the trace's."""
    differing: Sequence[str] = ()
    """Those of them that are beyond the tolerance."""
    miscompilations: Sequence[Miscompilation] = ()
    economies: Sequence[tuple[str, str]] = ()
    """The scope and the format of each way in which it computes more coarsely than it was asked."""
