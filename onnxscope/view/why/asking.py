"""Put a chain on the stage, and go to its elements."""

from __future__ import annotations

from time import monotonic

from onnxscope.comparison.why import ASK_THE_TRACE, why_different
from onnxscope.errors import InputError
from onnxscope.ops.terms.query import Index
from onnxscope.trace.steps import Frames
from onnxscope.view.stage import Stage, Standpoint
from onnxscope.view.why.chain import Chain, shown_frames
from onnxscope.view.why.route import maker_of
from onnxscope.why.element import Element
from onnxscope.why.tracer import Tracer

_FIRST_SLICE, _PATIENCE = 0.15, 1.0  # Seconds.


def ask(stage: Stage, name: str, index: Index, frames: Frames) -> None:
    """Show an element's chain. In a comparison that is of its difference, where it has one."""
    cursor = stage.running()[0]
    blame, sealed, note = cursor.blame, cursor.history.sealed, ""
    element = Tracer(cursor.journal, sealed=sealed).ask(name, index, frames, cursor.position)
    if blame and stage.follows_difference:
        cursor.history.judge(monotonic() + _PATIENCE)
        if blame.steps_judged < cursor.journal.steps_done(cursor.position):
            raise InputError("The run is still being compared. Ask again in a moment.")
        try:
            difference = Chain(why_different(blame, name, index, frames, sealed=sealed))
        except InputError as error:
            note = str(error).removesuffix(ASK_THE_TRACE)
        else:
            if difference.is_there(difference.asked, cursor.position):
                return present(stage, difference)
            note = "Only the last value of this name is compared."
    elif blame and not blame.criteria.ours_is_actual:
        note = "These are the expected side's numbers, since that is the run on screen."
    return present(stage, Chain(element, note=note))


def present(stage: Stage, chain: Chain) -> None:
    """The browser asks for the rest of a chain that takes longer."""
    chain.extend(_FIRST_SLICE)
    stage.chain, chain.position = chain, stage.running()[0].position
    stage.questions += 1


def visit(stage: Stage, element: Element, above: Element | None = None) -> None:
    """Select an element, without moving the cursor. A weight shows at the node `above` it."""
    journal = stage.running()[0].journal
    frames, name = shown_frames(journal, element.frames), element.name
    if frames != element.frames:
        stage.reveal_in(frames, element.frames[len(frames)].node)
        return
    graph, node = journal.graph_of(frames), maker_of(element)
    if node is None and name in graph.weights:
        node = next(iter(graph.readers.get(name, ())), None)
        reader = above and above.frames == shown_frames(journal, above.frames) and maker_of(above)
        if above and reader and name in reader.reads:
            graph, frames, node = journal.graph_of(above.frames), above.frames, reader
    stage.go_to(Standpoint(graph, frames, node, name), "input")
    stage.focus = element.index
