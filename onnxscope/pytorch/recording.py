"""Call a module, and log each operation on tensors with its module and its line of Python."""

from __future__ import annotations

import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._C import DisableTorchFunction
from torch._guards import CompileContext
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from onnxscope.pytorch.arguments import named_arguments
from onnxscope.pytorch.lines import Lines
from onnxscope.pytorch.log import READS, UNSEEN, Line, Log, Operation
from onnxscope.pytorch.tensors import Modules, Place, Tensors, leaves, version_of
from onnxscope.text import listing, printable
from onnxscope.trace.store import Store
from onnxscope.values import freeze

_IN_PLACE = re.compile(
    r"\w*[^_]_(\.\w+)?|__setitem__|__i(add|sub|mul|truediv|floordiv|mod|pow|and|x?or|[lr]shift)__"
)
_MOST_NUMBERS = 16
_BARE = frozenset({type(None), bool, str, torch.dtype, torch.device})  # Not worth a search.
# These take a fused path, with other rounding, only while nothing watches them.
_SHY = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
_AT_THE_BOUNDARY = "{}, and so captured only at the boundary"
_COMPILED_FUNCTION = "A compiled function, whose lines and fused steps cannot be told apart"
# Two threads that wrapped one method would each put back the other's wrapper.
_ONE_AT_A_TIME = threading.RLock()


def record_call(
    module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], store: Store
) -> tuple[Log, Any]:
    """Return the log of one call, and what the module returned."""
    with DisableTorchFunction():
        modules = [*module.named_modules()]
        recorder = _Recorder(modules, store)
        log, tensors = recorder.log, recorder.tensors
        for name, leaf in leaves(named_arguments(module, args, kwargs), in_objects=True):
            if isinstance(leaf, Tensor):
                log.inputs[name] = tensors.kept(leaf, tensors.number(tensors.locate(leaf)))
            elif abs(leaf) < 2**63:
                log.settings[name] = len(log.values)
                log.values.append(freeze(np.array(leaf)))
    with _ONE_AT_A_TIME, ExitStack() as undo:
        recorder.watch(modules, undo)
        with recorder:
            result = module(*args, **kwargs)
    with DisableTorchFunction():
        for name, leaf in leaves(result, in_objects=True):
            if isinstance(leaf, Tensor):
                name = name if name and not name[0].isdigit() else f"output.{name}".rstrip(".")
                log.outputs[name] = tensors.kept(leaf, recorder.operand(tensors.locate(leaf)))
    log.notes += recorder.notes()
    return log, result


