"""The choice of models, bugs and exporters, for the benchmarks that go through the export bugs."""

from __future__ import annotations

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from benchmarks import export_bugs, real_export_bugs
from benchmarks.export_case import Case
from benchmarks.exports import EXPORTERS, MODELS

SMALL = "small"
"""The name that stands for all the small models."""


class Selection(NamedTuple):
    models: list[str]
    """The real models."""
    bugs: list[str]
    exporters: list[str]

    def cases(self) -> Iterator[tuple[str, Case]]:
        """Yield the label and the case of each bug. A case lasts until the next is asked for."""
        for name, exporter in itertools.product(self.bugs, self.exporters):
            label = f"{name} | {exporter}"
            if name in export_bugs.BUGS:
                with tempfile.TemporaryDirectory() as folder:
                    yield label, export_bugs.build(name, exporter, Path(folder))
            else:
                with real_export_bugs.planted(name, exporter) as case:
                    yield label, case


def select(description: str) -> Selection:
    """Return what the command line chooses."""
    names = [SMALL, *MODELS]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--bug", action="append", help="a name or a glob; default: all")
    parser.add_argument("--exporter", action="append", choices=EXPORTERS, help="default: both")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(names)):
        parser.error(f"unknown models: {', '.join(unknown)}")
    owners = dict.fromkeys(export_bugs.BUGS, SMALL)
    owners |= {bug: model for bug, (model, _) in real_export_bugs.BUGS.items()}
    offered = [bug for bug, model in owners.items() if model in arguments.names]
    patterns = arguments.bug or ["*"]
    for pattern in patterns:
        if not any(fnmatch(bug, pattern) for bug in offered):
            parser.error(f"no bug matches {pattern!r}; there are: {', '.join(offered)}")
    bugs = [bug for bug in offered if any(fnmatch(bug, pattern) for pattern in patterns)]
    models = [model for model in MODELS if any(owners[bug] == model for bug in bugs)]
    return Selection(models, bugs, arguments.exporter or list(EXPORTERS))
