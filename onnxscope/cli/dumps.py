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
from onnxscope.trace.saved import read_iterations
from onnxscope.values import Value, describe

_SHOWN = 10


def compare_dumps(
    actual: Path, expected: Path, tolerances: Tolerances, names: Mapping[str, str], as_json: bool
) -> int:
    ours, theirs = (read_iterations(path, inputs=(), outputs=()) for path in (actual, expected))
    if len(ours) != len(theirs):
        raise InputError(f"One side has {count(len(ours), 'iteration')}, and one {len(theirs):,}.")
    rows: list[dict[str, Any]] = []
    compared = others = 0
    for number, (mine, saved) in enumerate(zip(ours, theirs, strict=True)):
        paired = _paired(mine, saved, names)
        compared += len(shared := [name for name in mine if name in paired])
        others += len(mine.keys() ^ paired.keys())
        call = {"call": number} if len(ours) > 1 else {}
        for name in shared:
            if row := _difference(mine[name], paired[name], tolerances):
                rows.append({"value": name} | call | row)
    if as_json:
        differing = [{key: strict(cell) for key, cell in row.items()} for row in rows]
        say_json({"ok": not rows, "compared": compared, "differing": differing})
        return FINDING if rows else FINE
    say(f"Compared {count(compared, 'value')} ({others:,} on one side only): {len(rows):,} off.")
    for row in rows[:_SHOWN]:
        types_text = " against ".join(dict.fromkeys((row["actual"], row["expected"])))
        where = f" in call {row['call']}" if "call" in row else ""
        say(f"  {row['total_error']:9.2g}  {printable(row['value'])}{where}: {types_text}")
    if rows:
        say("To name the node at fault, compare each with the model.")
    return FINDING if rows else FINE


def _paired(
    ours: Mapping[str, Value], theirs: Mapping[str, Value], names: Mapping[str, str]
) -> dict[str, Value]:
    """Return their values by our names."""
    if len(ours) == len(theirs) == 1:
        return dict(zip(ours, theirs.values(), strict=True))
    renamed = {names.get(name, name): value for name, value in theirs.items()}
    if ours.keys().isdisjoint(renamed):
        raise InputError(f"No name is on both sides: {listing(ours)} against {listing(renamed)}.")
    return renamed


def _difference(ours: Value, theirs: Value, tolerances: Tolerances) -> dict[str, Any] | None:
    dtypes = flat(ours).dtype, flat(theirs).dtype
    found = measure(ours, theirs, tolerances.at(tolerances.allowed, dtypes, many_nodes=True))
    if not found.off:
        return None
    return {"total_error": found.error, "actual": describe(ours), "expected": describe(theirs)}
