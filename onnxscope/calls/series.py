"""What lies behind a `Calls`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from onnxscope.calls.history import History
from onnxscope.calls.tokens import Top, top_of
from onnxscope.model.program import Program
from onnxscope.runtime.decoder import Decoder
from onnxscope.runtime.run import Run
from onnxscope.trace.journal import Journal
from onnxscope.values import to_host

Texts: TypeAlias = Callable[[list[int]], str]
TOKENS_SHOWN = 40
"""Of the first calls, when they are printed."""


@dataclass(frozen=True, eq=False)
class Series:
    """The runs of one call after another, with what they alone do not tell."""

    runs: Sequence[Run]
    starter: Program
    """The model that runs without a cache. Optimum can export one for that alone."""
    dropped: int = 0
    history: History | None = None
    """What the dropped calls have put into the cache."""
    tokens: Sequence[int] | None = None
    """The id after each call, if `decode` chose them."""
    detokenize: Texts | None = None

    @cached_property
    def journals(self) -> list[Journal]:
        return [run.journal for run in self.runs]

    @cached_property
    def decoders(self) -> list[Decoder]:
        """For each call. Calls of one model share theirs."""
        known = {program: Decoder(program) for program in {j.program for j in self.journals}}
        return [known[journal.program] for journal in self.journals]

    @cached_property
    def tops(self) -> list[Top | None]:
        return [*map(top_of, self.journals, self.decoders)]

    @property
    def title(self) -> str:
        journal = self.journals[-1]
        precision = "" if journal.options.precision is None else f" in {journal.options.precision}"
        return f"{journal.program.name} on {journal.options.device}{precision}"

    def next_tokens(self) -> list[int]:
        if self.tokens is not None:
            return list(self.tokens)
        tokens = []
        for number, top in enumerate(self.tops):
            after = slice(number + 1, number + 2)
            following = zip(self.journals[after], self.decoders[after], strict=True)
            journal, decoder = next(following, (None, None))
            if top and journal and decoder and decoder.cached(journal.feeds):
                tokens.append(int(to_host(journal.feeds[decoder.ids]).flat[0]))
            elif top:
                tokens.append(top.token)
        return tokens

    def spelled(self, token: int) -> str:
        """Return a token's id, with its text if that is known."""
        return f"{token} ({self.detokenize([token])!r})" if self.detokenize else str(token)
