"""The tabs that need no cursor, with all that the browser needs to sort and filter them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from onnxscope.view.panels.findings import Findings
from onnxscope.view.panels.listing import Tab
from onnxscope.view.panels.profile import Profile
from onnxscope.view.panels.stack import Stack
from onnxscope.view.panels.table import WINDOW, Table
from onnxscope.view.panels.values import ValueMap
from onnxscope.view.panels.why import Why
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage

MOST_ROWS = 4000
_SHOWN = ("cells", "across", "style")

_Goal = Callable[[Any, int], list[object]]
"""From an item and its number, the command that a click on its row stands for."""


def tables_of(stage: Stage, scene: Scene) -> Iterator[dict[str, Any]]:
    """Yield them with the one first that has most to say. The profile has one for each grouping."""

    def table(title: str, tab: Tab, goal: _Goal) -> dict[str, Any]:
        return {"title": title, "tally": tab.tally(), **_whole(tab, goal, stage, scene)}

    cursor = stage.cursor
    if cursor and cursor.blame:
        yield table("Findings", Findings(stage), lambda _, number: ["finding", number])
    if cursor and cursor.error:
        yield table("Stack", Stack(stage), lambda entry, _: ["show_node", entry.node.id])
    if stage.chain:
        why = table("Why", Why(stage), lambda line, _: ["link", line.depth])
        why["table"]["extras"]["why"] |= {"difference": None, "moves": None, "closes": False}
        yield why
    yield table("Values", ValueMap(stage), lambda name, _: ["show_value", name])
    if cursor:
        profile = Profile(stage)
        for grouping in profile.listing(scene).extras["groupings"]:
            profile.group_by(grouping)
            yield table("Profile", profile, lambda cost, _: ["show_node", cost.slowest.id])


def _whole(tab: Tab, goal: _Goal, stage: Stage, scene: Scene) -> dict[str, Any]:
    table, listing = Table(tab, stage), tab.listing(scene)
    first = table.render(scene)
    rows: dict[int, dict[str, Any]] = {}
    for start in range(0, min(first["total"], MOST_ROWS), WINDOW):
        table.scroll(start + WINDOW // 2)
        rows |= {row["number"]: row for row in table.render(scene)["rows"]}
    numbers = list(rows)[:MOST_ROWS]
    items = [listing.items[number] for number in numbers]
    texts = [column.text for column in listing.columns if column.kind != "number"]
    texts += filter(None, [listing.searched])
    cut = f"The report has the first {MOST_ROWS:,} rows. " * (first["total"] > MOST_ROWS)
    return {
        "table": first | {"rows": [], "actions": False, "note": cut + first["note"]},
        "noun": listing.noun,
        "rows": [
            {
                **{key: part for key, part in rows[number].items() if key in _SHOWN},
                "goal": goal(item, number),
                "words": " ".join(text(item) for text in texts).lower(),
            }
            for number, item in zip(numbers, items, strict=True)
        ],
        "orders": [
            _order([*map(column.sort_key, items)]) for column in listing.columns if listing.sorts
        ],
    }


def _order(keys: list[Any]) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__)
