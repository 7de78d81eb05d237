"""`Calls`: the traces of one call after another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, overload

from onnxscope.calls.cache import checked_cache
from onnxscope.calls.file import write_series
from onnxscope.calls.series import TOKENS_SHOWN, Series, Texts
from onnxscope.calls.state import links
from onnxscope.calls.tokens import first_nan
from onnxscope.calls.verdict import CallsComparison
from onnxscope.display import Displayable
from onnxscope.errors import InputError
from onnxscope.recorded import Trace, place_to_save
from onnxscope.text import count, listing, printable
from onnxscope.writing import PathLike


class Calls(Sequence[Trace], Displayable):
    """The traces of one call after another. Get them from `decode` or `Session.calls`."""

    def __init__(self, series: Series) -> None:
        self._series = series
        self._traces = [Trace(run.journal) for run in series.runs]

    @overload
    def __getitem__(self, index: int) -> Trace: ...
    @overload
    def __getitem__(self, index: slice) -> list[Trace]: ...
    def __getitem__(self, index: int | slice) -> Trace | list[Trace]:
        return self._traces[index]

    def __len__(self) -> int:
        return len(self._traces)

    @property
    def tokens(self) -> list[int]:
        """For each call of a decoder, the next id: the one fed on, or else its top one."""
        return self._series.next_tokens()

    @property
    def dropped(self) -> int:
        """The number of earlier calls that `last` did not keep."""
        return self._series.dropped

    def with_texts(self, detokenize: Texts) -> Calls:
        """Return the same calls, which show tokens as text. `detokenize` takes a list of ids."""
        return Calls(replace(self._series, detokenize=detokenize))

    def check_cache(self) -> CallsComparison:
        """Compare each call that reads a cache with a run of the same tokens that reads none.

        It names the first call and the node at which they part or, if the loop around the model is
        at fault, the input. For state that is no decoder's, it checks only the loop.
        """
        if not self:
            raise InputError("There are no calls to check. Run the session first.")
        return checked_cache(self._series)

    def save(self, path: PathLike, *, weights: Literal["embed", "reference"] = "embed") -> None:
        """Write every call and the model to one `.onnxtrace` file, for `open_trace`.

        What calls share is written once, and so are the texts of their tokens. `weights` is as for
        `Trace.save`.
        """
        target = place_to_save(path, weights)
        if not self:
            raise InputError("There are no calls to save. Run the session first.")
        write_series(self._series, target, embed_weights=weights == "embed")

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        series = self._series
        if not self:
            yield "No calls."
            return
        yield f"{count(len(self), 'call')} of {series.title}"
        if series.dropped:
            yield f"These are the last. {series.dropped:,} before them were not kept."
        if tokens := self.tokens:
            more = " ..." * (len(tokens) > TOKENS_SHOWN)
            yield f"  tokens: {' '.join(map(str, tokens[:TOKENS_SHOWN]))}{more}"
            if series.detokenize:
                yield f"  text: {series.detokenize(tokens[:TOKENS_SHOWN])!r}{more}"
        if state := links(series.journals):
            yield f"  state: {listing(state, 2)}"
        if (number := first_nan(series.tops)) is not None:
            yield f"The logits are NaN in call {number}, so the tokens from there mean nothing."
        for number, trace in enumerate(self):
            if trace.error:
                yield f"Call {number} failed. {str(trace.error).splitlines()[0]}"


def series_of(calls: Calls) -> Series:
    """Give the other layers what the public interface does not promise."""
    return calls._series
