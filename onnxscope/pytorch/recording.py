"""Call a module, and log each operation on tensors with its module and its line of Python."""

from __future__ import annotations

import linecache
import math
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from onnxscope.pytorch.arguments import named_arguments
from onnxscope.pytorch.log import READS, UNSEEN, Line, Log, Operation
from onnxscope.pytorch.tensors import Tensors, leaves
from onnxscope.text import listing, printable
from onnxscope.trace.store import Store
from onnxscope.values import freeze

_NOT_THE_USERS = ("torch", "onnxscope", "contextlib", "functools")
_IN_PLACE = re.compile(r".*[^_]_|__setitem__|__i(add|sub|mul|truediv|floordiv|mod|pow|and|x?or)__")
_MOST_NUMBERS, _LONGEST_LINE = 16, 200
# These take a fused path, with other rounding, only while nothing watches them.
_SHY = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


def record_call(
    module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], store: Store
) -> tuple[Log, Any]:
    """Return the log of one call, and what the module returned."""
    recorder = _Recorder(module, store)
    log, arguments = recorder.log, named_arguments(module, args, kwargs)
    for name, leaf in leaves(arguments, in_objects=True):
        if isinstance(leaf, Tensor):
            log.inputs[name] = recorder.tensors.number(leaf)
        elif abs(leaf) < 2**63:
            log.settings[name] = len(log.values)
            log.values.append(freeze(np.array(leaf)))
    with ExitStack() as undo:
        for path, each in _outermost(module):
            undo.enter_context(recorder.watching(path, each))
        with recorder:
            result = module(*args, **kwargs)
    for name, leaf in leaves(result, in_objects=True):
        if isinstance(leaf, Tensor):
            name = name if name and not name[0].isdigit() else f"output.{name}".rstrip(".")
            log.outputs[name] = recorder.operand(leaf, recorder.line())
    log.notes += _notes(module, recorder)
    return log, result


