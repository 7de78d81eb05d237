"""`decode`: the greedy loop around a decoder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from onnxscope.calls.recording import Recorder, split_options
from onnxscope.calls.result import Calls
from onnxscope.calls.series import Texts
from onnxscope.calls.tokens import scores_of
from onnxscope.errors import InputError, warn
from onnxscope.model.declared import TensorType, misfit
from onnxscope.model.loading import Model, load
from onnxscope.model.program import Program
from onnxscope.progress import progress
from onnxscope.runtime.decoder import Decoder
from onnxscope.runtime.feeds import as_value
from onnxscope.runtime.options import prepare
from onnxscope.text import listing, suggestion
from onnxscope.values import HostArray, Value, freeze, from_foreign, to_host

_OWN_LOOP = (
    "To record a loop of your own, put onnxscope.Session(model) in the place of ONNX Runtime's "
    "InferenceSession, and read its calls."
)
_FIRST, _LATER = "decoder_model", "decoder_with_past_model"


def decode(
    model: Model,
    prompt: Sequence[int],
    steps: int,
    *,
    inputs: Mapping[str, Any] | None = None,
    follow: Calls | Sequence[int] | None = None,
    detokenize: Texts | None = None,
    last: int | None = None,
    **options: Any,
) -> Calls:
    """Decode `steps` tokens greedily after a list of ids, and record each call.

    It takes the decoders of onnxruntime-genai and Optimum. `inputs` are the fixed ones, such as an
    encoder's output. `follow` has the tokens to feed in the place of its own choices. `detokenize`
    turns a list of ids into text, as a tokenizer's `decode` does. The rest are `Session`'s.

    A call that fails, or Ctrl-C, ends it early with a warning; the calls so far are kept.
    """
    if isinstance(steps, bool) or not isinstance(steps, Integral) or steps < 1:
        raise InputError(f"steps is the number of tokens to decode, from 1, not {steps!r}.")
    of_engine, of_runs = split_options(options, "decode")
    decoders = [Decoder(program) for program in _programs(load(model))]
    first, later = decoders[0], decoders[-1]
    ids = _checked_ids(prompt, "The prompt", first)
    followed = _followed(follow, steps, first)
    if first.longest and (length := ids.size + steps - 1) > first.longest:
        raise InputError(
            f"A prompt of {ids.size:,} and {steps:,} steps take {length:,} positions, and "
            f"{first.program.name} has {first.longest:,}. Decode fewer. {_OWN_LOOP}"
        )
    fixed = _fixed(inputs or {}, decoders)
    engines = [prepare(each.program, **of_engine) for each in decoders]
    for engine in engines:
        engine.check()
    recorder, tokens = Recorder(engines, last, **of_runs), list[int]()
    caches: dict[str, Value] = {}
    try:
        with progress("Decoding", "token") as show:
            for step in range(steps):
                decoder, mask = later if step else first, np.ones((1, ids.size + step), int)
                new = np.array([tokens[-1:]]) if step else ids[None]
                own = {
                    name: value
                    for name, value in fixed.items()
                    if name in decoder.program.graph.inputs
                }
                feeds = decoder.inputs(new, mask, own, caches)
                journal = recorder.call(engines[-1 if step else 0], feeds).journal
                if journal.error:
                    warn(f"Call {step} failed, so decoding has ended. {journal.error}")
                    break
                chosen = followed[step : step + 1] or [scores_of(journal, decoder).argmax()]
                tokens.append(int(chosen[0]))
                renewed = (cache for cache in later.caches if not (step and cache.is_cross))
                caches |= {cache.name: to_host(journal.values[cache.present]) for cache in renewed}
                if show:
                    show(step + 1, steps)
    except KeyboardInterrupt:
        if not recorder.runs:
            raise
        warn(f"Decoding was interrupted after {len(recorder.runs) + recorder.dropped:,} calls.")
    series = recorder.series()
    return Calls(replace(series, tokens=tokens[series.dropped :], detokenize=detokenize))


def _programs(program: Program) -> list[Program]:
    """Return the model, or the two that Optimum writes for the first call and for the others."""
    decoder, path = Decoder(program), program.path
    if decoder.can_start:
        return [program]
    if path and (_FIRST in path.name or _LATER in path.name):
        is_first = _FIRST in path.name
        other = path.with_name(
            path.name.replace(*((_FIRST, _LATER) if is_first else (_LATER, _FIRST)))
        )
        if other.is_file():
            first, later = (program, load(other)) if is_first else (load(other), program)
            caches = Decoder(later).caches
            if caches and all(cache.present in first.graph.outputs for cache in caches):
                return [first, later]
    graph = program.graph
    why = (
        "It has no recognisable cache: decode needs input_ids, logits, and inputs "
        "past_key_values.* that grow into outputs present.*."
    )
    if decoder.caches and not decoder.is_understood:
        why = "Its cache has a fixed size, or its mask has more than two axes."
    elif any(cache.is_cross for cache in decoder.caches):
        why = f"It takes an encoder's caches, which only the {_FIRST}.onnx beside it can give."
    raise InputError(
        f"Cannot decode with {program.name}. {why} It takes {listing(graph.required_inputs)}, and "
        f"gives {listing(graph.outputs)}. {_OWN_LOOP}"
    )


def _checked_ids(given: Any, subject: str, decoder: Decoder) -> HostArray:
    if isinstance(given, str):
        raise InputError(
            f"{subject} is a list of ids, not text. Encode it with the model's tokenizer."
        )
    try:
        ids = np.asarray(from_foreign(given))
    except ValueError:
        ids = np.array(None)
    if not ids.size:
        raise InputError(
            f"{subject} is empty. Give at least the id that starts a sequence. {_OWN_LOOP}"
        )
    if ids.dtype.kind not in "iu" or ids.shape not in ((ids.size,), (1, ids.size)):
        raise InputError(f"{subject} is one list of ids, which are integers. {_OWN_LOOP}")
    size = decoder.vocabulary
    if outside := [int(each) for each in ids.flat if each < 0 or (size and each >= size)]:
        known = f" of {size:,} tokens" if size else ""
        raise InputError(
            f"{subject} has the id {outside[0]}, which is outside the vocabulary{known}. "
            f"{_OWN_LOOP}"
        )
    return ids.ravel()


def _followed(follow: Calls | Sequence[int] | None, steps: int, decoder: Decoder) -> list[int]:
    if follow is None:
        return []
    if isinstance(follow, Calls) and follow.dropped:
        raise InputError("follow has only its last calls. Give all the ids to feed.")
    given = follow.tokens if isinstance(follow, Calls) else follow
    ids: list[int] = (
        _checked_ids(given, "follow", decoder).tolist() if steps > 1 or len(given) else []
    )
    if len(ids) < steps - 1:
        raise InputError(f"follow has {len(ids):,} ids, and {steps:,} steps feed {steps - 1:,}.")
    return ids


def _fixed(inputs: Mapping[str, Any], decoders: Sequence[Decoder]) -> dict[str, Value]:
    """Check the inputs that stay the same. An encoder's mask that is left out hides nothing."""
    types = {name: each.program.graph.types.get(name) for each in decoders for name in each.fixed}
    if not isinstance(inputs, Mapping):
        raise InputError(f"inputs maps names to arrays, not {type(inputs).__name__}.")
    for name in inputs.keys() - types.keys():
        hint = suggestion(name, types) or f" The fixed ones are {listing(types)}."
        raise InputError(
            f"inputs has {name!r}, which decode makes itself or the model lacks.{hint}"
        )
    fixed = {
        name: as_value(given, types[name], f"Input {name!r}") for name, given in inputs.items()
    }
    states, mask = fixed.get("encoder_hidden_states"), types.get("encoder_attention_mask")
    if states is not None and isinstance(mask, TensorType):
        fixed.setdefault("encoder_attention_mask", freeze(np.ones(states.shape[:2], mask.dtype)))
    if missing := [f"{name!r}: {kind}" for name, kind in types.items() if name not in fixed]:
        raise InputError(
            f"The decoder also takes {', '.join(missing)}. Give that as a fixed input."
        )
    for name, value in fixed.items():
        if wrong := misfit(value, types[name], None, name):
            raise InputError(f"Input {name!r} has the wrong shape: {wrong}.")
    return fixed
