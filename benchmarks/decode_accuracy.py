"""Whether decoding gives ONNX Runtime's tokens, and whether planted faults get their call and node.

    python -m benchmarks.decode_accuracy [--t5 FOLDER]

The exit status is 1 if any case is wrong. FOLDER is written, with transformers below 4.58, by

    optimum-cli export onnx -m google-t5/t5-small --task text2text-generation-with-past FOLDER
"""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import onnxscope as ox
from benchmarks.make_models import CACHE, build
from benchmarks.small_decoder import Feeds, generate
from onnxscope.model.draft import Draft
from onnxscope.model.program import Program

PROMPT = [504, 3575, 282, 4649, 314]  # "The capital of France is"
SOURCE = np.array([[13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1]])  # To be translated.
STEPS, HEAD_SIZE = 32, 64
Row = tuple[str, object, object]
"""A case, what is expected, and what was found."""

_LENGTH = """cached = Shape<start = 2, end = 3>("{cache}")
    limit = Constant<value = int64[1] {{12}}>()  long = Greater(cached, limit)"""
_STALE = f"""{_LENGTH}  fresh = Not(long)  gate = Cast<to = 1>(fresh)
    [fault] planted = Mul("{{cache}}", gate)"""
_POSITION = f"""{_LENGTH}  step = Cast<to = 7>(long)  zero = Constant<value = int64 {{{{0}}}}>()
    one = Constant<value = int64 {{{{1}}}}>()  new = Size(input_ids)  local = Range(zero, new, one)
    right = Add(local, cached)  [fault] shifted = Add(right, step)
    axes = Constant<value = int64[1] {{{{0}}}}>()  planted = Unsqueeze(shifted, axes)"""
_OVERFLOW = """ones = Cast<to = 1>(attention_mask)  length = ReduceSum<keepdims = 0>(ones)
    [fault] grown = Exp(length)  unit = Div(grown, grown)  planted = Mul("{cache}", unit)"""


def planted(path: Path, cache: str, nodes: str, place: int | None = None) -> Program:
    """Return a model with some nodes before the reader of a cache, which reads their result."""
    draft = Draft.open(path)
    bodies = [each.g for node in draft.proto.graph.node for each in node.attribute]
    for graph in (draft.proto.graph, *bodies):
        readers = (node for node in graph.node if node.op_type != "Shape")
        if reader := next((node for node in readers if cache in node.input), None):
            reader.input[[*reader.input].index(cache) if place is None else place] = "planted"
            graph.node.extend(
                onnx.parser.parse_graph(f"g () => () {{{nodes.format(cache=cache)}}}").node
            )
            return draft.program()
    raise LookupError(cache)


def first(comparison: ox.Comparison, *, of_input: bool = False) -> object:
    """Return the call of the first culprit, with its node or its input."""
    print(comparison, file=sys.stderr)
    for culprit in comparison.culprits:
        return culprit.call, culprit.value if of_input else culprit.node.name
    return "ok" if comparison.ok else "not ok"


def in_a_loop(path: Path, spoil: Callable[[int, Feeds], Feeds]) -> object:
    session = ox.Session(path)
    with suppress(ox.NodeError):
        generate(session, PROMPT, 12, spoil, HEAD_SIZE)
    return first(session.calls.check_cache(), of_input=True)


def smollm2() -> Iterator[Row]:
    for name in ("smollm2-int4", "smollm2"):
        path = build(name, CACHE)
        yield f"{name}: cache", "ok", first((calls := ox.decode(path, PROMPT, STEPS)).check_cache())
        on_ort = ox.decode(path, PROMPT, STEPS, device="ort", keep=[])
        yield f"{name}: cache on ORT", "ok", first(on_ort.check_cache())
    tokens = generate(onnxruntime.InferenceSession(path), PROMPT, STEPS, head_size=HEAD_SIZE)
    yield "smollm2: tokens", True, calls.tokens == tokens
    key, other = "past_key_values.12.key", "past_key_values.13.key"
    for fault, model, call in (
        ("stale cache", planted(path, key, _STALE), 9),
        ("position", planted(path, key, _POSITION, 9), 9),
        ("swapped caches", planted(path, key, f'[fault] planted = Identity("{other}")'), 1),
    ):
        yield (
            f"smollm2: {fault}",
            (call, "fault"),
            first(ox.decode(model, PROMPT, 12).check_cache()),
        )
    expected = ox.decode(model := planted(path, key, _OVERFLOW), PROMPT, 10)
    kept = ["*layernorm*", "*down_proj*"]  # The model's own activations are near the limit.
    half = ox.decode(model, PROMPT, 10, follow=expected, precision="float16", keep_float32=kept)
    yield "smollm2: overflow", (7, "fault"), first(ox.compare(half, expected))
    seen: list[object] = []
    spoilers: dict[str, tuple[int, str, Callable[[int, Feeds], Feeds]]] = {
        "stale cache": (7, key, lambda n, f: seen.append(f[key]) or {key: seen[min(n, 6)]}),
        "mask": (4, "attention_mask", lambda n, f: {"attention_mask": f["attention_mask"][:, :8]}),
        "swapped caches": (1, key, lambda n, f: {key: f[other], other: f[key]}),
    }
    for fault, (call, name, spoil) in spoilers.items():
        yield f"smollm2's loop: {fault}", (call, name), in_a_loop(path, spoil)


def t5(folder: Path) -> Iterator[Row]:
    path, mask = folder / "decoder_model_merged.onnx", np.ones_like(SOURCE)
    encoder = onnxruntime.InferenceSession(folder / "encoder_model.onnx")
    (states,) = encoder.run(None, {"input_ids": SOURCE, "attention_mask": mask})
    fixed = {"encoder_hidden_states": states, "encoder_attention_mask": mask}
    uncached, tokens = onnxruntime.InferenceSession(folder / "decoder_model.onnx"), [0]
    for _ in range(STEPS):
        (logits,) = uncached.run(["logits"], {"input_ids": np.array([tokens]), **fixed})
        tokens.append(int(logits[0, -1].argmax()))
    for name, file in (("merged", path), ("two files", folder / "decoder_with_past_model.onnx")):
        calls = ox.decode(file, [0], STEPS, inputs=fixed)
        yield f"t5, {name}: tokens", True, calls.tokens == tokens[1:]
        yield f"t5, {name}: cache", "ok", first(calls.check_cache())
    key, other = "past_key_values.2.decoder.key", "past_key_values.3.decoder.key"
    for fault, nodes, call in (
        ("stale cache", _STALE, 13),
        ("swapped caches", f'[fault] planted = Identity("{other}")', 1),
    ):
        calls = ox.decode(planted(path, key, nodes), [0], 16, inputs=fixed)
        yield f"t5, merged: {fault}", (call, "fault"), first(calls.check_cache())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--t5", type=Path, metavar="FOLDER")
    folder, wrong = parser.parse_args().t5, 0
    warnings.simplefilter("ignore")
    print("| Case | Expected | Found |\n|---|---|---|")
    for rows in (smollm2(), t5(folder) if folder else ()):
        for case, expected, found in rows:
            wrong += expected != found
            print(f"| {case} | {expected} | {found} |", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
