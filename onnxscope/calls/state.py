"""Find the outputs that come back as inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from onnxscope.model.program import Graph
from onnxscope.runtime.casts import in_width, widths_in
from onnxscope.runtime.decoder import Decoder
from onnxscope.trace.journal import Journal
from onnxscope.values import Value, is_tensor, to_host

_GLANCE = 16  # Elements.


def is_same(given: Value, made: Value) -> bool:
    """Whether an input is an output, but for the type that a `precision` gives that."""
    if given is made:
        return True
    if not (is_tensor(given) and is_tensor(made) and given.shape == made.shape):
        return False
    given, made = to_host(given), to_host(made)
    if widths_in([given]) and widths_in([made]):
        made = in_width(made, given.dtype)
    if (
        given.dtype != made.dtype
        or given.flat[-_GLANCE:].tobytes() != made.flat[-_GLANCE:].tobytes()
    ):
        return False
    return bool(np.array_equal(given, made, equal_nan=bool(widths_in([given]))))


def outputs_of(call: Journal) -> dict[str, Value]:
    return {name: call.values[name] for name in call.graph.outputs if name in call.values}


def links(calls: Sequence[Journal]) -> dict[str, str]:
    """Return the output that each input of state takes: by name, or else by content."""
    named = {c.name: c.present for call in calls[-1:] for c in Decoder(call.program).caches}
    seen = Counter(
        link for earlier, later in pairwise(calls) for link in _seen(earlier, later, named)
    )
    return {name: output for (name, output), _ in reversed(seen.most_common())} | named


def recurrent_links(graph: Graph) -> dict[str, str]:
    """Return the inputs that are an RNN's first states, and the outputs that are its last ones."""
    nodes = (node for node in graph.nodes if node.op_type in ("LSTM", "GRU", "RNN"))
    pairs = (pair for n in nodes for pair in zip(n.inputs[5:], n.outputs[1:], strict=False))
    return {i: o for i, o in pairs if i in graph.required_inputs and o in graph.outputs}


def _seen(earlier: Journal, later: Journal, named: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, given in later.feeds.items():
        # What has not changed since the call before says nothing, as zeros on both sides do not.
        if name not in named and not is_same(given, earlier.feeds.get(name)):
            yield from (
                (name, out) for out, made in outputs_of(earlier).items() if is_same(given, made)
            )
