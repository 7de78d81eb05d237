"""The tabs under the graph, as a part of the screen."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnxscope.errors import InputError
from onnxscope.view.panels.breakpoints import Breakpoints
from onnxscope.view.panels.events import Events
from onnxscope.view.panels.findings import Findings
from onnxscope.view.panels.listing import Tab
from onnxscope.view.panels.profile import Profile
from onnxscope.view.panels.stack import Stack
from onnxscope.view.panels.table import Table
from onnxscope.view.panels.values import ValueMap
from onnxscope.view.panels.why import Why
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage


class Panels:
    """The table commands go to the open tab. `first` are tabs to put before the usual ones."""

    def __init__(self, stage: Stage, first: Mapping[str, Tab]) -> None:
        self._stage, self._first = stage, first
        findings, values, events = Findings(stage), ValueMap(stage), Events(stage)
        breakpoints, why = Breakpoints(stage), Why(stage)
        self._profile, stack = Profile(stage), Stack(stage) if stage.cursor else None
        self._tabs: dict[str, Tab] = {**first, "Findings": findings, "Values": values}
        if stack:
            self._tabs |= {
                "Events": events,
                "Breakpoints": breakpoints,
                "Stack": stack,
                "Profile": self._profile,
                "Why": why,
            }
        self._tables = {title: Table(tab, stage) for title, tab in self._tabs.items()}
        self._chosen: str | None = None
        self._questions = 0
        self.commands: Commands = {
            **why.commands,
            "open_tab": self._open_tab,
            "filter": lambda query: self._table.filter(query),
            "sort_rows": lambda title: self._table.sort(title),
            "scroll_rows": lambda middle: self._table.scroll(middle),
            "choose_row": lambda number: self._table.choose(number),
            "finding": findings.visit,
            "event": events.visit,
            "watch": values.toggle_watch,
            "show_value": values.show,
            "group_profile": self._group_profile,
            "show_node": lambda node: stage.reveal(stage.pane.nodes[node]),
            "toggle_breakpoint": breakpoints.toggle,
            "add_breakpoint": breakpoints.add,
            "remove_breakpoint": breakpoints.remove,
            **({"highlight_failure": stack.toggle_highlight} if stack else {}),
        }

    def render(self, scene: Scene) -> dict[str, Any]:
        if self._questions != self._stage.questions:
            self._chosen, self._questions = "Why", self._stage.questions
            self._tables["Why"].filter("")
        return {
            "questions": self._questions,
            "tabs": [[title, self._tabs[title].tally()] for title in self._titles],
            "open": self._open,
            "table": self._table.render(scene),
        }

    @property
    def _titles(self) -> list[str]:
        cursor = self._stage.cursor
        if cursor is None:
            return [*self._first, "Values"]
        subjects = {"Findings": cursor.blame, "Why": self._stage.chain}
        return [title for title in self._tabs if subjects.get(title, True)]

    @property
    def _open(self) -> str:
        """Until the user has chosen one, the tab that has most to say."""
        if self._chosen in self._titles and self._chosen:
            return self._chosen
        cursor = self._stage.cursor
        return "Stack" if cursor and cursor.error and not cursor.blame else self._titles[0]

    @property
    def _table(self) -> Table:
        return self._tables[self._open]

    def _group_profile(self, grouping: str) -> None:
        self._profile.group_by(grouping)
        self._table.rewind()

    def _open_tab(self, title: str) -> None:
        if title not in self._titles:
            raise InputError(f"There is no tab {title!r} here.")
        self._chosen = title
