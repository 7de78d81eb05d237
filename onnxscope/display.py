"""The one way from results to the widget. It imports Jupyter only when something is shown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxscope.jupyter.widget import Widget


def show(model_or_result: Any) -> Widget:
    """Return the widget for a model, or for any result, such as a `Trace` or a `Repair`."""
    from onnxscope.jupyter.widget import Widget

    return model_or_result if isinstance(model_or_result, Widget) else Widget(model_or_result)


class Displayable:
    """Shows as the widget when it ends a notebook cell."""

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if isinstance(self, Sequence) and not self:  # There is no run to show; IPython prints it.
            return None
        try:
            widget = show(self)
        except ImportError:  # A bare server has no widgets; IPython then prints the repr.
            return None
        return widget._repr_mimebundle_(**options)
