"""Follow a node's operands back to the model's inputs, through bodies and loops."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import TypeAlias

from onnxscope.model.passing import carried, passed_in, passed_out
from onnxscope.model.program import Graph, Node
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frames, Step, innermost

_STEPS = 200

_Place: TypeAlias = tuple[str, Frames]
"""A value's name, and the run of a graph from which it is seen."""


def origins(journal: Journal, node: Node, frames: Frames) -> list[Step]:
    """Return the steps that shaped what a node reads, nearest first.

    Of a node that ran many times only the nearest run counts, so that a long loop does not hide
    the way out of it. The way ends at an input, a weight or a value that the user replaced.
    """
    return list(islice(_upstream(journal, node, frames), _STEPS))


def _upstream(journal: Journal, node: Node, frames: Frames) -> Iterator[Step]:
    waiting = deque(_sources(journal, node, frames, None))
    followed: set[tuple[Graph, str]] = set()
    listed: set[Node] = set()
    while waiting:
        name, frames = waiting.popleft()
        while frames and name in frames[-1].graph.captures:
            frames = frames[:-1]
        graph = frames[-1].graph if frames else journal.graph
        if (graph, name) in followed or journal.replacement(name, innermost(frames)):
            continue
        followed.add((graph, name))
        if (maker := graph.producers.get(name)) and (step := journal.step_of(maker, frames)):
            if maker not in listed:
                listed.add(maker)
                yield step
            waiting += _sources(journal, maker, frames, name)
        elif frames and name in graph.inputs:
            waiting += _arguments(journal, name, frames)


def _sources(journal: Journal, node: Node, frames: Frames, result: str | None) -> Iterator[_Place]:
    """Yield what one result of a node was made of or, with None, all that the node has used."""
    calls = journal.calls.get((innermost(frames), node), [])
    for call in calls[-1:]:
        inner = passed_out(node, call.graph).get(result or "")
        yield from ((name, (*frames, call)) for name in ([inner] if inner else call.graph.outputs))
    if not (node.function and result):  # A function's body tells which operands matter.
        yield from ((name, frames) for name in (node.inputs if calls else node.reads) if name)


def _arguments(journal: Journal, name: str, frames: Frames) -> Iterator[_Place]:
    """Yield where a body's input came from: the iteration before, and the node's own operand."""
    around, frame = frames[:-1], frames[-1]
    if frame.iteration and (state := carried(frame.node, frame.graph).get(name)):
        calls = journal.calls[innermost(around), frame.node]
        yield state, (*around, calls[calls.index(frame) - 1])
    if outer := passed_in(frame.node, frame.graph).get(name):
        yield outer, around