class _Recorder(TorchFunctionMode):
    def __init__(self, module: nn.Module, store: Store) -> None:
        super().__init__()
        self.log = Log(printable(type(module).__name__))
        self.tensors = Tensors(self.log, module, store)
        self.calls = Counter[str]()
        self.closed: dict[str, str] = {}
        """The modules whose insides were not seen, each with the reason."""
        self._paths, self._thread = [""], threading.get_ident()
        self._lines: dict[tuple[CodeType, int], Line] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # The compiler must not trace the logging.
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
            if name not in READS and not isinstance(result := func(*args), Tensor):
                return result
        return self._logged(name, func, args, kwargs)

    def _logged(self, name: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        line, given = self.line(), [leaf for _, leaf in leaves((args, kwargs))]
        tensors = [leaf for leaf in given if isinstance(leaf, Tensor)]
        operands, versions = [self.operand(t, line) for t in tensors], [*map(_version, tensors)]
        result = func(*args, **kwargs)
        returned = [leaf for _, leaf in leaves(result)]
        numbers = (n for n in (returned if name in READS else given) if type(n) in (int, float))
        finite = [n for n in numbers if abs(n) < math.inf][:_MOST_NUMBERS]
        operation = Operation(name, self._paths[-1], line, operands, [], tuple(finite))
        self.log.operations.append(operation)
        named = _written_by_name(name, tensors, kwargs)
        for tensor, version in zip(tensors, versions, strict=True):
            if _version(tensor) != version or any(tensor is each for each in named):
                self.tensors.written(tensor, operation)
        for tensor in tensors if name in ("numpy", "__array__") else ():
            self.tensors.share(tensor)
        for leaf in returned:
            if isinstance(leaf, Tensor):
                self.tensors.number(leaf, operation)
        return result

    def operand(self, tensor: Tensor, line: Line) -> int:
        """Return the number of a tensor that is read. One from nowhere gets an operation too."""
        unseen = Operation(UNSEEN, self._paths[-1], line, [], [], ())
        if self.tensors.has_changed_unseen(tensor):
            self.tensors.written(tensor, unseen)
        number = self.tensors.number(tensor, unseen, is_result=False)
        if unseen.results:
            self.log.operations.append(unseen)
        return number

    def line(self) -> Line:
        """Return the innermost line that is running, outside PyTorch."""
        frame: FrameType = sys._getframe()
        while (
            frame.f_back
            and str(frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_USERS
        ):
            frame = frame.f_back
        if (key := (frame.f_code, frame.f_lineno)) not in self._lines:
            file = frame.f_code.co_filename
            text = linecache.getline(file, frame.f_lineno, frame.f_globals).rstrip()
            self._lines[key] = Line(
                printable(_short_name(file)),
                frame.f_lineno,
                printable(text.lstrip()[:_LONGEST_LINE]),
                len(text) - len(text.lstrip()),
                frame.f_code.co_firstlineno,
            )
        return self._lines[key]

    @contextmanager
    def watching(self, path: str, module: nn.Module) -> Iterator[None]:
        """Wrap a module's `forward`. A scripted module takes no hook, and others notice one."""
        why_closed = _why_closed(module)
        method = "_compiled_call_impl" if vars(module).get("_compiled_call_impl") else "forward"
        forward, had = getattr(module, method, None), method in vars(module)
        if forward is None:
            yield
            return

        @wraps(forward)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self._thread or not self._is_watching():
                return forward(*args, **kwargs)
            self.calls[path] += 1
            label = path if self.calls[path] == 1 else f"{path}#{self.calls[path]}"
            if path:
                self._name(f"{label}:input", args[0] if len(args) == 1 else args)
                self._name(f"{label}:input", kwargs)
            self._paths.append(path)
            try:
                if why_closed:
                    self.closed[path or self.log.title] = why_closed
                    result = self._as_one(module, forward, args, kwargs)
                else:
                    result = forward(*args, **kwargs)
            finally:
                self._paths.pop()
            if path:
                self._name(label, result)
            return result

        vars(module)[method] = watched
        try:
            yield
        finally:
            if had:
                vars(module)[method] = forward
            else:
                del vars(module)[method]

    def _as_one(
        self, module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        """Log a module's call as one operation, which reads all of its weights."""
        with self._paused():
            name, weights = type(module).__name__, [*module.parameters()]
            return self._logged(
                name, lambda *_: forward(*args, **kwargs), (args, kwargs, weights), {}
            )

    def _name(self, label: str, given: Any) -> None:
        with self._paused():
            for place, leaf in leaves(given, label):
                if isinstance(leaf, Tensor):
                    self.log.inner[place] = self.operand(leaf, self.line())

    def _is_watching(self) -> bool:
        return self in torch.overrides._get_current_function_mode_stack()

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Leave the stack of modes, in which the module's own can lie above this one."""
        stack = torch.overrides._get_current_function_mode_stack()
        above = stack[stack.index(self) :]
        for _ in above:
            torch._C._pop_torch_function_stack()
        try:
            yield
        finally:
            for mode in above:
                torch._C._push_on_torch_function_stack(mode)


def _outermost(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Yield each module once, with its path, but none inside one that is closed."""
    closed: tuple[str, ...] = ()
    for path, each in module.named_modules():
        if not path.startswith(closed):
            yield path, each
            if _why_closed(each):
                closed += (path and f"{path}.",)


def _why_closed(module: nn.Module) -> str:
    """Say why a module has to be captured at its boundary, or return ""."""
    if isinstance(module, torch.jit.ScriptModule):
        return "Scripted"
    if vars(module).get("_compiled_call_impl") or type(module).__name__ == "OptimizedModule":
        return "Compiled"
    if isinstance(module, _SHY) and not module.training:
        learns = torch.is_grad_enabled() and any(each.requires_grad for each in module.parameters())
        return "" if learns else "Fused by PyTorch while gradients are off"
    return ""


def _notes(module: nn.Module, recorder: _Recorder) -> Iterator[str]:
    ran = (each for each in module.named_modules() if each[0] in recorder.calls)
    if training := [path for path, each in ran if getattr(each, "training", False)]:
        what = (
            f"A part of the module, {listing(training, 3)}, is" if training[0] else "The module is"
        )
        yield f"{what} in training mode. Exports are made in evaluation mode: call eval() first."
    for why in dict.fromkeys(recorder.closed.values()):
        paths = [path for path, reason in recorder.closed.items() if reason == why]
        yield f"{why}, and so captured only at the boundary: {listing(paths, 3)}."


def _written_by_name(name: str, tensors: Sequence[Tensor], kwargs: Mapping[str, Any]) -> list[Any]:
    """Return what an operation writes to by PyTorch's conventions, for tensors without versions."""
    first = tensors[:1] if _IN_PLACE.fullmatch(name) or kwargs.get("inplace") else ()
    return [*first, *(leaf for _, leaf in leaves(kwargs.get("out")))]


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _short_name(file: str) -> str:
    """Return a file's name, or for a notebook's cell what the notebook calls it."""
    shell = (ipython := sys.modules.get("IPython")) and ipython.get_ipython()
    cell = shell and shell.compile.format_code_name(file)
    return str(cell[1]) if cell else Path(file).name