class _Recorder(TorchFunctionMode):
    """Its own work on tensors is hidden from all modes, and from the tensors' subclasses."""

    def __init__(self, modules: Modules, store: Store) -> None:
        super().__init__()
        self.log = Log(printable(type(modules[0][1]).__name__))
        self.tensors = Tensors(self.log, modules, store)
        self._lines, self._paths, self._calls = Lines(), [""], Counter[str]()
        self._training: dict[str, None] = {}
        self._hidden: dict[str, str] = {}
        """The parts whose insides were not seen, each with what to say of it."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # The compiler must not trace the logging, and its own tensors are none of the call's.
        if torch.compiler.is_dynamo_compiling() or CompileContext.try_get():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
            if name not in READS and not isinstance(result := func(*args), Tensor):
                return result
        return self._logged(name, partial(func, *args, **kwargs), args, kwargs)

    def _logged(
        self, name: str, call: Callable[[], Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        line, is_compiled = self._lines.running()
        tensors, numbers = _split(args, [], [])
        if kwargs:
            _split(kwargs.values(), tensors, numbers)
        locate = self.tensors.locate
        with DisableTorchFunction():
            places = [*map(locate, tensors)]
            operands = [self.operand(place, line) for place in places]
        result = call()
        made, returned = _split((result,), [], [])
        noted = tuple((returned if name in READS else numbers)[:_MOST_NUMBERS])
        operation = Operation(name, self._paths[-1], line, operands, [], noted)
        self.log.operations.append(operation)
        with DisableTorchFunction():
            for tensor, place in zip(tensors, places, strict=True):
                if (
                    _writes_by_name(name, tensor, tensors[0], kwargs)
                    if place.version is None
                    else version_of(tensor) != place.version
                ):
                    self.tensors.written(tensor, operation)
            if name == "__set__":  # Setting `data` moves a tensor, and counts as no write.
                locate(tensors[0], anew=True)
            for tensor in made:
                self.tensors.number(locate(tensor), operation)
            if is_compiled or name in ("numpy", "__array__"):
                for tensor in (*tensors, *made):
                    locate(tensor).memory.is_shared = True
        if is_compiled:
            self._hidden[f"{line.file}:{line.function}"] = _COMPILED_FUNCTION
        return result

    def operand(self, place: Place, line: Line | None = None) -> int:
        """Return the number of a tensor that is read. One from nowhere gets an operation too."""
        if (number := place.sure_number()) is not None:
            return number
        unseen = Operation(UNSEEN, self._paths[-1], line or self._lines.running()[0], [], [], ())
        number = self.tensors.read(place, unseen)
        if unseen.results:
            self.log.operations.append(unseen)
        return number

    def watch(self, modules: Modules, undo: ExitStack) -> None:
        """Wrap each `forward`, since a scripted module takes no hook, and others notice one."""
        closed: tuple[str, ...] = ()
        wrapped: list[tuple[dict[str, Any], str, Any, Any]] = []
        undo.callback(_put_back, wrapped)
        for path, module in modules:
            if path.startswith(closed):
                continue
            if why_closed := _why_closed(module):
                closed += (path and f"{path}.",)
            own = vars(module)
            method = "_compiled_call_impl" if own.get("_compiled_call_impl") else "forward"
            if forward := getattr(module, method, None):
                watched = self._watched(printable(path), module, forward, why_closed)
                wrapped.append((own, method, watched, own.get(method)))
                own[method] = watched
        # No mode hears of a scripted function, and its calls cannot be wrapped one by one.
        for kind in (torch.ScriptFunction, torch.ScriptMethod):
            undo.callback(setattr, kind, "__call__", vars(kind)["__call__"])
            kind.__call__ = self._watched_script(kind.__call__)

    def _watched(
        self, path: str, module: nn.Module, forward: Callable[..., Any], why_closed: str
    ) -> Callable[..., Any]:
        @wraps(forward, updated=())
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not self._is_watching():
                return forward(*args, **kwargs)
            self._calls[path] += 1
            label = path if self._calls[path] == 1 else f"{path}#{self._calls[path]}"
            if getattr(module, "training", False):
                self._training[path] = None
            if path:
                self._name(f"{label}:input", args[0] if len(args) == 1 else args, kwargs)
            self._paths.append(path)
            try:
                if why_closed:
                    self._hidden[path or self.log.title] = _AT_THE_BOUNDARY.format(why_closed)
                    call = partial(forward, *args, **kwargs)
                    reads = args, kwargs, [*module.parameters(), *module.buffers()]
                    result = self._as_one(type(module).__name__, call, reads)
                else:
                    result = forward(*args, **kwargs)
            finally:
                self._paths.pop()
            if path:
                self._name(label, result)
            return result

        return watched

    def _watched_script(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def watched(script: Any, /, *args: Any, **kwargs: Any) -> Any:
            call = partial(run, script, *args, **kwargs)
            if not self._is_watching():
                return call()
            self._hidden[script.name] = _AT_THE_BOUNDARY.format("Scripted")
            return self._as_one(script.name, call, (args, kwargs))

        return watched

    def _as_one(self, name: str, call: Callable[[], Any], reads: Sequence[Any]) -> Any:
        """Log a call as one operation, with all else of the user's modes still in force."""
        with _modes([mode for mode in _get_current_function_mode_stack() if mode is not self]):
            return self._logged(printable(name), call, reads, {})

    def _name(self, label: str, *parts: Any) -> None:
        with DisableTorchFunction():
            for part in parts:
                if isinstance(part, Tensor):
                    self.log.inner[label] = self.operand(self.tensors.locate(part))
                elif not isinstance(part, dict) or part:
                    for place, leaf in leaves(part, label):
                        if isinstance(leaf, Tensor):
                            self.log.inner[place] = self.operand(self.tensors.locate(leaf))

    def _is_watching(self) -> bool:
        """It is not in another thread, inside an operation, or while the compiler traces."""
        return (
            not torch.compiler.is_dynamo_compiling()
            and self in _get_current_function_mode_stack()
            and not CompileContext.try_get()
        )

    def notes(self) -> Iterator[str]:
        if self._training:
            part = f"A part of the module, {listing(self._training, 3)},"
            yield (
                f"{'The module' if '' in self._training else part} is in training mode. "
                "Exports are made in evaluation mode: call eval() first."
            )
        for note in dict.fromkeys(self._hidden.values()):
            parts = [part for part, said in self._hidden.items() if said == note]
            yield f"{note}: {listing(parts, 3)}."


