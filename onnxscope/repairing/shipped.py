"""Run a draft as its users will: from a file, in a default session of ONNX Runtime."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx

from onnxscope.errors import DeviceError
from onnxscope.model.draft import Draft
from onnxscope.repairing.errors import output_error
from onnxscope.repairing.worker import Feeds, as_fed
from onnxscope.runtime.sessions.ort_providers import onnxruntime
from onnxscope.runtime.sessions.ort_session import plain_errors
from onnxscope.text import listing, printable
from onnxscope.trace.extents import NAN, kinds_in
from onnxscope.values import BFLOAT16, Value

_FATAL = 4  # The level below which it logs nothing. Its errors are reported here.


def in_onnx_runtime(
    draft: Draft,
    original: Draft,
    samples: Iterable[Feeds],
    judge: Callable[[int, Mapping[str, Value] | str], None],
    *,
    is_random: bool,
) -> str:
    """Give `judge` each sample's outputs, or why there are none. Return what was not shown.

    A failure counts against the draft unless the original fails too, or a bfloat16 kernel lacks.
    """
    try:
        onnxruntime()
    except DeviceError:
        return "It was not tried in ONNX Runtime, which is not installed."
    graph, session, unsteady = draft.program().graph, _Session(draft), dict[str, None]()
    for place, feeds in enumerate(samples):
        try:
            outputs = session.run(fed := as_fed(graph, feeds))
            again = session.run(fed) if is_random else {}
        except (NotImplementedError, RuntimeError) as error:
            reason = printable(str(error)).rstrip(".")
            if _has_bfloat16(draft):
                return f"ONNX Runtime's CPU provider cannot run it, as it lacks bfloat16: {reason}."
            del session
            if not _runs(original, feeds):
                return f"ONNX Runtime can run neither it nor the original: {reason}."
            judge(place, f"ONNX Runtime cannot run it: {reason}.")
            return ""
        for name, other in again.items():
            if output_error(outputs[name], other) and NAN not in kinds_in([outputs[name], other]):
                unsteady[name] = None
                del outputs[name]
        judge(place, outputs)
    if unsteady:
        return f"In ONNX Runtime, {listing(unsteady)} is random, and was only checked for NaN."
    return ""


class _Session:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._session: Any = None
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # It maps weights.

    def run(self, feeds: Feeds) -> dict[str, Value]:
        runtime = onnxruntime()
        if self._session is None:
            self._draft.save(path := Path(self._folder.name, "model.onnx"))
            options = runtime.SessionOptions()
            options.log_severity_level = _FATAL
            with plain_errors():
                self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        names = [output.name for output in self._session.get_outputs()]
        given = {name: list(v) if isinstance(v, list) else v for name, v in feeds.items()}
        with plain_errors():
            return dict(zip(names, self._session.run(names, given), strict=True))

    def __del__(self) -> None:
        self._session = None
        self._folder.cleanup()


def _runs(draft: Draft, feeds: Feeds) -> bool:
    try:
        _Session(draft).run(feeds)
    except (NotImplementedError, RuntimeError):
        return False
    return True


def _has_bfloat16(draft: Draft) -> bool:
    graph = draft.program().graph
    casts = (node.attributes.get("to") for node in graph.walk())
    return onnx.TensorProto.BFLOAT16 in casts or any(x.dtype == BFLOAT16 for x in graph.tensors())
