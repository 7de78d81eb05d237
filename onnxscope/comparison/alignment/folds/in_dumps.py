"""Find the folds in a dump, whose content has to show which of our nodes they took in."""

from __future__ import annotations

from collections.abc import Mapping

from onnxscope.comparison.alignment.content import MARGIN
from onnxscope.comparison.alignment.folds.evidence import (
    departure,
    differ,
    earlier_partner,
    is_movable,
    is_rather,
    scaled_by,
    spoils,
    unpair_before,
)
from onnxscope.comparison.alignment.folds.replay import Replay, Trial
from onnxscope.comparison.alignment.pairs import Match
from onnxscope.comparison.alignment.samples import (
    deviation,
)
from onnxscope.comparison.alignment.side import ACTIVATIONS
from onnxscope.model.program import Node
from onnxscope.values import HostArray

_DUMP_REACH = 8  # How many nodes before a scaling the values may have taken it in.


def unfold_dump(replay: Replay) -> tuple[set[str], set[str]]:
    """Unpair what has taken in a scaling that the dump lacks. Return that, and the weights near it.

    An edited value also differs without consequence, so the difference has to be that scaling.
    """
    side, matches = replay.side, replay.matches
    lacking = (
        node
        for node in side.graph.nodes
        if any(n not in matches for n in (*node.reads, *node.outputs) if n in side.graph.producers)
    )
    scalings = {
        node: source
        for node in lacking
        if (source := scaled_by(side, node))
        and not (source in matches and node.outputs[0] in matches)
    }
    near, front = set[str](), set(scalings.values())
    for _ in range(_DUMP_REACH):
        near |= front
        nodes = filter(None, map(side.graph.producers.get, front))
        front = {read for node in nodes for read in node.reads} - near

    unfolded: set[str] = set()
    for name in filter(near.__contains__, reversed([*side.graph.producers])):
        if start := departure(replay, name):
            unfolded |= _unfold_saved(replay, Trial(replay, name, *start), name, scalings)
    readers = (reader for node in scalings for reader in side.readers[node.outputs[0]])
    return unfolded, near.union(*(reader.reads for reader in readers))


def _unfold_saved(
    replay: Replay, trial: Trial, latest: str, scalings: Mapping[Node, str]
) -> set[str]:
    """Follow a rescaled value to the scaling that explains it. `latest` is the last saved one."""
    for name in trial:
        node, whole = replay.side.graph.producers[name], trial.with_ours[name]
        if source := scalings.get(node):
            carried, own = trial.with_theirs.get(source), trial.with_ours[latest]
            # A scalar can be tried on the saved value itself, past any bias that the dump lacks.
            scaled = replay.run(node, {source: own}).get(name)
            if is_rather(carried, whole, trial.with_ours.get(source)) or is_rather(
                replay.theirs(latest), scaled, own
            ):
                end = replay.matches.get(name) or earlier_partner(replay, trial, name)
                return unpair_before(replay, {name: end}, trial.with_ours.keys())
            trial.with_theirs[name] = carried  # It may have been folded along with the next.
        if (saved := replay.theirs(name)) is None:
            trial.follow(name)
        elif is_movable(replay, name) and differ(whole, saved):
            trial.with_theirs[name], latest = replay.as_operand(name, saved), name
            trial.follow(name)
        else:
            trial.drop(name)
    return set()


def unpair_activations(replay: Replay) -> None:
    """Pair a Relu's input with what a dump holds under its output's name, if that is what it is.

    A quantizer drops the Relu, and saturates instead. Their next value shows that it did so.
    """
    side, matches, moved = replay.side, replay.matches, {}
    for node in side.graph.nodes:
        if node.op_type in ACTIVATIONS and node.inputs and node.inputs[0] not in matches:
            source, name = node.inputs[0], node.outputs[0]
            if name not in matches or matches[name].by != "name" or not is_movable(replay, name):
                continue
            theirs = replay.theirs(name)
            if theirs is not None and _exceeds(replay, node, theirs):
                moved[name] = source, matches.pop(name), theirs
                matches[source] = Match(name, "quantization")
    verdicts = {n: spoils(replay, n, theirs) for n, (_, _, theirs) in moved.items()}
    for name, (source, match, _) in moved.items():
        if verdicts[name] is False or not any(verdicts.values()):
            matches[name] = match
            del matches[source]
    replay.forget(side.graph.producers if moved else ())


def _exceeds(replay: Replay, activation: Node, theirs: HostArray) -> bool:
    """Whether a tensor is nearer to what goes into the activation than to what comes out."""
    source, name = activation.inputs[0], activation.outputs[0]
    if not differ(replay.side.tensor(name), theirs):
        return False
    activated = replay.run(activation, {source: theirs}).get(name)
    return differ(activated, theirs) and (
        MARGIN * deviation(replay.made(source), theirs) < deviation(replay.made(name), theirs)
    )
