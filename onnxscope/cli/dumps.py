"""Compare two sets of saved values. With no model, it can say which differ, but not why."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxscope.cli.output import FINDING, FINE, say, say_json
from onnxscope.comparison.tables import strict
from onnxscope.difference.metrics import flat, measure
from onnxscope.difference.tolerance import Tolerances
from onnxscope.errors import InputError
from onnxscope.text import count, listing, printable
from onnxscope.trace.saved import read_saved
from onnxscope.values import describe

_SHOWN = 10


def compare_dumps(
    actual: Path, expected: Path, tolerances: Tolerances, names: Mapping[str, str], as_json: bool
) -> int:
    ours, theirs = (read_saved(path, inputs=(), outputs=()) for path in (actual, expected))
    theirs = {names.get(name, name): value for name, value in theirs.items()}
    if len(ours) == len(theirs) == 1:
        theirs = dict(zip(ours, theirs.values(), strict=True))
    if not (shared := [name for name in ours if name in theirs]):
        raise InputError(f"No name is on both sides: {listing(ours)} against {listing(theirs)}.")
    rows: list[dict[str, Any]] = []
    for name in shared:
        pair = ours[name], theirs[name]
        dtypes = flat(pair[0]).dtype, flat(pair[1]).dtype
        if (
            found := measure(*pair, tolerances.at(tolerances.allowed, dtypes, many_nodes=True))
        ).off:
            types = {"actual": describe(pair[0]), "expected": describe(pair[1])}
            rows.append({"value": name, "total_error": found.error, **types})
    if as_json:
        differing = [{key: strict(cell) for key, cell in row.items()} for row in rows]
        say_json({"ok": not rows, "compared": len(shared), "differing": differing})
        return FINDING if rows else FINE
    others = len(ours.keys() ^ theirs.keys())
    say(f"Compared {count(len(shared), 'value')} ({others:,} on one side only): {len(rows):,} off.")
    for row in rows[:_SHOWN]:
        types_text = " against ".join(dict.fromkeys((row["actual"], row["expected"])))
        say(f"  {row['total_error']:9.2g}  {printable(row['value'])}: {types_text}")
    if rows:
        say("To name the node at fault, compare each with the model.")
    return FINDING if rows else FINE
