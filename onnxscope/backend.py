"""ONNX's backend interface, as `onnx.backend.test.BackendTest` expects it.

    from onnxscope import backend

    outputs = backend.prepare(model, "CPU").run([x])
    outputs[0] is outputs["y"]

Devices are spelled "CPU", "CUDA" and "CUDA:1".
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from onnxscope.errors import DeviceError, InputError, ModelError
from onnxscope.model import files
from onnxscope.model.calls import canonical_domain
from onnxscope.model.loading import IMPLIED_OPSETS, Model, in_memory, path_of
from onnxscope.model.validation import checker_context, without_external_data
from onnxscope.runtime.choice import open_device
from onnxscope.runtime.evaluator import Evaluator
from onnxscope.text import count, listing, printable
from onnxscope.values import Value, describe, is_tensor, type_text

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

# What BackendTest passes on to `prepare`, though it is meant for its own comparison.
_TEST_SETTINGS = ("atol", "rtol")
_EVALUATOR_OPTIONS = ("hooks", "new_ops", "release_intermediates", "seed", "verbose")


class _InvalidError(ModelError, onnx.checker.ValidationError):
    """Code written for other backends catches the checker's own error."""


class BackendRep(base.BackendRep):
    """A prepared model, to run any number of times."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._outputs = base.namedtupledict("Outputs", evaluator.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take a list, a mapping or one tensor. The results index by position and by name."""
        feeds = [inputs] if is_tensor(inputs) else inputs
        return self._outputs(*self._evaluator.run(None, feeds))


class Backend(base.Backend):
    """Further keywords go to `Evaluator`: hooks, new_ops, release_intermediates, seed, verbose."""

    @classmethod
    def is_compatible(cls, model: Model, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the device is there, and every node has a kernel."""
        try:
            _evaluator(model, device, kwargs)
        except (DeviceError, ModelError):
            return False
        return True

    @classmethod
    def prepare(cls, model: Model, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Unlike `Evaluator`, this refuses a model that ONNX's checker refuses."""
        _check_model(model)
        return BackendRep(_evaluator(model, device, kwargs))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[Any, Sequence[int]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run a node at `opset_version` of its domain, by default the newest.

        `outputs_info` gives the dtype and shape that each result must have.
        """
        if not isinstance(node, onnx.NodeProto):
            raise ModelError(f"run_node takes a NodeProto, not {type(node).__name__}.")
        opsets = {"": onnx.defs.onnx_opset_version(), **IMPLIED_OPSETS}
        domain = canonical_domain(node.domain)
        version = kwargs.pop("opset_version", None) or opsets.get(domain, 1)
        if not isinstance(version, Integral) or not 0 < int(version) < 2**31:
            raise InputError(f"opset_version is a number such as 21, not {version!r}.")
        opsets[domain] = int(version)
        _check_node(node, {**opsets, node.domain: opsets[domain]})
        evaluator = _evaluator(node, device, kwargs, opsets)
        results = BackendRep(evaluator).run(_node_feeds(node, inputs))
        if outputs_info is not None:
            _check_results(evaluator.output_names, results, outputs_info)
        return results

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            open_device(device)
        except DeviceError:
            return False
        return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device


def _evaluator(
    model: Model, device: str, options: Mapping[str, Any], opsets: Mapping[str, int] | None = None
) -> Evaluator:
    if unknown := options.keys() - {*_EVALUATOR_OPTIONS, *_TEST_SETTINGS}:
        raise InputError(
            f"The backend has no option {listing(unknown)}. It takes {listing(_EVALUATOR_OPTIONS)}."
        )
    taken = {name: options[name] for name in _EVALUATOR_OPTIONS if name in options}
    return Evaluator(model, opsets, device=device, **taken)


@contextmanager
def _checking(subject: str) -> Iterator[None]:
    try:
        yield
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        lines = [printable(line) for line in str(error).splitlines() if line]
        raise _InvalidError(f"ONNX's checker refuses the {subject}: " + "\n".join(lines)) from error


def _check_model(model: Model) -> None:
    proto = files.read_skeleton_or_file(path) if (path := path_of(model)) else in_memory(model)
    if not isinstance(proto, onnx.ModelProto):
        raise ModelError(f"prepare takes a whole model, not a {type(proto).__name__}.")
    with _checking("model"):
        onnx.checker.check_model(without_external_data(proto))


def _check_node(node: onnx.NodeProto, opsets: dict[str, int]) -> None:
    with _checking("node"):
        onnx.checker.check_node(node, checker_context(onnx.IR_VERSION, opsets))


def _node_feeds(node: onnx.NodeProto, inputs: Any) -> Any:
    """A list may have a place for each omitted or repeated input, or leave those out."""
    if isinstance(inputs, list | tuple):
        for names in (node.input, [name for name in node.input if name]):
            if len(names) == len(inputs):
                return {name: value for name, value in zip(names, inputs, strict=True) if name}
    return inputs


def _check_results(
    names: list[str], results: Sequence[Value], outputs_info: Sequence[tuple[Any, Sequence[int]]]
) -> None:
    try:
        # Any spelling of a string type stands for the one that tensors have here.
        types = [
            (np.dtype(object if np.dtype(dtype).kind in "SUT" else dtype), tuple(shape))
            for dtype, shape in outputs_info
        ]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"outputs_info has a NumPy dtype and a shape for each output, not {outputs_info!r}."
        ) from error
    if len(types) != len(results):
        raise InputError(
            f"outputs_info describes {count(len(types), 'output')}, "
            f"but the node has {len(results)}."
        )
    for name, result, wanted in zip(names, results, types, strict=True):
        if is_tensor(result) and (result.dtype, result.shape) != wanted:
            raise InputError(
                f"outputs_info says that {name!r} is {type_text(*wanted)}, "
                f"but the node gives {describe(result)}."
            )
