"""Which of the model's outputs differ, and which could not be compared."""

from __future__ import annotations

from onnxscope.comparison.alignment.samples import agree, fit
from onnxscope.comparison.clues import Clues
from onnxscope.comparison.track import Track
from onnxscope.values import HostArray, is_float, is_tensor


class Outputs:
    def __init__(self, top: Track, clues: Clues) -> None:
        self._top, self._clues = top, clues

    def differing(self) -> list[str]:
        """An output can be a weight, which no node is there to be blamed for."""
        top = self._top
        names = top.differing | {weight.name for weight in self._clues.weights(top)}
        return [name for name in top.graph.outputs if name in names]

    def unpaired(self) -> list[str]:
        """Return our outputs that they lack, and those of their model that we lack."""
        graph, other = self._top.graph, self._top.other
        paired = {match.name for match in other.alignment.matches.values()}
        lacking = [n for n in other.graph.outputs if n not in paired] if other.graph else []
        unpaired = (*(name for name in graph.outputs if name not in other), *lacking)
        return [name for name in dict.fromkeys(unpaired) if name not in graph.weights]

    def lookalikes(self) -> dict[str, str]:
        """Return a saved value, by unpaired output, that has its shape and is none of our values.

        Content cannot pair an output that a fault has changed much, and that must not pass as `ok`.
        """
        top, found = self._top, {}
        if top.other.journal:
            return {}
        for name in self.unpaired():
            if (output := self._floats(name)) is None:
                continue
            for other in reversed(top.other.alignment.unmatched):  # Hooks save an output last.
                saved = top.other.values[other]
                fitting = is_tensor(saved) and is_float(saved.dtype) and fit(output, saved)
                if fitting and not any(agree(self._floats(n), saved) for n in top.ours):
                    found[name] = other
                    break
        return found

    def _floats(self, name: str) -> HostArray | None:
        value = self._top.our(name) if name in self._top.ours else None
        return value if value is not None and is_tensor(value) and is_float(value.dtype) else None
