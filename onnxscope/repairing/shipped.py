"""Run a draft as its users will: from a file, in a default session of ONNX Runtime."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import onnx

from onnxscope.difference.outputs import output_error
from onnxscope.errors import DeviceError
from onnxscope.model.declared import element_type
from onnxscope.model.draft import Draft
from onnxscope.repairing.worker import Feeds, as_fed
from onnxscope.runtime.sessions.ort_providers import onnxruntime
from onnxscope.runtime.sessions.ort_session import plain_errors
from onnxscope.text import listing, printable
from onnxscope.trace.extents import NAN, kinds_in
from onnxscope.values import BFLOAT16, Value

_FATAL = 4  # The level below which it logs nothing. Its errors are reported here.


class UntriedError(Exception):
    """ONNX Runtime can say nothing of a draft. The message is a sentence for the report."""


class Shipped:
    """A draft and its original in ONNX Runtime. Each gets a session when it first runs."""

    def __init__(self, draft: Draft, original: Draft, *, is_random: bool) -> None:
        self._draft, self._original = _Session(draft), _Session(original)
        self._graph, self._is_random = draft.program().graph, is_random
        self._unsteady: dict[str, None] = {}

    def outputs(self, feeds: Feeds, draws: int = 2) -> dict[str, Value] | str:
        """Return the draft's, apart from those that `draws` runs show to be random, or why not."""
        try:
            outputs = self._draft.run(fed := as_fed(self._graph, feeds))
            for _ in range(draws - 1 if self._is_random else 0):
                again = self._draft.run(fed).items()
                self._unsteady |= {n: None for n, other in again if output_error(outputs[n], other)}
        except DeviceError as error:
            raise UntriedError("It was not tried in ONNX Runtime, for lack of one.") from error
        except (NotImplementedError, RuntimeError) as error:
            reason = printable(str(error)).rstrip(".")
            if self._has_bfloat16() and (
                isinstance(error, NotImplementedError) or "bfloat16" in reason
            ):
                lack = "ONNX Runtime's CPU provider cannot run it, as it has few bfloat16 kernels."
                raise UntriedError(lack) from error
            if self.original_outputs(feeds) is None:
                raise UntriedError(
                    f"ONNX Runtime cannot run the original either: {reason}."
                ) from error
            return f"ONNX Runtime cannot run it: {reason}."
        return {n: x for n, x in outputs.items() if n not in self._unsteady or NAN in kinds_in([x])}

    def original_outputs(self, feeds: Feeds) -> dict[str, Value] | None:
        try:
            return self._original.run(feeds)
        except (NotImplementedError, RuntimeError):
            return None

    def remarks(self) -> list[str]:
        names = listing(self._unsteady)
        return [f"In ONNX Runtime, {names} is random, and was only checked for NaN."] * bool(
            self._unsteady
        )

    def _has_bfloat16(self) -> bool:
        casts = [node.attributes.get("to") for node in self._graph.walk()]
        declared = map(element_type, self._graph.types.values())
        dtypes = {*declared, *(tensor.dtype for tensor in self._graph.tensors())}
        return onnx.TensorProto.BFLOAT16 in casts or BFLOAT16 in dtypes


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
