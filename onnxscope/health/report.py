"""The numerical health of one run: its births, its headroom, and the report."""

from __future__ import annotations

import math
from itertools import islice

from onnxscope.health.births import FATES, Birth, Births, is_mask
from onnxscope.health.effects import Effects
from onnxscope.health.ranges import FLOAT16_MAX, Ranges
from onnxscope.text import count, listing, printable
from onnxscope.trace.journal import Journal

_ROUNDS_TO_ZERO = 2.0**-25  # Half of the smallest float16.
_BIRTHS_SHOWN = 3
_VALUES_SHOWN = 4
_KINDS = {"nan": "NaN", "inf": "infinity"}


class Health:
    """Where NaN and infinity are born in a run, and how near its values come to float16's limits.

    Get one from `Trace.health`.
    """

    def __init__(self, journal: Journal) -> None:
        ranges = Ranges(journal)
        by_size = sorted(ranges.largest.items(), key=lambda entry: -entry[1])
        origins = Births(journal, ranges.kinds).origins() if ranges.may_have_births else []
        Effects(journal, origins, ranges.kinds).settle()
        self.births: list[Birth] = [origin.birth for origin in origins]
        """In the order of the run."""
        self.headroom = {name: FLOAT16_MAX / size if size else math.inf for name, size in by_size}
        """65504 over each value's largest finite magnitude, smallest first."""
        self.underflows = {name: size for name, size in by_size if 0 < size <= _ROUNDS_TO_ZERO}
        """The largest magnitude of each value that would be all zeros in float16."""
        self._producers = ranges.producers
        self._unseen = [
            node for node in journal.graph.walk() if node.bodies and node in journal.in_session
        ]
        self._device, self._unfinished = journal.options.device, ""
        if journal.error:
            self._unfinished = f"The run failed at {journal.error.node}"
        elif not journal.ended:
            self._unfinished = "The run has not reached its end"

    @property
    def ok(self) -> bool:
        """Whether nothing harmful is born."""
        return not any(birth.harmful for birth in self.births)

    def __repr__(self) -> str:
        lines = [self._answer()]
        if self._unfinished:
            lines.append(f"{self._unfinished}, so this covers only what was computed.")
        if self._unseen:
            lines.append(
                f"{self._device} ran {self._unseen[0]} as one, so a birth that stays inside is not "
                "seen. To look there, record with node_by_node=True."
            )
        worst_first = sorted(self.births, key=_rank)
        for birth in worst_first[:_BIRTHS_SHOWN]:
            lines += birth_lines(birth)
        if more := worst_first[_BIRTHS_SHOWN:]:
            harmful = sum(birth.harmful for birth in more)
            lines.append(f"and {len(more):,} more in .births, {harmful:,} of them harmful")
        return "\n".join(map(printable, [*lines, *self._range_lines()]))

    def _answer(self) -> str:
        if harmful := [birth for birth in self.births if birth.harmful]:
            first = min(harmful, key=_rank)
            kind = _KINDS[first.kind]
            return f"Not healthy: {kind} is born {_place(first)} and {_fate(first)}."
        found = "No harmful NaN or infinity" if self.births else "No NaN or infinity"
        if self._unseen:
            found += " outside the bodies"
        if beyond := sum(room < 1 for room in self.headroom.values()):
            return f"{found}, but {count(beyond, 'value')} would overflow float16."
        return f"{found}."

    def _range_lines(self) -> list[str]:
        least = [
            each for each in islice(self.headroom.items(), _VALUES_SHOWN) if each[1] < math.inf
        ]
        lines = ["Least headroom to float16's 65504:"] if least else []
        for name, room in least:
            maker = f", from {node.op_type}" if (node := self._producers.get(name)) else ""
            times = f"{room:,.0f}" if 100 <= room < 1e7 else f"{room:.3g}"
            lines.append(f"  {times:>7}x  {name}{maker}: reaches {FLOAT16_MAX / room:.5g}")
        if self.underflows:
            name, size = next(iter(self.underflows.items()))
            lines.append(
                f"All zeros in float16: {count(len(self.underflows), 'value')}, "
                f"such as {name} ({size:.3g})"
            )
        return lines


def _rank(birth: Birth) -> tuple[bool, int, bool]:
    """A mask is deliberate, so what goes wrong with it comes before it."""
    return not birth.harmful, FATES.index(birth.fate), is_mask(birth)


def birth_lines(birth: Birth) -> list[str]:
    what = f"{count(birth.count, 'element')} of {birth.value}, first at {list(birth.index)}"
    inside = "".join(
        f", in {frame.node}" + (f" iteration {frame.iteration:,}" if frame.node.is_loop else "")
        for frame in reversed(birth.frames)
    )
    again = f" ({birth.times:,} times in all)" if birth.times > 1 else ""
    cause = f": {birth.cause}" if birth.cause else ""
    return [
        f"{_KINDS[birth.kind]} {_place(birth)}{inside}{again}{cause}",
        f"  {what}",
        f"  It {_fate(birth)}.",
    ]


def _place(birth: Birth) -> str:
    return f"at {birth.node}" if birth.node else f"in {birth.value!r}"


def _fate(birth: Birth) -> str:
    match birth.fate:
        case "output":
            return f"reaches the output {listing(birth.outputs, 3)}"
        case "swallowed":
            return f"is swallowed by {birth.ends_at}, whose result is finite but wrong"
        case "pending":
            return "would be read by a node that has not run"
    end = f"{birth.ends_at} consumes it" if birth.ends_at else "nothing uses it"
    return f"is harmless: {end}"
