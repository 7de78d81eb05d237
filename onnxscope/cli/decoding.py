"""`onnxscope decode`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from onnxscope.calls.decoding import decode
from onnxscope.calls.opening import opened_calls
from onnxscope.calls.result import Calls, series_of
from onnxscope.cli.commands import PRECISIONS
from onnxscope.cli.output import FINDING, FINE, INTERRUPTED, complain, say, say_json
from onnxscope.cli.running import check_output, node_json
from onnxscope.cli.settings import configured
from onnxscope.comparing import compare
from onnxscope.comparison.result import Comparison
from onnxscope.errors import InputError
from onnxscope.model.loading import load
from onnxscope.recorded import place_to_save
from onnxscope.runtime.choice import names_a_device
from onnxscope.runtime.decoder import Decoder
from onnxscope.trace.saved import read_saved
from onnxscope.values import Value

_IDS = re.compile(r"[-\d,\s]*")
_STEPS = 32


def decode_file(
    model: Path,
    prompt: str,
    steps: int | None,
    inputs: Path | None,
    device: str,
    precision: str | None,
    keep_float32: Sequence[str],
    keep: Sequence[str],
    check_cache: bool,
    against: str | None,
    allow: str | None,
    output: Path | None,
    weights: Literal["embed", "reference"],
    settings: Mapping[str, Any],
    as_json: bool,
    **shared: Any,
) -> int:
    if allow and not against:
        raise InputError("--allow is for a comparison. Pass --against too.")
    if output:
        check_output(output, model, inputs, Path(against) if against else None)
        place_to_save(output, weights)
    chosen, other = configured([device, against or "cpu"], settings)
    tokenizer = _tokenizer_beside(model)
    shared |= {"prompt": _ids(prompt, tokenizer), "inputs": _fixed(model, inputs)}
    shared |= {"keep": keep or None}
    shared["detokenize"] = tokenizer and partial(tokenizer.decode, skip_special_tokens=False)
    length, expected = steps or _STEPS, None
    if against:
        expected = _saved(against)
        if expected is None:
            expected = decode(steps=length, **_other_side(model, against, other), **shared)
            if _was_interrupted(expected, length):
                return INTERRUPTED
        length = min(steps or len(expected), len(expected))
    own: dict[str, Any] = {"device": chosen, "precision": precision, "keep_float32": keep_float32}
    calls = decode(model, steps=length, follow=expected, **own, **shared)
    if not as_json:
        say(calls)
    if output:
        calls.save(output, weights=weights)
        if not as_json:
            say(f"Saved {output}")
    if _was_interrupted(calls, length):
        return INTERRUPTED
    results: dict[str, Comparison] = {}
    if check_cache and not calls[0].error:
        results["cache"] = calls.check_cache()
    if expected:
        results["comparison"] = compare(calls, expected, allow=allow)
    is_ok = not calls[-1].error and all(result.ok for result in results.values())
    if as_json:
        judged = {name: json.loads(result.to_json()) for name, result in results.items()}
        say_json({"ok": is_ok} | _summary(calls) | {"saved": output and str(output)} | judged)
    elif results:
        say("".join(f"\n{result}\n" for result in results.values()).rstrip())
    return FINE if is_ok else FINDING


def _saved(against: str) -> Calls | None:
    calls = opened_calls(against) if _is_a_file(against) else None
    return calls if isinstance(calls, Calls) else None


def _is_a_file(against: str) -> bool:
    is_device = names_a_device(against.partition(",")[0])
    return not (is_device or against.lower() in PRECISIONS)


def _other_side(model: Path, against: str, device: object) -> dict[str, Any]:
    """It is the model on the CPU, but for the one thing that `against` names."""
    if against.lower() in PRECISIONS:
        return {"model": model, "precision": against.lower()}
    if not _is_a_file(against):
        return {"model": model, "device": device}
    if not Path(against).expanduser().exists():
        raise InputError(f"--against is {against!r}, which is no device, precision or file.")
    return {"model": Path(against)}


def _was_interrupted(calls: Calls, steps: int) -> bool:
    return len(calls) < steps and not calls[-1].error


def read_tokenizer(file: str | Path) -> Any:
    """Return the tokenizer of a tokenizer.json. It neither pads a text nor cuts it short."""
    from tokenizers import Tokenizer

    settings = json.loads(Path(file).read_bytes()) | {"padding": None, "truncation": None}
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    # Since tokenizers 1.0 only a compiled one encodes, but transformers still installs 0.x.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _tokenizer_beside(model: Path) -> Any:
    """Return None if there is none. Hubs keep it beside the model's folder "onnx"."""
    folder = model.expanduser().absolute().parent
    folders = [folder, *([folder.parent] if folder.name == "onnx" else [])]
    file = next(filter(Path.is_file, (each / "tokenizer.json" for each in folders)), None)
    if file is None:
        return None
    try:
        return read_tokenizer(file)
    except ImportError:
        return None
    except Exception as error:  # It raises nothing narrower.
        complain(f"Warning: Cannot read {str(file)!r}, so tokens have no texts: {error}")
        return None


def _ids(prompt: str, tokenizer: Any) -> list[int]:
    if _IDS.fullmatch(prompt):
        return [*map(int, re.findall(r"-?\d+", prompt))]
    if tokenizer is None:
        raise InputError(
            "--prompt is ids, such as 1,2,3. For a text, install the package tokenizers, and put "
            "the model's tokenizer.json beside it."
        )
    return list(tokenizer.encode(prompt).ids)


def _fixed(model: Path, inputs: Path | None) -> dict[str, Value] | None:
    if inputs is None:
        return None
    program = load(model, lazily=True)
    fixed, types = Decoder(program).fixed, program.graph.types
    return read_saved(inputs, inputs=fixed, outputs=None, types=types)


def _summary(calls: Calls) -> dict[str, Any]:
    error, detokenize = calls[-1].error, series_of(calls).detokenize
    return {
        "calls": len(calls),
        "tokens": calls.tokens,
        "text": detokenize(calls.tokens) if detokenize else None,
        "device": calls[0].device,
        "error": error and node_json(error.node) | {"call": len(calls) - 1, "message": str(error)},
    }