def _split(
    items: Iterable[Any], tensors: list[Tensor], numbers: list[float]
) -> tuple[list[Tensor], list[float]]:
    """Add the tensors and the finite numbers among some items to those lists, and return them."""
    for item in items:
        if (kind := type(item)) is int or kind is float:
            if abs(item) < math.inf:
                numbers.append(item)
        elif isinstance(item, Tensor):
            tensors.append(item)
        elif isinstance(item, (tuple, list)):
            _split(item, tensors, numbers)
        elif kind not in _BARE and not isinstance(item, (int, float)):
            _split((leaf for _, leaf in leaves(item)), tensors, numbers)
    return tensors, numbers


def _put_back(wrapped: Iterable[tuple[dict[str, Any], str, Any, Any]]) -> None:
    for attributes, name, wrapper, original in wrapped:
        if attributes.get(name) is not wrapper:  # The call has set another, as a plain one would.
            continue
        if original is None:
            del attributes[name]
        else:
            attributes[name] = original


@contextmanager
def _modes(stack: Sequence[Any]) -> Iterator[None]:
    """Use another stack of modes for a while."""

    def use(modes: Sequence[Any]) -> None:
        while torch._C._len_torch_function_stack():
            torch._C._pop_torch_function_stack()
        for mode in modes:
            torch._C._push_on_torch_function_stack(mode)

    before = _get_current_function_mode_stack()
    use(stack)
    try:
        yield
    finally:
        use(before)


def _why_closed(module: nn.Module) -> str:
    """Say why a module has to be captured at its boundary, or return ""."""
    if isinstance(module, torch.jit.ScriptModule):
        return "Scripted"
    is_compiled = hasattr(module.forward, "_torchdynamo_orig_callable") and not getattr(
        module.forward, "_torchdynamo_disable", False
    )
    if is_compiled or vars(module).get("_compiled_call_impl") or "_orig_mod" in module._modules:
        return "Compiled"
    if isinstance(module, _SHY) and not module.training:
        learns = torch.is_grad_enabled() and any(each.requires_grad for each in module.parameters())
        return "" if learns else "Fused by PyTorch while gradients are off"
    # Its replicas would copy a wrapper, and so run with the first GPU's weights.
    if isinstance(module, nn.DataParallel) and len(module.device_ids) > 1:
        return "Spread over several GPUs"
    return ""


def _writes_by_name(name: str, tensor: Tensor, first: Tensor, kwargs: Mapping[str, Any]) -> bool:
    """Whether PyTorch's conventions say that an operation writes to a tensor with no version."""
    if tensor is first and (_IN_PLACE.fullmatch(name) or kwargs.get("inplace")):
        return True
    return any(tensor is leaf for leaf in _split([kwargs.get("out")], [], [])[0])
