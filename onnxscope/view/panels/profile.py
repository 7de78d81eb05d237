"""The Profile tab: where the time and the memory of all that has been computed went."""

from __future__ import annotations

from collections.abc import Callable

from onnxscope.errors import InputError
from onnxscope.text import bytes_text, count, printable
from onnxscope.view.panels.costs import GROUPINGS, Cost, Costs, Ledger
from onnxscope.view.panels.listing import Column, Listing, Sort
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage
from onnxscope.view.wording import seconds_text, share_text

_TIME = "A Loop, If, Scan or call has none of its own: the nodes inside it have their rows."
_MEMORY = "The size of the results, summed over all runs."


class Profile:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._grouping = GROUPINGS[0]
        self._costs: Costs | None = None

    def tally(self) -> int:
        return 0

    def group_by(self, grouping: str) -> None:
        if grouping not in GROUPINGS:
            raise InputError(f"The profile groups by node, operator or scope, not {grouping!r}.")
        self._grouping = grouping

    def listing(self, scene: Scene) -> Listing[Cost]:
        journal, node = self._stage.running()[0].journal, self._stage.node
        if self._costs is None or self._costs.journal is not journal:
            self._costs = Costs(journal)
        costs, grouping = self._costs, self._grouping
        costs.catch_up()
        ledger = costs.ledgers[grouping]
        columns = _columns(grouping, ledger, costs.total) if costs.total else []
        return Listing(
            items=ledger.costs,
            columns=columns,
            epoch=(ledger, ledger.revisions, len(columns)),
            choose=lambda cost: self._stage.reveal(cost.slowest),
            selected=costs.number_of(grouping, node) if node else None,
            noun=grouping,
            empty="No node has run yet. Step or run, and their time and memory show here.",
            sort=Sort("time", descending=True),
            note=_totals(costs),
            extras={"groupings": list(GROUPINGS), "grouping": grouping, "peak": _peak(costs)},
        )


def _columns(grouping: str, ledger: Ledger, total: Cost) -> list[Column[Cost]]:
    """Leave out those that would say the same in every row."""

    def figure(
        title: str,
        of: Callable[[Cost], float],
        text: Callable[[float], str],
        most: float,
        hint: str,
    ) -> Column[Cost]:
        def bar(cost: Cost) -> tuple[float, str]:
            return of(cost) / (most or 1), share_text(of(cost), of(total))

        return Column(title, "number", 128, lambda cost: text(of(cost)), of, bar, hint)

    columns: list[Column[Cost]] = [Column(grouping, "name", 3, lambda cost: cost.name)]
    if grouping == "node":
        columns.append(Column("operator", "text", 104, lambda cost: cost.slowest.operator))
    if total.runs > len(ledger.costs) or grouping != "node":
        columns.append(Column("steps", "number", 68, lambda c: f"{c.runs:,}", lambda c: c.runs))
    columns += [
        figure("time", lambda cost: cost.seconds, seconds_text, ledger.most_seconds, _TIME),
        figure("memory", lambda cost: cost.size, bytes_text, ledger.most_size, _MEMORY),
    ]
    if total.compile_seconds:
        columns.append(
            Column(
                "compiling",
                "number",
                84,
                lambda cost: seconds_text(cost.compile_seconds),
                key=lambda cost: cost.compile_seconds,
                hint="Spent once, on building kernels. It is no part of the time.",
            )
        )
    if len(total.devices) > 1:
        columns.append(Column("device", "text", 92, _devices))
    if total.note:
        hint = "Why it did not run on the device that was asked for."
        columns.append(Column("note", "text", 2, lambda cost: printable(cost.note), hint=hint))
    return columns


def _devices(cost: Cost) -> str:
    return printable(", ".join(sorted(cost.devices)))


def _totals(costs: Costs) -> str:
    if (total := costs.total) is None:
        return ""
    steps = count(total.runs, "step") + " so far" * (not costs.journal.ended)
    took = f"took {seconds_text(total.seconds)}" if total.seconds else "ran, untimed,"
    compiling = f" Compiling took {seconds_text(total.compile_seconds)} more."
    return f"{steps} {took} on {_devices(total)}.{compiling * bool(total.compile_seconds)}"


def _peak(costs: Costs) -> dict[str, object] | None:
    if (node := costs.live.peak_node) is None:
        return None
    return {
        "size": bytes_text(costs.live.peak),
        "label": node.label,
        "node": node.id,
        "weights": bytes_text(costs.weights),
    }
