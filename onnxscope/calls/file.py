"""Write a series of calls as one trace file, and read it back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from onnxscope.calls.history import History
from onnxscope.calls.series import TOKENS_SHOWN, Series, Texts
from onnxscope.model.folders import MayRead
from onnxscope.model.program import Program
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.run import Run
from onnxscope.trace.file.archive import (
    TRACE,
    device_json,
    finding_damage,
    read_run,
    reading,
    run_json,
    writing,
)
from onnxscope.trace.file.container import read_json, read_values, write_json, writing_values
from onnxscope.trace.file.fields import items, malformed, row, typed
from onnxscope.trace.file.program import ProgramReader, ProgramWriter
from onnxscope.trace.file.reference import refer_to, referred_weights
from onnxscope.trace.file.values import ValueWriter
from onnxscope.trace.journal import Journal
from onnxscope.values import HostArray, Value, is_tensor, to_host


def write_series(series: Series, path: Path, *, embed_weights: bool) -> None:
    programs = [*dict.fromkeys((series.starter, *(call.program for call in series.journals)))]
    references: list[dict[str, str] | None] = []
    elsewhere: dict[int, str] = {}
    for number, program in enumerate(programs):
        reference, names = (None, {}) if embed_weights else refer_to(program, path)
        references.append(reference)
        elsewhere |= {key: f"{number}/{name}" for key, name in names.items()}
    with writing(path) as (archive, file):
        TRACE.write_manifest(archive, {"calls": len(series.runs), "weights": references})
        with writing_values(archive, file, elsewhere) as values:
            models = [ProgramWriter(program, values) for program in programs]
            members: dict[str, Any] = {f"models/{n}.json": m.json for n, m in enumerate(models)}
            for number, call in enumerate(series.journals):
                place = programs.index(call.program)
                run = run_json(call, models[place].numbers, values)
                members[f"runs/{number}.json"] = {"model": place} | device_json(call) | run
            members["calls.json"] = {
                "dropped": series.dropped,
                "history": series.history and _history_json(series.history, values),
                "tokens": series.tokens,
                "texts": [*_texts_json(series, series.detokenize)] if series.detokenize else None,
            }
        for name, content in members.items():
            write_json(archive, name, content)


def read_series(path: Path, model: Path | None = None, may_read: MayRead | None = None) -> Series:
    """`model` is where referenced weights are now. A second model is beside it."""
    with reading(path) as (archive, file, manifest):
        with finding_damage():
            length, references = typed(manifest["calls"], int), typed(manifest["weights"], list)
        sources, weights = [], dict[str, HostArray]()
        for number, reference in enumerate(references):
            moved = _beside(model, reference) if model and len(references) > 1 else model
            source, named = referred_weights(reference, path, moved, may_read)
            sources.append(source)
            weights |= {f"{number}/{name}": weight for name, weight in named.items()}
        with finding_damage():
            values = read_values(archive, file, path, weights)
            models = [
                ProgramReader(read_json(archive, f"models/{number}.json"), values, source)
                for number, source in enumerate(sources)
            ]
            runs = (typed(read_json(archive, f"runs/{n}.json"), dict) for n in range(length))
            calls = [read_run(run, run, row(models, run["model"]), values) for run in runs]
            if not (calls and all(call.ended for call in calls)):
                raise ValueError("it lacks calls, or their ends")
            found = typed(read_json(archive, "calls.json"), dict)
            return _series(found, calls, models[0].program, values)


def _beside(model: Path, reference: Any) -> Path:
    match reference:
        case {"path": str(path)}:
            return model.parent / PurePosixPath(path).name
    return model


def _series(
    found: dict[str, Any], calls: Sequence[Journal], starter: Program, values: Sequence[Value]
) -> Series:
    tokens = None if found["tokens"] is None else [*items(found["tokens"], int)]
    if (dropped := typed(found["dropped"], int)) < 0 or len(tokens or ()) > len(calls):
        raise malformed("number of dropped calls and list of tokens", [dropped, tokens])
    firsts: dict[Program, Run] = {}
    runs = [_Reopened(call) for call in calls]
    for run in runs:
        run.first = firsts.setdefault(run.journal.program, Run(run.journal))
    return Series(
        runs,
        starter,
        dropped,
        None if found["history"] is None else _read_history(found["history"], values),
        tokens,
        None if found["texts"] is None else _SavedTexts(typed(found["texts"], list)),
    )


class _Reopened(Run):
    """A call from a file. Those of one model share an engine, and so its converted weights."""

    first: Run
    """The first call of its model."""

    @cached_property
    def engine(self) -> Engine:
        return self.first.engine


def _history_json(history: History, values: ValueWriter) -> dict[str, Any]:
    arrays = {name: values.number(getattr(history, name)) for name in ("ids", "mask", "positions")}
    return arrays | {"fixed": {name: values.number(x) for name, x in history.fixed.items()}}


def _read_history(found: Any, values: Sequence[Value]) -> History:
    match found:
        case {"ids": ids, "mask": mask, "positions": positions, "fixed": dict(fixed)}:
            arrays = [row(values, number) for number in (ids, mask, positions)]
            if all(is_tensor(x) and x.ndim == 2 and x.shape == arrays[0].shape for x in arrays):
                ids, mask, positions = map(to_host, arrays)
                return History(ids, mask, positions, {n: row(values, x) for n, x in fixed.items()})
    raise malformed("history", found)


def _texts_json(series: Series, detokenize: Texts) -> Iterator[tuple[list[int], str]]:
    """Yield the text of each token that was fed or chosen, and the one that printing shows."""
    tokens = series.next_tokens()
    known = {*tokens, *(top.token for top in series.tops if top)}
    for call, decoder in zip(series.journals, series.decoders, strict=True):
        if decoder.caches and not call.error:  # An id that has failed may have no text.
            known.update(map(int, to_host(call.feeds[decoder.ids]).flat))
    # A tokenizer's text for several tokens is not always theirs joined.
    for ids in (*([token] for token in sorted(known)), tokens[:TOKENS_SHOWN]):
        yield ids, str(detokenize(ids))


class _SavedTexts:
    """Stands in for a `detokenize`. A token whose text was not saved shows as its id."""

    def __init__(self, found: list[Any]) -> None:
        self._texts: Mapping[tuple[int, ...], str] = dict(map(self._entry, found))

    def __call__(self, ids: list[int]) -> str:
        joined = "".join(self._texts.get((token,), f"<{token}>") for token in ids)
        return self._texts.get(tuple(ids), joined)

    @staticmethod
    def _entry(found: Any) -> tuple[tuple[int, ...], str]:
        match found:
            case [ids, str(text)]:
                return items(ids, int), text
        raise malformed("text of a token", found)
